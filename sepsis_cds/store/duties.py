"""Work that one replica does for all."""

from datetime import datetime, timedelta

from sqlalchemy import Column, ColumnElement, Connection, bindparam, case, literal, update

from sepsis_cds.store.columns import MICROSECOND, Moment
from sepsis_cds.store.database import upsert
from sepsis_cds.store.schema import duties

_SKEW = timedelta(minutes=1)
_FURTHEST_BOOKING = timedelta(minutes=2)


def is_due(due: Column[datetime]) -> ColumnElement[bool]:
    """A time beyond the furthest that work is ever put off to means that a clock was set back."""
    return (due <= bindparam("now")) | (due > bindparam("too_far"))


def lease(now: datetime, until: datetime) -> dict[str, datetime]:
    """The parameters of a statement that takes what `is_due`, and puts it off."""
    return {"now": now, "until": until, "too_far": until + _SKEW}


def claim(db: Connection, name: str, now: datetime, until: datetime) -> bool:
    taken = upsert(db, duties).values(name=name, due=until)
    taken = taken.on_conflict_do_update(
        index_elements=[duties.c.name], set_={"due": until}, where=is_due(duties.c.due)
    )
    return db.scalar(taken.returning(duties.c.name), lease(now, until)) is not None


def book(db: Connection, name: str, now: datetime, span: timedelta) -> datetime:
    """Takes the next free stretch of a shared timeline, and returns its start."""
    due = duties.c.due
    # A clock that was set back must not stop all requests until it has caught up.
    booked = due.between(now, now + _FURTHEST_BOOKING)
    end = case((booked, due + literal(span // MICROSECOND)), else_=literal(now + span, Moment))
    taken = upsert(db, duties).values(name=name, due=now + span)
    taken = taken.on_conflict_do_update(index_elements=[duties.c.name], set_={"due": end})
    until: datetime = db.execute(taken.returning(due)).scalar_one()
    return until - span


def finish(db: Connection, name: str, now: datetime, error: str | None = None) -> None:
    outcome = {"error": error} if error else {"error": None, "succeeded": now}
    db.execute(update(duties).where(duties.c.name == name), outcome)
