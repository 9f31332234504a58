"""Messages waiting to be sent."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from sepsis_cds.store.leases import is_due, lease
from sepsis_cds.store.schema import outbox


class Channel(StrEnum):
    PAGE = "page"
    WRITE_BACK = "write_back"


@dataclass(frozen=True)
class Message:
    id: str
    kind: Channel
    patient: int
    assessment: int
    payload: dict[str, Any]
    queued: datetime
    attempts: int = 0


_LONGEST_DUE = (
    select(outbox.c.id)
    .where(outbox.c.kind == bindparam("channel"), is_due(outbox.c.due))
    .order_by(outbox.c.due)
    .limit(1)
    .with_for_update(skip_locked=True)
    .correlate(None)
)
_CLAIM = (
    outbox.update()
    .where(outbox.c.id == _LONGEST_DUE.scalar_subquery())
    .values(due=bindparam("until"))
    .returning(*(outbox.c[field.name] for field in fields(Message)))
)


def add(db: Connection, message: Message) -> None:
    db.execute(outbox.insert(), vars(message) | {"due": message.queued})


def claim(db: Connection, kind: Channel, now: datetime, until: datetime) -> Message | None:
    """As with polls, putting off the due time is the lease."""
    row = db.execute(_CLAIM, lease(now, until) | {"channel": kind}).one_or_none()
    return replace(Message(*row), kind=kind) if row else None


def retry(db: Connection, message: Message, at: datetime) -> None:
    again = outbox.update().where(outbox.c.id == message.id)
    db.execute(again.values(due=at, attempts=message.attempts + 1))


def remove(db: Connection, message: Message) -> bool:
    return db.execute(outbox.delete().where(outbox.c.id == message.id)).rowcount == 1


def assessments_cited(db: Connection, patients: Collection[int]) -> set[int]:
    return set(db.scalars(select(outbox.c.assessment).where(outbox.c.patient.in_(patients))))


def waiting(db: Connection) -> dict[str, tuple[int, datetime]]:
    """For pages and write-backs: how many are unsent, and since when."""
    query = select(outbox.c.kind, func.count(), func.min(outbox.c.queued)).group_by(outbox.c.kind)
    return {kind: (count, oldest) for kind, count, oldest in db.execute(query)}
