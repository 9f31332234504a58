"""Fetches and caches a token issuer's public keys from the URL or file that the site configured."""

import json
import threading
from collections.abc import Callable
from datetime import datetime, timedelta

import httpx
import jwt
import structlog

from cds_hooks.config import Issuer
from sepsis_engine import Clock

_REFRESH_EVERY = timedelta(hours=1)
# An unknown key id prompts a refresh. Callers must not be able to make us hammer the issuer.
_RETRY_AFTER = timedelta(seconds=30)

_log = structlog.get_logger()


class KeySet:
    def __init__(self, issuer: str, read: Callable[[], bytes], clock: Clock) -> None:
        self._issuer = issuer
        self._read = read
        self._clock = clock
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._read_at: datetime | None = None
        self._tried_at: datetime | None = None
        self._refreshing = threading.Lock()

    def get(self, key_id: str) -> jwt.PyJWK | None:
        known = key_id in self._keys
        # A caller whose key is cached never waits for someone else's refresh.
        if (
            not known or self._is_older(self._read_at, _REFRESH_EVERY)
        ) and self._refreshing.acquire(blocking=not known):
            try:
                self._refresh()
            finally:
                self._refreshing.release()
        return self._keys.get(key_id)

    def count(self) -> int:
        """Refreshes the keys, unless that was just tried, and counts the signing keys."""
        with self._refreshing:
            self._refresh()
        return len(self._keys)

    def _is_older(self, moment: datetime | None, age: timedelta) -> bool:
        return moment is None or self._clock() - moment >= age

    def _refresh(self) -> None:
        if not self._is_older(self._tried_at, _RETRY_AFTER):
            return
        self._tried_at = self._clock()
        try:
            keys = jwt.PyJWKSet(json.loads(self._read())["keys"]).keys
        except (OSError, httpx.HTTPError, jwt.PyJWTError, ValueError, LookupError, TypeError) as e:
            # The keys we have stay in use: the issuer's outage must not stop the warnings.
            _log.warning("key_refresh_failed", issuer=self._issuer, error=type(e).__name__)
            return
        self._keys = {key.key_id: key for key in keys if key.public_key_use in (None, "sig")}
        self._read_at = self._tried_at


def keys_of(issuer: Issuer, http: httpx.Client, clock: Clock) -> KeySet:
    read = issuer.jwks_file.read_bytes if issuer.jwks_file else download(http, str(issuer.jwks_url))
    return KeySet(issuer.iss, read, clock)


def download(http: httpx.Client, url: str) -> Callable[[], bytes]:
    return lambda: http.get(url, timeout=3).raise_for_status().content
