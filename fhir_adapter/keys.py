"""The keys that sign our assertions, and their public halves as a JWK Set."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.utils import base64url_encode

from sepsis_engine import InputError

Algorithm = Literal["RS384", "ES384"]


@dataclass(frozen=True)
class SigningKey:
    private: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey

    @classmethod
    def generate(cls, algorithm: Algorithm) -> Self:
        if algorithm == "ES384":
            return cls(ec.generate_private_key(ec.SECP384R1()))
        return cls(rsa.generate_private_key(public_exponent=65537, key_size=3072))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        except OSError as error:
            raise InputError(f"cannot read the key {path}: {error.strerror}.") from error
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise InputError(f"{path} must be a PEM private key without a passphrase.") from error
        if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048:
            return cls(key)
        if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP384R1):
            return cls(key)
        raise InputError(f"{path} must be an RSA key of at least 2048 bits, or a P-384 key.")

    @property
    def algorithm(self) -> Algorithm:
        return "RS384" if isinstance(self.private, rsa.RSAPrivateKey) else "ES384"

    @cached_property
    def public_jwk(self) -> dict[str, str]:
        """Returns the public key as a JWK.

        Its id is the RFC 7638 thumbprint, so all replicas agree on it.
        """
        signer = jwt.get_algorithm_by_name(self.algorithm)
        whole = signer.to_jwk(self.private.public_key(), as_dict=True)
        members = {
            name: whole[name] for name in ("crv", "e", "kty", "n", "x", "y") if name in whole
        }
        digest = hashlib.sha256(json.dumps(members, separators=(",", ":")).encode()).digest()
        key_id = base64url_encode(digest).decode()
        return members | {"kid": key_id, "alg": self.algorithm, "use": "sig"}

    def pem(self) -> bytes:
        return self.private.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    def sign(self, claims: dict[str, Any]) -> str:
        return jwt.encode(claims, self.private, self.algorithm, {"kid": self.public_jwk["kid"]})


def key_set(keys: Iterable[SigningKey]) -> dict[str, Any]:
    return {"keys": list({key.public_jwk["kid"]: key.public_jwk for key in keys}.values())}
