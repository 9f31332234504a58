"""Verifies the signed token that proves that a call comes from the hospital's EHR."""

from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any

import httpx
import jwt
from jwt.utils import base64url_decode

from cds_hooks.config import Issuer, TrustConfig
from cds_hooks.keys import KeySet, keys_of
from fhir_adapter.json_text import decode
from sepsis_engine import Clock, from_seconds

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512")
LEEWAY_SECONDS = 60
LONGEST_LIFE_SECONDS = 3600
_LONGEST_TOKEN = 8192
_SIGNATURES = jwt.PyJWS()

FirstUse = Callable[[str, str, datetime], bool]
"""A function that remembers an issuer's token id until a given time, and says if it was new."""


class RefusedCallerError(Exception):
    """A caller's token was refused.

    `reason` is one of a fixed set of words, so it is safe to log and to count.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Verifier:
    def __init__(
        self, config: TrustConfig, http: httpx.Client, first_use: FirstUse, clock: Clock
    ) -> None:
        self._issuers = {i.iss: (i, keys_of(i, http, clock)) for i in config.issuers}
        self._first_use = first_use
        self._clock = clock

    def verify(self, authorization: str | None, audiences: Collection[str]) -> str:
        """Verifies the bearer token and returns its issuer, or raises `RefusedCallerError`.

        The token's `jku` header is never read, because only the site may choose where keys come
        from.
        """
        token = _bearer(authorization)
        header, claims = _unverified(token)
        iss = claims.get("iss")
        if not isinstance(iss, str) or iss not in self._issuers:
            raise RefusedCallerError("unknown_issuer")
        issuer, keys = self._issuers[iss]

        _check_signature(token, header, keys)
        _check_addressee(claims, issuer, audiences)
        expires = check_lifetime(claims, self._clock().timestamp(), LONGEST_LIFE_SECONDS)
        jti = claims.get("jti")
        if not isinstance(jti, str) or not jti:
            raise RefusedCallerError("no_token_id")
        if not self._first_use(iss, jti, expires):
            raise RefusedCallerError("replayed")
        return iss


def _bearer(authorization: str | None) -> str:
    scheme, _, token = (authorization or "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise RefusedCallerError("no_token")
    if len(token) > _LONGEST_TOKEN:
        raise RefusedCallerError("malformed")
    return token.strip()


def _unverified(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a token's header and claims, which are needed to choose the key that checks them.

    PyJWT validates the whole token along with its signature. Having it do so twice is slow.
    """
    try:
        header, claims, _ = token.split(".")
        parts = decode(base64url_decode(header)), decode(base64url_decode(claims))
    except ValueError:
        raise RefusedCallerError("malformed") from None
    if not all(isinstance(part, dict) for part in parts):
        raise RefusedCallerError("malformed")
    return parts


def _check_signature(token: str, header: dict[str, Any], keys: KeySet) -> None:
    if header.get("alg") not in ALGORITHMS:
        raise RefusedCallerError("banned_algorithm")
    key = keys.get(header["kid"]) if isinstance(header.get("kid"), str) else None
    if key is None:
        raise RefusedCallerError("unknown_key")
    try:
        # Pass the bare key, since Epic's key sets name no algorithm and PyJWT would assume RS256.
        _SIGNATURES.decode(token, key.key, algorithms=[header["alg"]])
    except (jwt.PyJWTError, TypeError, ValueError):
        raise RefusedCallerError("bad_signature") from None


def _check_addressee(claims: dict[str, Any], issuer: Issuer, audiences: Collection[str]) -> None:
    aud = claims.get("aud")
    named = aud if isinstance(aud, list) else [aud]
    if not any(audience in named for audience in audiences):
        raise RefusedCallerError("wrong_audience")
    if issuer.sub is not None and claims.get("sub") != issuer.sub:
        raise RefusedCallerError("wrong_subject")


def check_lifetime(claims: dict[str, Any], now: float, longest: float) -> datetime:
    """Checks a token's times, and returns the moment until which its id must be remembered."""
    exp, iat = claims.get("exp"), claims.get("iat")
    nbf = claims.get("nbf", iat)
    if not (
        isinstance(exp, int | float)
        and isinstance(iat, int | float)
        and isinstance(nbf, int | float)
    ):
        raise RefusedCallerError("no_lifetime")
    if not exp > now - LEEWAY_SECONDS:
        raise RefusedCallerError("expired")
    if not (iat <= now + LEEWAY_SECONDS and nbf <= now + LEEWAY_SECONDS):
        raise RefusedCallerError("not_yet_valid")
    if exp > now + longest + LEEWAY_SECONDS:
        raise RefusedCallerError("lives_too_long")
    return from_seconds(exp + LEEWAY_SECONDS)
