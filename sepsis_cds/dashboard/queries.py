"""What only the pages ask of the database."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, case, exists, func, select

from cds_hooks.situation import Topic
from engine.sufficiency import SIGNS
from sepsis_cds.dashboard.charts import RiskPoint
from sepsis_cds.dashboard.status import Latest
from sepsis_cds.store.schema import assessments, cards, duties, feedback, outbox, patients, readings

_VITALS = [variable for variables in SIGNS.values() for variable in variables]
_MOST_CARDS = 20


@dataclass(frozen=True)
class PastCard:
    at: datetime
    user_id: str
    topic: Topic
    summary: str
    silent: bool
    responses: list[Row[Any]]


_LATEST = select(*(assessments.c[name] for name in Latest._fields))


def latest_assessments(db: Connection) -> dict[int, Latest]:
    ids = select(patients.c.latest_assessment).where(patients.c.poll_due.is_not(None))
    rows = db.execute(_LATEST.where(assessments.c.id.in_(ids))).all()
    return {latest.patient: latest for latest in map(Latest._make, rows)}


def risks(
    db: Connection, keys: Collection[int], since: datetime, *, hourly: bool
) -> dict[int, list[RiskPoint]]:
    a = assessments.c
    # While results are not arriving, a falling risk shows only that the data is ageing.
    numbers = (case((a.gap.is_(None), column)) for column in (a.risk, a.low, a.high))
    query = select(a.patient, a.at, a.model, *numbers).where(a.patient.in_(keys))
    query = query.where((a.scheduled_hour if hourly else a.at) >= since)
    found = defaultdict(list)
    for key, *point in db.execute(query.order_by(a.at, a.id)):
        found[key].append(RiskPoint(*point))
    return found


def last_vitals(db: Connection, keys: Collection[int], now: datetime) -> dict[int, datetime | None]:
    """Values that a later version corrected or withdrew do not count."""
    later = readings.alias()
    same = (later.c[n] == readings.c[n] for n in ("patient", "time", "observation", "variable"))
    newest = (
        select(readings.c.time)
        .where(readings.c.patient == patients.c.key, readings.c.time <= now)
        .where(readings.c.variable.in_(_VITALS), readings.c.value.is_not(None))
        .where(~exists().where(later.c.id > readings.c.id, *same))
        .order_by(readings.c.time.desc())
        .limit(1)
    )
    query = select(patients.c.key, newest.scalar_subquery()).where(patients.c.key.in_(keys))
    return dict(db.execute(query).all())


def measured(db: Connection, keys: Collection[int], since: datetime) -> dict[str, int]:
    """For how many of these patients a usable value of each variable has arrived."""
    r = readings.c
    query = select(r.variable, func.count(r.patient.distinct())).group_by(r.variable)
    rows = db.execute(query.where(r.patient.in_(keys), r.time > since, r.value.is_not(None)))
    return dict(rows.all())


def past_cards(db: Connection, key: int, since: datetime, *, silent_too: bool) -> list[PastCard]:
    """Newest first."""
    own = select(cards).where(cards.c.patient == key, cards.c.at >= since)
    own = own if silent_too else own.where(~cards.c.silent)
    rows = db.execute(own.order_by(cards.c.at.desc()).limit(_MOST_CARDS)).all()
    to_these = select(feedback).where(feedback.c.card.in_([row.uuid for row in rows]))
    responses = defaultdict(list)
    for response in db.execute(to_these.order_by(feedback.c.at)):
        responses[response.card].append(response)
    return [
        PastCard(r.at, r.user_id, Topic(r.topic), r.summary, r.silent, responses[r.uuid])
        for r in rows
    ]


def latest_cards(db: Connection) -> Sequence[Row[Any]]:
    return db.execute(
        select(cards).order_by(cards.c.assessment.desc(), cards.c.at.desc()).limit(_MOST_CARDS)
    ).all()


def duty(db: Connection, name: str) -> Row[Any] | None:
    return db.execute(select(duties).where(duties.c.name == name)).one_or_none()


def waiting(db: Connection) -> dict[str, tuple[int, datetime]]:
    """For pages and write-backs: how many are unsent, and since when."""
    query = select(outbox.c.kind, func.count(), func.min(outbox.c.queued)).group_by(outbox.c.kind)
    return {kind: (count, oldest) for kind, count, oldest in db.execute(query)}
