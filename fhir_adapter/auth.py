"""Access tokens: from SMART Backend Services, from a file, or none."""

import re
import threading
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

from fhir_adapter.config import EhrConfig, SmartAuth
from fhir_adapter.datatypes import text
from fhir_adapter.errors import EhrError
from fhir_adapter.http import EhrHttp
from fhir_adapter.keys import SigningKey
from fhir_adapter.pacing import Deadline
from sepsis_engine import Clock, InputError

_READS = ("Patient", "Encounter", "Observation", "ServiceRequest", "MedicationRequest", "Condition")
_TOKEN = re.compile(r"[!-~]+")
_FORM = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}

# Epic refuses an assertion dated in its future, or that lasts over five minutes.
SKEW_ALLOWED = timedelta(seconds=60)
_ASSERTION_LIFE = timedelta(minutes=4)
_USUAL_TOKEN_SECONDS = 300


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    renew_at: datetime
    scopes: tuple[str, ...] = ()
    """The scopes that the EHR says it granted."""


class Credentials:
    """Keeps one token for all threads, and replaces it when it nears its end or is refused."""

    def __init__(self, config: EhrConfig, http: EhrHttp, clock: Clock) -> None:
        self._config = config
        self._http = http
        self._clock = clock
        self._lock = threading.Lock()
        self._token: Token | None = None
        auth = config.auth
        paths = (auth.key_file, *auth.other_key_files) if auth.kind == "smart" else ()
        self.keys = [SigningKey.load(path) for path in paths]
        if auth.kind == "bearer":
            _read_token(auth.token_file)

    def token(self, deadline: Deadline, refused: Token | None = None) -> Token | None:
        auth = self._config.auth
        if auth.kind == "none":
            return None
        if not self._lock.acquire(timeout=deadline.left()):
            raise EhrError("timeout")
        try:
            if self._token is None or self._token is refused or self._due(self._token):
                self._token = (
                    self._request(auth, deadline)
                    if auth.kind == "smart"
                    else self._reread(auth.token_file)
                )
            return self._token
        finally:
            self._lock.release()

    def _due(self, token: Token) -> bool:
        return self._clock() >= token.renew_at

    def _reread(self, path: Path) -> Token:
        try:
            return Token(_read_token(path), self._clock() + timedelta(minutes=1))
        except InputError:
            raise EhrError("unauthorized") from None

    def _request(self, auth: SmartAuth, deadline: Deadline) -> Token:
        now = self._clock()
        form = {
            "grant_type": "client_credentials",
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": self._assertion(auth, now),
        }
        if scopes := needed_scopes(self._config) if auth.scopes is None else auth.scopes:
            form["scope"] = " ".join(scopes)
        reply = self._http.send("POST", auth.token_url, deadline, _FORM, urlencode(form).encode())
        if reply.status in (400, 401, 403, 404, 405):
            raise EhrError("token_refused", reply.status)
        body = reply.body or {}
        value = text(body.get("access_token")) or ""
        if reply.status != 200 or not _TOKEN.fullmatch(value):
            raise reply.error()
        stated = str(body.get("expires_in"))
        seconds = min(float(stated), 86_400) if stated.isdecimal() else _USUAL_TOKEN_SECONDS
        granted = tuple((text(body.get("scope")) or "").split())
        return Token(value, now + timedelta(seconds=0.9 * seconds), granted)

    def _assertion(self, auth: SmartAuth, now: datetime) -> str:
        issued = now - SKEW_ALLOWED
        return self.keys[0].sign(
            {
                "iss": auth.client_id,
                "sub": auth.client_id,
                "aud": auth.token_url,
                "jti": str(uuid.uuid4()),
                "iat": issued,
                "nbf": issued,
                "exp": issued + _ASSERTION_LIFE,
            }
        )


def needed_scopes(config: EhrConfig) -> tuple[str, ...]:
    """Returns the SMART scopes to ask for, given what this configuration reads and writes.

    Epic takes none, because it grants the APIs that the client was registered with.
    """
    if config.vendor == "epic":
        return ()
    reads = [
        *_READS,
        *("Location", "MedicationAdministration", "Procedure", "Practitioner"),
        *{"list": ["List"], "group": ["Group"]}.get(config.census.kind, []),
    ]
    if config.vendor == "generic":
        reads.append("Medication")
    if config.contained_results:
        reads.append("DiagnosticReport")
    writes = [config.write_back.resource_type] if config.write_back else []
    return (
        *(f"system/{name}.read" for name in dict.fromkeys(reads + writes)),
        *(f"system/{name}.write" for name in writes),
    )


def _read_token(path: Path) -> str:
    try:
        token = path.read_text("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "save it as UTF-8 text"
        raise InputError(f"cannot read the token file {path}: {cause}.") from None
    if not _TOKEN.fullmatch(token):
        raise InputError(f"{path} must hold the token alone, on one line of UTF-8 text.")
    return token
