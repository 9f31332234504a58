"""Work that one replica does for all."""

from datetime import datetime, timedelta

from sqlalchemy import Column, ColumnElement, Connection, select, update

from sepsis_cds.store.database import upsert
from sepsis_cds.store.schema import duties

_SKEW = timedelta(minutes=1)
_FURTHEST_BOOKING = timedelta(minutes=2)


def is_due(due: Column[datetime], now: datetime, furthest: datetime) -> ColumnElement[bool]:
    """A time beyond the furthest that work is ever put off to means that a clock was set back."""
    return (due <= now) | (due > furthest + _SKEW)


def claim(db: Connection, name: str, now: datetime, until: datetime) -> bool:
    taken = upsert(db, duties).values(name=name, due=until)
    taken = taken.on_conflict_do_update(
        index_elements=[duties.c.name], set_={"due": until}, where=is_due(duties.c.due, now, until)
    )
    return db.scalar(taken.returning(duties.c.name)) is not None


def book(db: Connection, name: str, now: datetime, span: timedelta) -> datetime:
    """Takes the next free stretch of a shared timeline, and returns its start."""
    db.execute(upsert(db, duties).values(name=name, due=now).on_conflict_do_nothing())
    free = select(duties.c.due).where(duties.c.name == name).with_for_update()
    booked: datetime = db.execute(free).scalar_one()
    # A clock that was set back must not stop all requests until it has caught up.
    start = booked if now < booked < now + _FURTHEST_BOOKING else now
    db.execute(update(duties).where(duties.c.name == name).values(due=start + span))
    return start


def finish(db: Connection, name: str, now: datetime, error: str | None = None) -> None:
    outcome = {"error": error} if error else {"error": None, "succeeded": now}
    db.execute(update(duties).where(duties.c.name == name), outcome)
