"""The simulated EHR's side of SMART App Launch. It asks for no password, but checks all else."""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from httpx import URL, Response
from jwt.utils import base64url_encode

from fhir_adapter.datatypes import Resource
from fhir_adapter.keys import SigningKey, key_set
from sepsis_engine import Clock

APP_CLIENT_ID = "simulated-app"
USER, NURSE = "Practitioner/demo", "Practitioner/nurse"
STAFF_NAMES = {USER: "Dr Rowan (synthetic)", NURSE: "Nurse Linden (synthetic)"}
ISSUER_PATH = "oauth2"

_CODE_LIFE = timedelta(minutes=1)
_TOKEN_SECONDS = 300
_LAUNCH_BYTES = 2000
"""The size of a launch token, chosen to be as long as Epic's can be."""


@dataclass(frozen=True)
class _Code:
    asked: Mapping[str, str]
    context: Resource
    claims: Resource
    expires: datetime


class SignIn:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._launches: dict[str, Resource] = {}
        self._launchers: dict[str, Resource] = {}
        self._codes: dict[str, _Code] = {}
        self.redirect_uri: str | None = None
        """The redirect URI that is registered for the app."""
        self.claims: Resource = {"fhirUser": USER, "name": STAFF_NAMES[USER]}
        """The id_token claims of whoever signs in next, which override the usual ones."""

    @cached_property
    def key(self) -> SigningKey:
        return SigningKey.generate("ES384")

    def launch(
        self, patient_id: str, app_context: str | None = None, user: str | None = None
    ) -> str:
        """Returns a token that allows one launch of the app from this patient's chart."""
        token = secrets.token_urlsafe(_LAUNCH_BYTES)
        self._launches[token] = {"patient": patient_id, "appContext": app_context}
        if user:
            self._launchers[token] = {"fhirUser": user, "name": STAFF_NAMES[user]}
        return token

    def answer(self, path: str, query: Mapping[str, str], base: str) -> Response | None:
        """Answers a request for the SMART configuration, keys or authorisation, or returns None."""
        issuer = f"{base}/{ISSUER_PATH}"
        if path == f"{ISSUER_PATH}/authorize":
            return self._authorize(query, base)
        if path == f"{ISSUER_PATH}/keys":
            return Response(200, json=key_set([self.key]))
        if path != ".well-known/smart-configuration":
            return None
        configuration = {
            "issuer": issuer,
            "jwks_uri": f"{issuer}/keys",
            "authorization_endpoint": f"{issuer}/authorize",
            "token_endpoint": f"{issuer}/token",
            "grant_types_supported": ["authorization_code", "client_credentials"],
            "code_challenge_methods_supported": ["S256"],
            "capabilities": [
                *("launch-ehr", "launch-standalone", "client-public", "authorize-post"),
                *("context-ehr-patient", "sso-openid-connect"),
            ],
        }
        return Response(200, json=configuration)

    def redeem(self, form: Mapping[str, str], base: str) -> Response:
        code = self._codes.pop(form.get("code", ""), None)
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        sent = {name: form.get(name) for name in ("client_id", "redirect_uri")}
        sent["code_challenge"] = base64url_encode(digest).decode()
        now = self._clock()
        if not code or code.expires <= now or any(code.asked[k] != v for k, v in sent.items()):
            return Response(400, json={"error": "invalid_grant"})
        claims = {
            "iss": f"{base}/{ISSUER_PATH}",
            "aud": APP_CLIENT_ID,
            "sub": "demo",
            "iat": int(now.timestamp()),
            "exp": int(now.timestamp()) + _TOKEN_SECONDS,
            "nonce": code.asked.get("nonce"),
        }
        grant = {
            "access_token": secrets.token_urlsafe(),
            "token_type": "Bearer",
            "expires_in": _TOKEN_SECONDS,
            "scope": code.asked["scope"],
            "id_token": self.key.sign(claims | code.claims),
        }
        return Response(200, json=grant | {k: v for k, v in code.context.items() if v})

    def _authorize(self, query: Mapping[str, str], base: str) -> Response:
        redirect = self.redirect_uri
        if not redirect or query.get("redirect_uri") != redirect:
            return Response(400, text="That redirect_uri is not registered.")
        fixed = {"response_type": "code", "client_id": APP_CLIENT_ID, "aud": base}
        fixed["code_challenge_method"] = "S256"
        context = self._launches.pop(query["launch"], None) if "launch" in query else {}
        whole = all(query.get(name) for name in ("state", "code_challenge", "scope"))
        if context is None or not whole or any(query.get(k) != v for k, v in fixed.items()):
            reply = {"error": "invalid_request"}
        else:
            reply = {"code": secrets.token_urlsafe()}
            expires = self._clock() + _CODE_LIFE
            claims = self.claims | self._launchers.pop(query.get("launch", ""), {})
            self._codes[reply["code"]] = _Code(query, context, claims, expires)
        back = URL(redirect, params=reply | {"state": query.get("state", "")})
        return Response(302, headers={"Location": str(back)})
