"""Signs users in by SMART App Launch, which says who they are and which chart they came from.

Only the browser holds the PKCE verifier, and the state and nonce are derived from it. A sign-in can
therefore be finished only in the browser where it began, but on any replica. Starting a sign-in
stores nothing on the server.
"""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import httpx
import jwt
from jwt.utils import base64url_encode
from pydantic import BaseModel, Field, ValidationError

from cds_hooks.keys import KeySet, download
from cds_hooks.trust import ALGORITHMS, RefusedCallerError, check_lifetime
from fhir_adapter.datatypes import reference_id
from sepsis_cds.config.app import STAFF, AppSettings
from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.config.settings import Settings
from sepsis_cds.store.columns import storable
from sepsis_engine import Clock

_TIMEOUT_SECONDS = 10
_ASK_AGAIN = timedelta(seconds=10)
"""How long the EHR's SMART configuration is cached.

The time is short so that, when the EHR's sign-in is down, a user is told so and not sent there.
"""
_LONGEST_LIFE_SECONDS = 366 * 24 * 3600
# The token's times are checked by our injected clock, since PyJWT would use the real one.
_OWN_CLOCK: Any = {"verify_exp": False, "verify_nbf": False, "verify_iat": False}

_EXPLANATIONS = {
    "unknown_ehr": "The launch came from an EHR that this service is not set up for.",
    "ehr_down": "The EHR's sign-in is not answering, so nobody can sign in here. Monitoring may "
    "have stopped too. IT can find out with `sepsis-cds check`, or at /metrics, which needs no "
    "sign-in.",
    "no_configuration": "The EHR's SMART configuration could not be read.",
    "foreign_endpoint": "The EHR's SMART configuration names a host that is not in auth_origins.",
    "no_keys": "The EHR does not say where its keys are. Set jwks_url.",
    "wrong_state": "This sign-in did not begin in this window.",
    "no_token": "The EHR did not confirm the sign-in.",
    "unknown_key": "The EHR's identity token is not signed by one of its published keys.",
    "wrong_issuer": "The EHR's identity token does not name the configured issuer.",
    "wrong_audience": "The EHR's identity token is meant for another app.",
    "wrong_nonce": "The EHR's identity token belongs to another sign-in.",
    "expired": "The EHR's identity token is out of date. Check both clocks.",
    "bad_token": "The EHR's identity token is not valid.",
    "not_staff": "This app is for hospital staff only.",
    "other_patient": "The open chart is not that of the patient on the card.",
    "replayed": "This sign-in has already been used.",
}


class SignInError(Exception):
    """A sign-in failed. The message is a fixed text, so it is safe to show and to log."""

    def __init__(self, reason: str) -> None:
        super().__init__(_EXPLANATIONS[reason])
        self.reason = reason


class Start(NamedTuple):
    url: str
    state: str
    verifier: str
    post_to: str | None
    """If set, the browser posts the query to this URL, since a launch token can be very long."""


@dataclass(frozen=True)
class Identity:
    user_id: str
    name: str | None
    groups: tuple[str, ...]
    patient_id: str | None
    nonce: str
    expires: datetime


class _Configuration(BaseModel, frozen=True):
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str | None = None
    capabilities: tuple[str, ...] = ()


class _Grant(BaseModel, frozen=True):
    """The fields that are used from the EHR's token response.

    The access token is ignored, because the service reads patient data over its own connection.
    """

    id_token: str
    patient: str | None = Field(None, max_length=255, pattern=r"^[A-Za-z0-9._-]+$")
    app_context: str | None = Field(None, alias="appContext")


class _Server(NamedTuple):
    configuration: _Configuration
    keys: KeySet
    read_at: datetime


