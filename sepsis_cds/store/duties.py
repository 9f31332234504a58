"""Work that one replica does for all."""

from datetime import datetime, timedelta

from sqlalchemy import Connection, select, update

from sepsis_cds.store.database import upsert
from sepsis_cds.store.schema import duties

_FURTHEST_BOOKING = timedelta(minutes=2)


def claim(db: Connection, name: str, now: datetime, until: datetime) -> bool:
    taken = upsert(db, duties).values(name=name, due=until)
    taken = taken.on_conflict_do_update(
        index_elements=[duties.c.name], set_={"due": until}, where=duties.c.due <= now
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
