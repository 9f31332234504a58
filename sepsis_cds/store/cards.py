"""Cards that were made, and the responses to them."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, insert, select

from cds_hooks.cards import Card
from cds_hooks.config import Mode
from cds_hooks.feedback import Feedback
from cds_hooks.requests import Hook
from cds_hooks.situation import ShownCard, Situation, Standing, Topic
from sepsis_cds.store.assessments import Stored
from sepsis_cds.store.database import upsert
from sepsis_cds.store.schema import cards, feedback
from sepsis_cds.store.snoozes import LONGEST


@dataclass(frozen=True)
class StoredCard:
    uuid: str
    patient: int
    at: datetime
    user_id: str
    topic: Topic
    standing: Standing
    orders: dict[str, str]


_RECENT_CARDS = select(
    cards.c.at, cards.c.hook, cards.c.user_id, cards.c.topic, cards.c.standing
).where(
    cards.c.patient == bindparam("patient"),
    cards.c.at > bindparam("since"),
    cards.c.user_id == bindparam("user_id"),
    cards.c.silent == bindparam("silent"),
    # Other cards show on every opening of the chart, so the policy has no use for their history.
    (cards.c.hook != Hook.PATIENT_VIEW) | (cards.c.topic == Topic.SNOOZED),
)


def add(db: Connection, card: Card, situation: Situation, assessment: Stored) -> None:
    values = {
        "uuid": card.uuid,
        "patient": assessment.inputs.patient,
        "assessment": assessment.id,
        "at": situation.now,
        "hook": situation.call.hook,
        "user_id": situation.call.user_id,
        "topic": card.topic,
        "silent": situation.mode is Mode.SILENT,
        "summary": card.json["summary"],
        "standing": situation.standing.model_dump(mode="json"),
        "orders": card.orders,
    }
    db.execute(insert(cards), values)


def find(db: Connection, uuid: str) -> StoredCard | None:
    """Only a card that really left can have been answered."""
    row = db.execute(select(cards).where(cards.c.uuid == uuid, ~cards.c.silent)).one_or_none()
    if row is None:
        return None
    standing = Standing.model_validate(row.standing)
    return StoredCard(
        uuid, row.patient, row.at, row.user_id, Topic(row.topic), standing, row.orders
    )


def shown_to(
    db: Connection, patient: int, user_id: str, mode: Mode, now: datetime
) -> tuple[ShownCard, ...]:
    """Silent mode has a history of its own, so going live hides nothing that nobody saw."""
    which = {"patient": patient, "user_id": user_id, "silent": mode is Mode.SILENT}
    return tuple(
        ShownCard(r.at, r.hook, r.user_id, Topic(r.topic), Standing.model_validate(r.standing))
        for r in db.execute(_RECENT_CARDS, which | {"since": now - LONGEST})
    )


def add_feedback(db: Connection, item: Feedback, orders: list[str], reason: str | None) -> bool:
    """False if this very item has come before."""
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