class Smart:
    def __init__(self, settings: Settings, app: AppSettings, http: httpx.Client, clock: Clock):
        self._app, self._http, self._clock = app, http, clock
        self._base_url, self._redirect_url = settings.ehr.base_url, f"{settings.app_url}/callback"
        self._epic = settings.ehr.vendor == "epic"
        file = app.client_secret_file
        self._secret = read_secret(file).decode() if file else None
        self._known: _Server | None = None

    def start(self, iss: str | None = None, launch: str | None = None) -> Start:
        """Begins a sign-in, and returns where to send the browser.

        `iss` is only compared with the configured addresses, and is never called. Discovery always
        goes to the configured FHIR base.
        """
        named = (iss or self._base_url).rstrip("/").casefold()
        allowed = (url.rstrip("/") for url in (self._base_url, *self._app.launch_issuers))
        audience = next((url for url in allowed if url.casefold() == named), None)
        if audience is None:
            raise SignInError("unknown_ehr")
        verifier = secrets.token_urlsafe(48)
        state = _digest(f"state {verifier}")
        query = {
            "response_type": "code",
            "client_id": self._app.client_id,
            "redirect_uri": self._redirect_url,
            "aud": audience,
            "scope": "launch openid fhirUser" if launch else "openid fhirUser",
            "state": state,
            "nonce": _digest(f"nonce {verifier}"),
            "code_challenge": _digest(verifier),
            "code_challenge_method": "S256",
        } | ({"launch": launch} if launch else {})
        configuration = self._server().configuration
        endpoint = httpx.URL(configuration.authorization_endpoint)
        by_post = self._epic or "authorize-post" in configuration.capabilities
        address = str(endpoint.copy_merge_params(query))
        return Start(address, state, verifier, str(endpoint) if by_post else None)

    def finish(self, code: str, state: str, verifier: str) -> Identity:
        if state != _digest(f"state {verifier}"):
            raise SignInError("wrong_state")
        server = self._server()
        grant = self._redeem(server.configuration.token_endpoint, code, verifier)
        claims = self._verified(grant.id_token, server.keys)
        if claims.get("nonce") != _digest(f"nonce {verifier}"):
            raise SignInError("wrong_nonce")
        on_card = reference_id(grant.app_context, "Patient")
        if on_card and on_card != grant.patient:
            raise SignInError("other_patient")
        name, groups = claims.get("name"), claims.get(self._app.groups_claim)
        groups = groups if isinstance(groups, list) else [groups]
        return Identity(
            user_id=_staff_member(claims.get("fhirUser")),
            name=storable(name) if isinstance(name, str) else None,
            groups=tuple(storable(group) for group in groups if isinstance(group, str)),
            patient_id=grant.patient,
            nonce=claims["nonce"],
            expires=self._expiry(claims),
        )

    def _server(self) -> _Server:
        now = self._clock()
        if self._known is None or abs(now - self._known.read_at) > _ASK_AGAIN:
            configuration = self._discover()
            keys_url = self._app.jwks_url or configuration.jwks_uri
            if keys_url is None:
                raise SignInError("no_keys")
            same = self._known and self._known.configuration.jwks_uri == configuration.jwks_uri
            new = KeySet(self._app.issuer, download(self._http, keys_url), self._clock)
            keys = self._known.keys if self._known and same else new
            self._known = _Server(configuration, keys, now)
        return self._known

    def _discover(self) -> _Configuration:
        try:
            reply = self._http.get(
                f"{self._base_url}/.well-known/smart-configuration",
                headers={"Accept": "application/json", "Epic-Client-ID": self._app.client_id},
                timeout=_TIMEOUT_SECONDS,
            )
            found = _Configuration.model_validate_json(reply.raise_for_status().content)
            keys_url = None if self._app.jwks_url else found.jwks_uri
            named = filter(None, (found.authorization_endpoint, found.token_endpoint, keys_url))
            origins = set(map(origin, named))
        except (httpx.HTTPError, httpx.InvalidURL, ValidationError) as error:
            raise _failure(error, "no_configuration") from None
        if origins - set(map(origin, (self._base_url, self._app.issuer, *self._app.auth_origins))):
            raise SignInError("foreign_endpoint")
        return found

    def _redeem(self, endpoint: str, code: str, verifier: str) -> _Grant:
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
            "redirect_uri": self._redirect_url,
        }
        client_id, secret = self._app.client_id, self._secret
        try:
            reply = self._http.post(
                endpoint,
                data=form if secret else form | {"client_id": client_id},
                auth=(quote_plus(client_id), quote_plus(secret)) if secret else httpx.Auth(),
                headers={"Accept": "application/json"},
                timeout=_TIMEOUT_SECONDS,
            )
            return _Grant.model_validate_json(reply.raise_for_status().content)
        except (httpx.HTTPError, ValidationError) as error:
            raise _failure(error, "no_token") from None

    def _verified(self, token: str, keys: KeySet) -> dict[str, Any]:
        try:
            key = keys.get(jwt.get_unverified_header(token).get("kid", ""))
            if key is None:
                raise SignInError("unknown_key")
            claims = jwt.decode(
                token,
                key.key,
                ALGORITHMS,
                _OWN_CLOCK | {"require": ["exp", "iat", "sub"]},
                audience=self._app.client_id,
                issuer=[self._app.issuer],
            )
        except jwt.InvalidIssuerError:
            raise SignInError("wrong_issuer") from None
        except jwt.InvalidAudienceError:
            raise SignInError("wrong_audience") from None
        except (jwt.PyJWTError, TypeError, ValueError):
            raise SignInError("bad_token") from None
        if claims.get("azp", self._app.client_id) != self._app.client_id:
            raise SignInError("wrong_audience")
        return claims

    def _expiry(self, claims: dict[str, Any]) -> datetime:
        try:
            return check_lifetime(claims, self._clock().timestamp(), _LONGEST_LIFE_SECONDS)
        except RefusedCallerError as error:
            timing = error.reason in ("expired", "not_yet_valid")
            raise SignInError("expired" if timing else "bad_token") from None


def _failure(error: Exception, reason: str) -> SignInError:
    failing = isinstance(error, httpx.HTTPStatusError) and error.response.is_server_error
    return SignInError("ehr_down" if failing or isinstance(error, httpx.TransportError) else reason)


def origin(url: str) -> str:
    parsed = httpx.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


def _staff_member(fhir_user: object) -> str:
    for kind in STAFF:
        if user := reference_id(fhir_user, kind):
            return f"{kind}/{user}"
    raise SignInError("not_staff")


def _digest(text: str) -> str:
    return base64url_encode(hashlib.sha256(text.encode()).digest()).decode()
