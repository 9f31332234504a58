"""Leases on work that replicas share: jobs such as the census, and the EHR's rate cap."""

import threading
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    BigInteger,
    ClauseElement,
    Column,
    Connection,
    bindparam,
    case,
    select,
)

from sepsis_cds.store.columns import MICROSECOND, Condition, Moment
from sepsis_cds.store.database import Database
from sepsis_cds.store.schema import leases
from sepsis_cds.store.statements import Statement, Upsert, upsert
from sepsis_engine import Clock, utc_now

CENSUS, HEARTBEAT, STOPPED = "census", "heartbeat", "stopped"

_SKEW = timedelta(minutes=1)
_FURTHEST_BOOKING = timedelta(minutes=2)
_UNTIL = bindparam("until", type_=Moment)


def is_due(due: Column[datetime]) -> Condition:
    """Returns the condition that work is due, by the time in the given column.

    A time beyond the furthest that work is ever put off to also counts as due, because it means
    that a clock was set back.
    """
    return (due <= bindparam("now")) | (due > bindparam("too_far"))


def lease(now: datetime, until: datetime, furthest: datetime | None = None) -> dict[str, datetime]:
    """Returns the parameters for a statement that takes what `is_due` and puts it off."""
    return {"now": now, "until": until, "too_far": max(until, furthest or until) + _SKEW}


def _taking(new: Upsert, due: Any, where: Condition | None = None) -> ClauseElement:
    first = new.values(name=bindparam("lease"), due=_UNTIL)
    later = first.on_conflict_do_update(index_elements=["name"], set_={"due": due}, where=where)
    return later.returning(leases.c.due)


# A clock that was set back must not stop all requests until it has caught up.
_BOOKED = leases.c.due.between(bindparam("now"), bindparam("too_far"))
_NEXT_FREE = case((_BOOKED, leases.c.due + bindparam("span", type_=BigInteger)), else_=_UNTIL)
_BOOK = Statement.upsert(leases, lambda new: _taking(new, _NEXT_FREE))
_CLAIM = Statement.upsert(leases, lambda new: _taking(new, _UNTIL, is_due(leases.c.due)))
_SUCCEEDED = Statement(select(leases.c.succeeded).where(leases.c.name == bindparam("lease")))


def claim(
    db: Connection, name: str, now: datetime, until: datetime, furthest: datetime | None = None
) -> bool:
    return _CLAIM.scalar(db, lease(now, until, furthest) | {"lease": name}) is not None


def book(db: Connection, name: str, now: datetime, span: timedelta) -> datetime:
    """Takes the next free stretch of a shared timeline, and returns its start."""
    bounds = {"now": now, "until": now + span, "too_far": now + _FURTHEST_BOOKING}
    wanted = {"lease": name, "span": span // MICROSECOND, **bounds}
    end: datetime = _BOOK.scalar(db, wanted)
    return end - span


def finish(db: Connection, name: str, now: datetime, error: str | None = None) -> None:
    outcome = {"error": error} if error else {"error": None, "succeeded": now}
    db.execute(leases.update().where(leases.c.name == name), outcome)


def note(db: Connection, name: str, at: datetime) -> None:
    """Keeps a time that belongs to no job, for `last_success` to give back."""
    new = upsert(db, leases).values(name=name, due=at, succeeded=at)
    db.execute(new.on_conflict_do_update(index_elements=["name"], set_={"succeeded": at}))


def make_due(db: Connection, name: str, now: datetime) -> None:
    db.execute(leases.update().where(leases.c.name == name), {"due": now})


def last_success(db: Connection, name: str) -> datetime | None:
    at: datetime | None = _SUCCEEDED.scalar(db, {"lease": name})
    return at


def errors(db: Connection) -> dict[str, str | None]:
    """Returns the error of each job's last try by the job's name, or None if it succeeded."""
    return dict(db.execute(select(leases.c.name, leases.c.error)).all())


# Requests are let through a few at a time, so that not every one costs a round trip and a sleep.
_BLOCK_SECONDS = 0.1
_LARGEST_BLOCK = 100
_BLOCK_KEEPS = timedelta(seconds=1)


class SharedRateCap:
    """A Throttle that keeps all replicas together under the EHR's cap on requests.

    Replicas book blocks of requests on one timeline in the database, so their clocks must agree.
    """

    def __init__(self, database: Database, per_second: float, clock: Clock = utc_now) -> None:
        self._database = database
        self._clock = clock
        self._gap = timedelta(seconds=1 / per_second)
        self._block = min(max(int(per_second * _BLOCK_SECONDS), 1), _LARGEST_BLOCK)
        self._start, self._left = clock(), 0
        self._lock = threading.Lock()

    def __call__(self, patience: float) -> float:
        with self._lock:
            now = self._clock()
            if not self._left or now - self._start > _BLOCK_KEEPS:
                with self._database.writing_one() as db:
                    self._start = book(db, "ehr_requests", now, self._block * self._gap)
                self._left = self._block
            wait = max((self._start - now).total_seconds(), 0)
            self._left -= wait < patience
            return wait
