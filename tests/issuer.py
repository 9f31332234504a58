"""An EHR's side of the trust: keys, and the tokens that it signs with them."""

import json
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

ISS = "https://ehr.example/fhir"


class Signer:
    def __init__(self, kid="k1", key=None):
        self.kid = kid
        self.key = key or ec.generate_private_key(ec.SECP384R1())
        self.elliptic = isinstance(self.key, ec.EllipticCurvePrivateKey)

    def jwk(self):
        algorithm = ECAlgorithm if self.elliptic else RSAAlgorithm
        return algorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": self.kid}

    def write_keys(self, path):
        path.write_text(json.dumps({"keys": [self.jwk()]}))
        return path

    def token(self, audience, now, header=(), **claims):
        """A claim given as None is left out."""
        second = int(now.timestamp())
        usual = {"iss": ISS, "aud": audience, "iat": second, "exp": second + 300}
        sent = {k: v for k, v in (usual | {"jti": str(uuid4())} | claims).items() if v is not None}
        algorithm = "ES384" if self.elliptic else "RS384"
        headers = {"kid": self.kid, **dict(header)}
        return jwt.PyJWS().encode(json.dumps(sent).encode(), self.key, algorithm, headers)
