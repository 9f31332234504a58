"""One cap on requests to the EHR, however many replicas make them."""

import threading
from collections import deque
from datetime import datetime, timedelta

from engine.clock import Clock, utc_now
from sepsis_cds.store import duties
from sepsis_cds.store.database import Database

# Slots are booked a few at a time, so that not every request costs a round trip.
_BLOCK_SECONDS = 0.1
_LARGEST_BLOCK = 100
_SLOT_KEEPS = timedelta(seconds=1)


class SharedRateCap:
    """A Throttle. Replicas book slots on one timeline, so their clocks must agree."""

    def __init__(self, database: Database, per_second: float, clock: Clock = utc_now) -> None:
        self._database = database
        self._clock = clock
        self._gap = timedelta(seconds=1 / per_second)
        self._block = min(max(int(per_second * _BLOCK_SECONDS), 1), _LARGEST_BLOCK)
        self._slots: deque[datetime] = deque()
        self._lock = threading.Lock()

    def __call__(self) -> float:
        with self._lock:
            now = self._clock()
            if not self._slots or now - self._slots[0] > _SLOT_KEEPS:
                with self._database.writing_one() as db:
                    start = duties.book(db, "ehr_requests", now, self._block * self._gap)
                self._slots = deque(start + i * self._gap for i in range(self._block))
            return max((self._slots.popleft() - now).total_seconds(), 0)
