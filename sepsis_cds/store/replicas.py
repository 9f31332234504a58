"""The processes that are running on this database, each with the settings that it has."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select

from sepsis_cds.store.schema import replicas
from sepsis_cds.store.statements import upsert

PRESUMED_DEAD = timedelta(seconds=30)


class Replica(NamedTuple):
    id: str
    config: int
    standing: int | None
    """A monitor's rank: when settings differ, the highest do the work. None if not a monitor."""
    started: datetime
    seen: datetime
    disagrees: bool = False
    """Whether this replica saw one with other settings at its last beat."""


def beat(db: Connection, own: Replica) -> None:
    new = upsert(db, replicas).values(own._asdict())
    db.execute(new.on_conflict_do_update(index_elements=["id"], set_=own._asdict()))


def everyone(db: Connection) -> list[Replica]:
    return list(map(Replica._make, db.execute(select(replicas))))


def disagree(db: Connection, now: datetime) -> bool:
    return any(each.disagrees and abs(now - each.seen) <= PRESUMED_DEAD for each in everyone(db))


def leave(db: Connection, own: str, now: datetime) -> None:
    """Removes this process, and any that was killed long ago."""
    long_dead = replicas.c.seen < now - timedelta(days=1)
    db.execute(replicas.delete().where((replicas.c.id == own) | long_dead))
