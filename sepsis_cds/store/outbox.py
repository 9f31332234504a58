"""Messages waiting to be sent."""

from dataclasses import dataclass, fields, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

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


def add(db: Connection, message: Message) -> None:
    db.execute(insert(outbox), vars(message) | {"due": message.queued})


def claim(db: Connection, kind: Channel, now: datetime, until: datetime) -> Message | None:
    """As with polls, putting off the due time is the lease."""
    columns = (outbox.c[field.name] for field in fields(Message))
    due = select(*columns).where(outbox.c.kind == kind, outbox.c.due <= now).order_by(outbox.c.due)
    row = db.execute(due.limit(1).with_for_update(skip_locked=True)).one_or_none()
    if row is None:
        return None
    db.execute(update(outbox).where(outbox.c.id == row.id).values(due=until))
    return replace(Message(*row), kind=kind)


def retry(db: Connection, message: Message, at: datetime) -> None:
    again = update(outbox).where(outbox.c.id == message.id)
    db.execute(again.values(due=at, attempts=message.attempts + 1))


def remove(db: Connection, message: Message) -> bool:
    return db.execute(delete(outbox).where(outbox.c.id == message.id)).rowcount == 1
