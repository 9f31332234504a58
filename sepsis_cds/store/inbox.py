"""HL7 v2 messages, from when they are acknowledged until they are used."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from sepsis_cds.store.leases import is_due
from sepsis_cds.store.schema import inbox
from sepsis_cds.store.statements import Statement, Upsert, among

KEPT = timedelta(days=7)

_c = inbox.c


class MessageState(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    """The message is held until its patient is found in the EHR."""
    USED = "used"
    IGNORED = "ignored"
    SET_ASIDE = "set_aside"


class Arrival(NamedTuple):
    digest: bytes
    received: datetime
    sender: str
    kind: str
    control_id: str
    state: MessageState
    content: bytes | None = None
    identifier: str | None = None
    reason: str | None = None


class Waiting(NamedTuple):
    id: int
    received: datetime
    kind: str
    identifier: str
    content: bytes
    reason: str | None
    """Why the message was held before, if it was."""


class MessageCount(NamedTuple):
    sender: str
    kind: str
    state: str
    reason: str | None
    messages: int
    first: datetime
    last: datetime
    example: str
    """The control id of one of these messages."""


def _adding(new: Upsert) -> Upsert:
    """Builds the statement that stores an arriving message.

    A resend changes nothing, except that a message that was set aside gets another try.
    """
    again = {name: new.excluded[name] for name in Arrival._fields if name != "digest"}
    return new.on_conflict_do_update(
        index_elements=["digest"], set_=again, where=_c.state == MessageState.SET_ASIDE
    )


_ADD = Statement.upsert(inbox, _adding)
_COLUMNS = [_c[name] for name in Waiting._fields]
_WAITING = Statement(
    select(*_COLUMNS)
    .where(_c.state == MessageState.WAITING)
    .order_by(_c.id)
    .limit(bindparam("most"))
)
_AMONG = among(_c.id, "ids")
_LOCK = Statement(select(_c.state).where(_AMONG).order_by(_c.id).with_for_update())
_CHANGE = Statement(inbox.update().where(_AMONG))
_HELD = _c.state == MessageState.HELD


def add(db: Connection, arrivals: Sequence[Arrival]) -> None:
    _ADD.run(db, *(arrival._asdict() for arrival in arrivals))


def waiting(db: Connection, most: int) -> list[Waiting]:
    return list(map(Waiting._make, _WAITING.rows(db, {"most": most})))


def take(db: Connection, messages: Collection[Waiting]) -> bool:
    """Locks the messages, and returns False if another replica has already dealt with one.

    A transaction must lock its messages before it locks any patient.
    """
    states = _LOCK.rows(db, {"ids": [message.id for message in messages]})
    return states == [(MessageState.WAITING,)] * len(messages)


def finish(db: Connection, messages: Collection[Waiting], state: MessageState) -> None:
    _change(db, messages, state=state, content=None, identifier=None, reason=None)


def set_aside(db: Connection, messages: Collection[Waiting], reason: str) -> None:
    _change(db, messages, state=MessageState.SET_ASIDE, reason=reason)


def hold(db: Connection, message: Waiting, reason: str, due: datetime) -> None:
    _change(db, [message], state=MessageState.HELD, reason=reason, due=due)


def longest_held(db: Connection, leased: dict[str, datetime]) -> Waiting | None:
    """Returns the held message whose patient has been due longest to be looked for in the EHR."""
    due = select(*_COLUMNS).where(_HELD, is_due(_c.due)).order_by(_c.due, _c.id).limit(1)
    row = db.execute(due, leased).one_or_none()
    return Waiting._make(row) if row else None


def held_among(db: Connection, identifiers: Collection[str]) -> set[str]:
    held = select(_c.identifier).where(_HELD, _c.identifier.in_(identifiers))
    return set(db.scalars(held)) if identifiers else set()


def change_held(db: Connection, identifier: str, **values: Any) -> None:
    db.execute(inbox.update().where(_HELD, _c.identifier == identifier), values)


def expire(db: Connection, held_before: datetime, now: datetime) -> None:
    db.execute(
        inbox.update().where(_HELD, _c.received < held_before), {"state": MessageState.SET_ASIDE}
    )
    settled = _c.state.not_in((MessageState.WAITING, MessageState.HELD))
    db.execute(inbox.delete().where(settled, _c.received < now - KEPT))


def tallies(
    db: Connection, states: Collection[MessageState], since: datetime
) -> list[MessageCount]:
    by = (_c.sender, _c.kind, _c.state, _c.reason)
    times = (func.min(_c.received), func.max(_c.received))
    query = select(*by, func.count(), *times, func.max(_c.control_id)).group_by(*by)
    rows = db.execute(query.where(_c.state.in_(states), _c.received > since).order_by(*by[:3]))
    return list(map(MessageCount._make, rows))


def _change(db: Connection, messages: Collection[Waiting], **values: Any) -> None:
    if messages:
        _CHANGE.run(db, values | {"ids": [message.id for message in messages]})
