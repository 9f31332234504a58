"""One cap on requests to the EHR, however many replicas make them."""

import threading
from datetime import timedelta

from sepsis_cds.store import leases
from sepsis_cds.store.database import Database
from sepsis_engine.clock import Clock, utc_now

# Requests are let through a few at a time, so that not every one costs a round trip and a sleep.
_BLOCK_SECONDS = 0.1
_LARGEST_BLOCK = 100
_BLOCK_KEEPS = timedelta(seconds=1)


class SharedRateCap:
    """A Throttle. Replicas book blocks on one timeline, so their clocks must agree."""

    def __init__(self, database: Database, per_second: float, clock: Clock = utc_now) -> None:
        self._database = database
        self._clock = clock
        self._gap = timedelta(seconds=1 / per_second)
        self._block = min(max(int(per_second * _BLOCK_SECONDS), 1), _LARGEST_BLOCK)
        self._start, self._left = clock(), 0
        self._lock = threading.Lock()

    def __call__(self) -> float:
        with self._lock:
            now = self._clock()
            if not self._left or now - self._start > _BLOCK_KEEPS:
                with self._database.writing_one() as db:
                    self._start = leases.book(db, "ehr_requests", now, self._block * self._gap)
                self._left = self._block
            self._left -= 1
            return max((self._start - now).total_seconds(), 0)
