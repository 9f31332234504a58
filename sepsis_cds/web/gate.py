"""Letting callers in, and counting those turned away."""

import threading
from collections import Counter
from collections.abc import Collection
from datetime import datetime

import structlog

from cds_hooks.trust import RefusedError, Verifier
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.service import Service
from sepsis_cds.store import tokens

_log = structlog.get_logger()


class Gate:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._verifier = Verifier(
            service.settings.trust, service.http, self._first_use, service.clock
        )
        self._refused: Counter[tuple[datetime, str]] = Counter()
        self._counting = threading.Lock()

    def admit(self, authorization: str | None, paths: Collection[str]) -> str:
        """The caller's issuer. The audience is our configured address, never the Host header."""
        audiences = [self._service.settings.public_url + path for path in paths]
        try:
            return self._verifier.verify(authorization, audiences)
        except RefusedError as error:
            _log.warning("caller_refused", reason=error.reason, expected_audience=audiences[0])
            self._service.metrics.refused_callers.labels(error.reason).inc()
            minute = self._service.clock().replace(second=0, microsecond=0)
            with self._counting:
                self._refused[minute, error.reason] += 1
            raise

    def tidy(self) -> None:
        """Audits refusals by the minute, so that a stranger cannot fill the trail."""
        with self._counting:
            counted = self._refused.copy()
        entries = [
            Entry(Event.REFUSED_CALLERS, {"minute": minute, "reason": reason, "count": count})
            for (minute, reason), count in sorted(counted.items())
        ]
        now = self._service.clock()
        with self._service.database.writing() as db:
            tokens.forget_expired(db, now)
            self._service.chain.append(db, now, entries)
        with self._counting:
            self._refused -= counted

    def _first_use(self, issuer: str, token_id: str, expires: datetime) -> bool:
        with self._service.database.writing_one() as db:
            return tokens.first_use(db, issuer, token_id, expires)
