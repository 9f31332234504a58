"""Queries across many patients, for the pages, the metrics and verification."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple, Self

from sqlalchemy import Connection, case, exists, func, select

from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.store.columns import Condition
from sepsis_cds.store.schema import assessments, cards, feedback, patients, readings
from sepsis_engine.sufficiency import SIGNS

_SAME_VALUE = ("patient", "time", "observation", "variable")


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


def last_vitals(
    db: Connection, keys: Collection[int], since: datetime, now: datetime
) -> dict[int, dict[str, datetime | None]]:
    """When each patient's each vital sign was last taken, if it was in this period."""
    newest = (
        select(readings.c.time)
        .where(readings.c.patient == patients.c.key, *_in_force(variables, since, now))
        .order_by(readings.c.time.desc())
        .limit(1)
        .scalar_subquery()
        for variables in SIGNS.values()
    )
    rows = db.execute(select(patients.c.key, *newest).where(patients.c.key.in_(keys)))
    return {key: dict(zip(SIGNS, times, strict=True)) for key, *times in rows}


def _in_force(variables: Collection[str], since: datetime, now: datetime) -> list[Condition]:
    """Picks the values that no later version has corrected or withdrawn."""
    later = readings.alias()
    same = (later.c[n] == readings.c[n] for n in _SAME_VALUE)
    return [
        readings.c.time.between(since, now),
        readings.c.variable.in_(variables),
        readings.c.value.is_not(None),
        ~exists().where(later.c.id > readings.c.id, *same),
    ]


def measured(db: Connection, keys: Collection[int], since: datetime) -> dict[str, int]:
    """Counts, for each variable, the patients who have a value of it that is still in force."""
    r, later, earlier = readings.c, readings.alias().c, readings.alias().c
    # Few values are ever withdrawn, so those are found first. As a table of their own, because
    # SQLite would otherwise begin with every value and look for its withdrawal.
    void = select(later.id, *(later[name] for name in _SAME_VALUE))
    void = void.where(later.patient.in_(keys), later.time > since, later.value.is_(None))
    ending = void.cte("ending").prefix_with("MATERIALIZED").c
    same = (ending[name] == earlier[name] for name in _SAME_VALUE)
    withdrawn = select(earlier.id).where(ending.id > earlier.id, *same)
    query = select(r.variable, func.count(r.patient.distinct())).group_by(r.variable)
    in_force = (r.time > since, r.value.is_not(None), r.id.not_in(withdrawn))
    rows = db.execute(query.where(r.patient.in_(keys), *in_force))
    return dict(rows.all())


def row_counts(db: Connection) -> Iterator[tuple[str, int, int]]:
    """Of each table that audit records vouch for: its name, a patient, and their rows in it."""
    for table in (readings, assessments, cards, feedback):
        source = table.join(cards) if table is feedback else table
        owner = (cards if table is feedback else table).c.patient
        counted = select(owner, func.count()).select_from(source).group_by(owner)
        yield from ((table.name, patient, count) for patient, count in db.execute(counted))
