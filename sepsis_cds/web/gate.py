"""Letting callers in, and counting those turned away."""

import threading
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import httpx
import structlog

from cds_hooks.trust import RefusedCallerError, Verifier
from sepsis_cds.config.settings import Settings
from sepsis_cds.metrics import Metrics
from sepsis_cds.store import Database, sessions
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.events import CallersRefused
from sepsis_engine import Clock

_log = structlog.get_logger()


@dataclass
class Gate:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    http: httpx.Client
    metrics: Metrics

    def __post_init__(self) -> None:
        self._verifier = Verifier(self.settings.trust, self.http, self._first_use, self.clock)
        self._refused: Counter[tuple[datetime, str]] = Counter()
        self._counting = threading.Lock()

    def admit(self, authorization: str | None, paths: Collection[str]) -> str:
        """Verifies a caller's token and returns its issuer, or counts the refusal and raises.

        The expected audience is built from our configured address, never from the Host header.
        """
        audiences = [self.settings.public_url + path for path in paths]
        try:
            return self._verifier.verify(authorization, audiences)
        except RefusedCallerError as error:
            _log.warning("caller_refused", reason=error.reason, expected_audience=audiences[0])
            self.count_refusal(error.reason)
            raise

    def count_refusal(self, reason: str) -> None:
        self.metrics.refused_callers.labels(reason).inc()
        minute = self.clock().replace(second=0, microsecond=0)
        with self._counting:
            self._refused[minute, reason] += 1

    def tidy(self) -> None:
        """Records the refused callers in the trail, and forgets the ids of expired tokens.

        Refusals are recorded as counts for each minute, so that a stranger cannot fill the trail.
        """
        with self._counting:
            counted = self._refused.copy()
        entries = [
            Entry(CallersRefused(minute=minute, reason=reason, count=count))
            for (minute, reason), count in sorted(counted.items())
        ]
        now = self.clock()
        with self.database.writing() as db:
            sessions.forget_expired_tokens(db, now)
            self.chain.append(db, now, entries)
        with self._counting:
            self._refused -= counted

    def _first_use(self, issuer: str, token_id: str, expires: datetime) -> bool:
        with self.database.writing_one() as db:
            return sessions.first_use(db, issuer, token_id, expires)
