"""Work that one replica does for all."""

from datetime import datetime

from sqlalchemy import Connection, update

from sepsis_cds.store.database import upsert
from sepsis_cds.store.schema import duties


def claim(db: Connection, name: str, now: datetime, until: datetime) -> bool:
    taken = upsert(db, duties).values(name=name, due=until)
    taken = taken.on_conflict_do_update(
        index_elements=[duties.c.name], set_={"due": until}, where=duties.c.due <= now
    )
    return db.scalar(taken.returning(duties.c.name)) is not None


def finish(db: Connection, name: str, now: datetime, error: str | None = None) -> None:
    outcome = {"error": error} if error else {"error": None, "succeeded": now}
    db.execute(update(duties).where(duties.c.name == name), outcome)
