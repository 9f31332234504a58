"""The stays that the service watched, with each value known from when the service had it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from sepsis_cds.store import patients
from sepsis_cds.store.schema import assessments, readings
from sepsis_engine import HOUR, Reading
from sepsis_engine.chart import Chart
from sepsis_engine.stays import LOOK_BACK, IcuContext, Stay

_SCHEDULED = assessments.c.scheduled_hour.is_not(None)


class Watched(NamedTuple):
    encounter_id: str
    records: tuple[int, ...]
    """The patient's keys: more than one if they were merged during the stay."""


def watched(db: Connection) -> list[Watched]:
    row = assessments.c
    pairs = select(row.encounter_id, row.patient).where(_SCHEDULED, row.encounter_id.is_not(None))
    records: dict[str, list[int]] = {}
    for encounter_id, key in sorted(db.execute(pairs.distinct()).all()):
        records.setdefault(encounter_id, []).append(key)
    return [Watched(encounter_id, tuple(keys)) for encounter_id, keys in records.items()]


def patient_of(db: Connection, visit: Watched) -> patients.PatientState:
    return patients.survivor(db, patients.get(db, visit.records[0]))


def units_of(db: Connection, visit: Watched) -> frozenset[str]:
    row = assessments.c
    own = select(row.unit).where(
        row.patient.in_(visit.records), row.encounter_id == visit.encounter_id
    )
    return frozenset(filter(None, db.scalars(own.distinct())))


def stay_of(db: Connection, visit: Watched) -> Stay:
    """Its hours are those that the service scored, from the first to the last."""
    row = assessments.c
    own = select(
        row.patient, row.at, row.revision, row.age, row.sex, row.icu_kind, row.hours_before_icu
    ).where(row.patient.in_(visit.records), row.encounter_id == visit.encounter_id, _SCHEDULED)
    scored = db.execute(own.order_by(row.at)).all()
    admitted, last = scored[0].at - HOUR, scored[-1]

    latest: dict[tuple[str, str], Reading | None] = {}
    for key in dict.fromkeys(each.patient for each in scored):
        for name, new in _versions(db, key, [each for each in scored if each.patient == key]):
            old = latest.get(name)
            # A result that only went from preliminary to final is no news.
            if not (old and new and (old.value, old.time) == (new.value, new.time)):
                latest[name] = new
    chart = Chart.of(filter(None, latest.values()))
    contexts = groupby(scored, lambda each: IcuContext(each.icu_kind, each.hours_before_icu))
    units = [(next(own).at, icu) for icu, own in contexts]
    return Stay(
        visit.encounter_id,
        admitted,
        (last.at - admitted) // HOUR,
        last.age,
        last.sex,
        chart,
        units=units,
    )


def _versions(
    db: Connection, patient: int, scored: Sequence[Any]
) -> Iterator[tuple[tuple[str, str], Reading | None]]:
    """Oldest first, by Observation and variable. None is a retraction."""
    revisions = list(accumulate((each.revision for each in scored), max))
    row = readings.c
    theirs = select(readings).where(
        row.patient == patient,
        row.time.between(scored[0].at - LOOK_BACK, scored[-1].at),
        row.revision <= revisions[-1],
    )
    for v in db.execute(theirs.order_by(row.id)):
        first_used: datetime = scored[bisect_left(revisions, v.revision)].at
        known = max(v.time, min(v.issued or v.time, v.learned), first_used)
        reading = Reading(v.variable, v.value, v.time, known, v.observation)
        yield (v.observation, v.variable), None if v.value is None else reading
