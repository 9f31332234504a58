"""The clock and helpers for times. A clock is passed in, so tests and replays can choose it."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], datetime]

HOUR = timedelta(hours=1)
CLOCKS_DIFFER = timedelta(minutes=30)
"""How far ahead of our clock a time may be before it counts as wrong.

Some room is needed, because nurses chart a round under the hour that is about to strike.
"""


def utc_now() -> datetime:
    return datetime.now(UTC)


def from_seconds(since_epoch: float) -> datetime:
    return datetime.fromtimestamp(since_epoch, UTC)


def start_of_hour(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
