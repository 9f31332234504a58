"""Cards that were made, and the responses to them."""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, select

from cds_hooks.cards import Card
from cds_hooks.config import LONGEST_SNOOZE, Mode
from cds_hooks.context import AlertContext, ShownCard, Topic
from cds_hooks.episode import RiskSnapshot
from cds_hooks.feedback import Feedback
from cds_hooks.requests import Hook
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.store.columns import storable
from sepsis_cds.store.schema import cards, feedback
from sepsis_cds.store.statements import Statement, upsert


class StoredCard(NamedTuple):
    uuid: str
    patient: int
    assessment: int
    at: datetime
    hook: str
    user_id: str
    topic: Topic
    silent: bool
    summary: str
    snapshot: RiskSnapshot
    orders: dict[str, str]
    """The key of the order behind each suggestion's uuid."""


class CardResponse(NamedTuple):
    at: datetime
    outcome: str
    orders: list[str]
    reason: str | None
    comment: str | None


DOUBLE_CLICK = timedelta(seconds=10)
_MOST_LISTED = 20
_ADD = Statement(cards.insert())
_BY_UUID = select(cards).where(cards.c.uuid == bindparam("uuid"))
_RESPONSES = (
    select(*(feedback.c[name] for name in CardResponse._fields))
    .where(feedback.c.card == bindparam("uuid"))
    .order_by(feedback.c.at)
)
_RECENT_CARDS = Statement(
    select(cards.c.at, cards.c.hook, cards.c.user_id, cards.c.topic, cards.c.snapshot).where(
        cards.c.patient == bindparam("patient"),
        cards.c.at > bindparam("since"),
        cards.c.user_id == bindparam("user_id"),
        cards.c.silent == bindparam("silent"),
        # Other cards show on every opening of the chart, so the policy needs no history of them.
        (cards.c.hook != Hook.PATIENT_VIEW) | (cards.c.topic == Topic.SNOOZED),
    )
)


def add(db: Connection, card: Card, context: AlertContext, assessment: StoredAssessment) -> None:
    values = {
        "uuid": card.uuid,
        "patient": assessment.inputs.patient,
        "assessment": assessment.id,
        "at": context.now,
        "hook": context.call.hook,
        "user_id": context.call.user_id,
        "topic": card.topic,
        "silent": context.mode is Mode.SILENT,
        "summary": card.json["summary"],
        "snapshot": context.snapshot.as_json(),
        "orders": card.orders,
    }
    _ADD.run(db, values)


def find(db: Connection, uuid: str) -> StoredCard | None:
    return next(iter(_cards(db, _BY_UUID, uuid=uuid)), None)


def between(db: Connection, since: datetime, until: datetime) -> Iterator[list[StoredCard]]:
    """Yields one list for each patient: their cards of the period, oldest first."""
    during = select(cards).where(cards.c.at >= since, cards.c.at < until)
    for patient in db.scalars(during.with_only_columns(cards.c.patient).distinct()).all():
        yield _cards(db, during.where(cards.c.patient == patient).order_by(cards.c.at))


def latest(db: Connection) -> list[StoredCard]:
    newest_first = select(cards).order_by(cards.c.at.desc())
    return _cards(db, newest_first.limit(_MOST_LISTED))


def recent(db: Connection, patient: int, since: datetime, silent_too: bool) -> list[StoredCard]:
    own = select(cards).where(cards.c.patient == patient, cards.c.at >= since)
    own = own if silent_too else own.where(~cards.c.silent)
    return _cards(db, own.order_by(cards.c.at.desc()).limit(_MOST_LISTED))


def responses(db: Connection, uuid: str) -> list[CardResponse]:
    return list(map(CardResponse._make, db.execute(_RESPONSES, {"uuid": uuid})))


def delete(db: Connection, uuid: str) -> None:
    db.execute(cards.delete().where(cards.c.uuid == uuid))


def delete_responses(db: Connection, uuid: str) -> None:
    db.execute(feedback.delete().where(feedback.c.card == uuid))


def _cards(db: Connection, query: Select[Any], **which: object) -> list[StoredCard]:
    return [
        card._replace(topic=Topic(card.topic), snapshot=RiskSnapshot.model_validate(card.snapshot))
        for card in map(StoredCard._make, db.execute(query, which))
    ]


def shown_to(
    db: Connection, patient: int, user_id: str, mode: Mode, now: datetime
) -> tuple[ShownCard, ...]:
    """Returns the patient's recent cards for this user, by which the policy avoids repeats.

    Silent mode has a history of its own, so that after going live no card is held back as a repeat
    of one that nobody saw.
    """
    which = {"patient": patient, "user_id": user_id, "silent": mode is Mode.SILENT}
    rows = _RECENT_CARDS.rows(db, which | {"since": now - LONGEST_SNOOZE})
    return tuple(
        ShownCard(at, hook, user, Topic(topic), RiskSnapshot.model_validate(snapshot))
        for at, hook, user, topic, snapshot in rows
    )


def add_feedback(db: Connection, item: Feedback, orders: list[str], reason: str | None) -> bool:
    """Stores one item of feedback on a card, and returns whether it was new.

    It is not new if the very same item has come before, or if it is the second half of a double
    click.
    """
    said = (
        item.outcome,
        orders,
        reason and storable(reason),
        item.comment and storable(item.comment),
    )
    if any(r[1:] == said and abs(r.at - item.at) < DOUBLE_CLICK for r in responses(db, item.card)):
        return False
    same = (item.card, item.outcome, item.at.timestamp(), item.suggestions, reason, item.comment)
    statement = upsert(db, feedback).values(
        digest=hashlib.sha256(ascii(same).encode()).hexdigest(),
        card=item.card,
        at=item.at,
        outcome=item.outcome,
        orders=orders,
        reason=reason,
        comment=item.comment,
    )
    return db.scalar(statement.on_conflict_do_nothing().returning(feedback.c.digest)) is not None
