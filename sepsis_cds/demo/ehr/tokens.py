"""The simulated EHR's token endpoint, which holds assertions to Epic's published rules."""

import secrets
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import jwt

from fhir_adapter.datatypes import Resource
from sepsis_engine import Clock

CLIENT_ID = "simulated-client"

_TOKEN_SECONDS = 3600
_LONGEST_ASSERTION = 300
_JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
# The assertion's times are checked by the injected clock, since PyJWT would use the real one.
_OWN_CLOCK: Any = {"verify_exp": False, "verify_nbf": False, "verify_iat": False}


class Tokens:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._keys: dict[str, jwt.PyJWK] = {}
        self._live: dict[str, datetime] = {}
        self._used: set[str] = set()
        self.scope = ""
        self.issued = 0

    def trust(self, key_set: Resource) -> None:
        """Replaces the client's trusted keys, as if they had been fetched from its JWK Set URL."""
        self._keys = {key["kid"]: jwt.PyJWK(key) for key in key_set["keys"]}

    def revoke_all(self) -> None:
        self._live.clear()

    def accepts(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme == "Bearer" and token in self._live and self._clock() < self._live[token]

    def grant(self, form: Mapping[str, str], audience: str) -> Resource | None:
        asked = (form.get("grant_type"), form.get("client_assertion_type"))
        claims = self._verified(form.get("client_assertion", ""), audience)
        if asked != ("client_credentials", _JWT_BEARER) or not claims or not self._fresh(claims):
            return None
        self._used.add(claims["jti"])
        self.issued += 1
        token = secrets.token_urlsafe()
        self._live[token] = self._clock() + timedelta(seconds=_TOKEN_SECONDS)
        grant = {"access_token": token, "token_type": "bearer", "expires_in": _TOKEN_SECONDS}
        return grant | ({"scope": self.scope} if self.scope else {})

    def _verified(self, assertion: str, audience: str) -> Resource | None:
        try:
            return jwt.decode(
                assertion,
                self._keys[jwt.get_unverified_header(assertion)["kid"]],
                ["RS384", "ES384"],
                _OWN_CLOCK | {"require": ["exp", "jti", "sub"]},
                audience=audience,
                issuer=CLIENT_ID,
                subject=CLIENT_ID,
            )
        except (jwt.PyJWTError, KeyError):
            return None

    def _fresh(self, claims: Resource) -> bool:
        now = self._clock().timestamp()
        starts = [now, claims.get("iat", now), claims.get("nbf", now)]
        in_time = max(starts) <= now < claims["exp"] <= min(starts) + _LONGEST_ASSERTION
        return bool(in_time and len(claims["jti"]) <= 151 and claims["jti"] not in self._used)
