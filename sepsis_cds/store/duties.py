"""Work that one replica does for all."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Executable,
    bindparam,
    case,
    update,
)

from sepsis_cds.store.columns import MICROSECOND, Moment
from sepsis_cds.store.database import Upsert, prebuilt
from sepsis_cds.store.schema import duties

_SKEW = timedelta(minutes=1)
_FURTHEST_BOOKING = timedelta(minutes=2)
_UNTIL = bindparam("until", type_=Moment)


def is_due(due: Column[datetime]) -> ColumnElement[bool]:
    """A time beyond the furthest that work is ever put off to means that a clock was set back."""
    return (due <= bindparam("now")) | (due > bindparam("too_far"))


def lease(now: datetime, until: datetime) -> dict[str, datetime]:
    """The parameters of a statement that takes what `is_due`, and puts it off."""
    return {"now": now, "until": until, "too_far": until + _SKEW}


def _taking(new: Upsert, due: ColumnElement[datetime], where: Any = None) -> Executable:
    first = new.values(name=bindparam("duty"), due=_UNTIL)
    later = first.on_conflict_do_update(index_elements=["name"], set_={"due": due}, where=where)
    return later.returning(duties.c.due)


# A clock that was set back must not stop all requests until it has caught up.
_BOOKED = duties.c.due.between(bindparam("now"), bindparam("too_far"))
_NEXT_FREE = case((_BOOKED, duties.c.due + bindparam("span", type_=BigInteger)), else_=_UNTIL)
_BOOK = prebuilt(duties, lambda new: _taking(new, _NEXT_FREE))
_CLAIM = prebuilt(duties, lambda new: _taking(new, _UNTIL, is_due(duties.c.due)))


def claim(db: Connection, name: str, now: datetime, until: datetime) -> bool:
    return db.scalar(_CLAIM(db), lease(now, until) | {"duty": name}) is not None


def book(db: Connection, name: str, now: datetime, span: timedelta) -> datetime:
    """Takes the next free stretch of a shared timeline, and returns its start."""
    bounds = {"now": now, "until": now + span, "too_far": now + _FURTHEST_BOOKING}
    wanted = {"duty": name, "span": span // MICROSECOND, **bounds}
    end: datetime = db.execute(_BOOK(db), wanted).scalar_one()
    return end - span


def finish(db: Connection, name: str, now: datetime, error: str | None = None) -> None:
    outcome = {"error": error} if error else {"error": None, "succeeded": now}
    db.execute(update(duties).where(duties.c.name == name), outcome)
