"""Queries across many patients, for the pages, the metrics and verification."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple, Self

from sqlalchemy import Connection, case, exists, func, select

from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.store.schema import assessments, cards, feedback, patients, readings
from sepsis_engine.sufficiency import SIGNS

_VITALS = [variable for variables in SIGNS.values() for variable in variables]


class RiskPoint(NamedTuple):
    at: datetime
    model: int
    question: str
    risk: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, stored: StoredAssessment) -> Self:
        said = stored.result
        return cls(
            stored.inputs.at, stored.inputs.model, said.question, said.risk, said.low, said.high
        )


def risks(
    db: Connection, keys: Collection[int], since: datetime, until: datetime, *, hourly: bool
) -> dict[int, list[RiskPoint]]:
    a = assessments.c
    # While results are not arriving, a falling risk shows only that the data is ageing.
    numbers = (case((a.gap.is_(None), column)) for column in (a.risk, a.low, a.high))
    query = select(a.patient, a.at, a.model, a.question, *numbers).where(a.patient.in_(keys))
    query = query.where((a.scheduled_hour if hourly else a.at).between(since, until))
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
    """For how many of these patients a usable value of each variable still stands."""
    r, later, earlier = readings.c, readings.alias().c, readings.alias().c
    # Few values are ever withdrawn, so those are found first.
    withdrawn = select(earlier.id).where(
        *(later.patient.in_(keys), later.time > since, later.value.is_(None)),
        later.id > earlier.id,
        *(later[name] == earlier[name] for name in ("patient", "time", "observation", "variable")),
    )
    query = select(r.variable, func.count(r.patient.distinct())).group_by(r.variable)
    standing = (r.time > since, r.value.is_not(None), r.id.not_in(withdrawn))
    rows = db.execute(query.where(r.patient.in_(keys), *standing))
    return dict(rows.all())


def row_counts(db: Connection) -> Iterator[tuple[str, int, int]]:
    """Of each table that audit records vouch for: its name, a patient, and their rows in it."""
    for table in (readings, assessments, cards, feedback):
        source = table.join(cards) if table is feedback else table
        owner = (cards if table is feedback else table).c.patient
        counted = select(owner, func.count()).select_from(source).group_by(owner)
        yield from ((table.name, patient, count) for patient, count in db.execute(counted))
