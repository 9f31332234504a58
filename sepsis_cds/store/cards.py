"""Cards that were made, the responses to them, and the snoozes that followed."""

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select, union_all

from cds_hooks.cards import Card
from cds_hooks.config import Mode, Override
from cds_hooks.feedback import Feedback
from cds_hooks.requests import Hook
from cds_hooks.situation import ShownCard, Situation, Snooze, Standing, Topic
from sepsis_cds.store import assessments, patients, schema
from sepsis_cds.store.assessments import Stored
from sepsis_cds.store.database import upsert
from sepsis_cds.store.schema import cards, feedback, snoozes

_LONGEST_SNOOZE = timedelta(days=1)
_FLAG_CLEARS = timedelta(hours=3)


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
_WITH_MERGED = union_all(
    *(
        select(schema.patients.c.key).where(schema.patients.c[name] == bindparam("patient"))
        for name in ("key", "merged_into")
    )
)
_RECENT_SNOOZES = (
    select(snoozes)
    .where(snoozes.c.patient.in_(_WITH_MERGED), snoozes.c.start > bindparam("since"))
    .order_by(snoozes.c.start, snoozes.c.id)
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
        for r in db.execute(_RECENT_CARDS, which | {"since": now - _LONGEST_SNOOZE})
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


def add_snooze(db: Connection, patient: int, snooze: Snooze) -> None:
    standing = snooze.standing.model_dump(mode="json")
    db.execute(insert(snoozes), vars(snooze) | {"patient": patient, "standing": standing})


def end_snoozes(db: Connection, patient: int, user_id: str, at: datetime) -> None:
    values = {"user_id": user_id, "reason": Override.RESUME, "start": at, "until": at}
    db.execute(insert(snoozes), values | {"patient": patient})


def snoozes_of(db: Connection, patient: int, now: datetime) -> tuple[Snooze, ...]:
    """Those that have neither run out nor been undone, in whatever order feedback arrived."""
    running: list[Snooze] = []
    for row in db.execute(
        _RECENT_SNOOZES, {"patient": patient, "since": now - _LONGEST_SNOOZE}
    ).all():
        if row.patient != patient and not _carries_over(db, row, patient):
            continue
        if row.reason == Override.RESUME:
            running.clear()
        elif now < row.until:
            standing = Standing.model_validate(row.standing)
            running.append(
                Snooze(row.user_id, Override(row.reason), row.start, row.until, standing)
            )
    return tuple(_without_cleared_flags(db, patient, snooze, now) for snooze in running)


def _carries_over(db: Connection, row: Row[Any], survivor: int) -> bool:
    """A merged record has left, but its stay goes on, and so do that stay's snoozes."""
    if row.reason == Override.RESUME:
        return bool(row.user_id)
    return bool(row.standing["encounter_id"] == patients.get(db, survivor).encounter_id)


def _without_cleared_flags(db: Connection, patient: int, snooze: Snooze, now: datetime) -> Snooze:
    """A red flag that has cleared and come back is a new one."""
    if not snooze.standing.flags or now - snooze.start < _FLAG_CLEARS:
        return snooze
    since = assessments.between(db, patient, snooze.start, now)

    def lasted(flag: str) -> bool:
        times = [snooze.start, *(a.inputs.at for a in since if flag in a.verdict.flags), now]
        return all(later - earlier < _FLAG_CLEARS for earlier, later in pairwise(times))

    lasting = {"flags": tuple(filter(lasted, snooze.standing.flags))}
    return replace(snooze, standing=snooze.standing.model_copy(update=lasting))
