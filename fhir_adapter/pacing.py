"""Limits the rate of requests to the EHR, and how long each may take."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

from fhir_adapter.errors import EhrError

Throttle = Callable[[float], float]
"""A function that returns the seconds until the next free slot for a request.

It takes how many seconds the caller can wait, and reserves the slot only if that is enough.
"""

# A pause is capped, so that one mistaken Retry-After cannot stop monitoring for a day.
_LONGEST_PAUSE = 300.0


class Deadline:
    def __init__(self, seconds: float, urgent: bool = False) -> None:
        self._end = time.monotonic() + seconds
        self.urgent = urgent
        """Whether a person is waiting for the answer, in which case the request skips the queue."""

    def left(self) -> float:
        """Returns the seconds that are left, or raises a timeout `EhrError` if there are none."""
        seconds = self._end - time.monotonic()
        if seconds <= 0:
            raise EhrError("timeout")
        return seconds


class RateCap:
    """A Throttle that spaces this process's requests evenly."""

    def __init__(self, per_second: float, timer: Callable[[], float] = time.monotonic) -> None:
        self._gap = 1 / per_second
        self._timer = timer
        self._free = timer()
        self._lock = threading.Lock()

    def __call__(self, patience: float) -> float:
        with self._lock:
            now = self._timer()
            slot = max(now, self._free)
            if slot - now < patience:
                self._free = slot + self._gap
        return slot - now


class Pace:
    """Makes every thread wait for the throttle, and for any pause that the EHR has asked for."""

    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._resume = time.monotonic()
        self._turn = threading.Lock()

    def pause(self, seconds: float) -> None:
        self._resume = max(self._resume, time.monotonic() + min(seconds, _LONGEST_PAUSE))

    def wait(self, deadline: Deadline) -> None:
        # The slot is taken after the pause, or all who waited would set off at once.
        _sleep(self._resume - time.monotonic(), deadline.left())
        # Routine requests book one at a time, so that an urgent one finds a slot close by.
        if not (deadline.urgent or self._turn.acquire(timeout=deadline.left())):
            raise EhrError("rate_limited")
        try:
            patience = deadline.left()
            _sleep(self._throttle(patience), patience)
        finally:
            if not deadline.urgent:
                self._turn.release()


def _sleep(seconds: float, patience: float) -> None:
    if seconds >= patience:
        raise EhrError("rate_limited")
    if seconds > 0:
        time.sleep(seconds)


@lru_cache(maxsize=4)
def http_date(header: str | None) -> datetime | None:
    """Parses an HTTP date. It is cached because all the answers of one second have the same."""
    try:
        moment = parsedate_to_datetime(header or "")
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def retry_after(header: str, now: datetime) -> float:
    """Returns the seconds to wait by a Retry-After header, which holds either seconds or a date."""
    if header.isdecimal():
        return float(header)
    return ((http_date(header) or now) - now).total_seconds()
