"""The stays that the service watched, with each value known from when the service had it."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import accumulate, groupby
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from fhir_adapter import histories
from fhir_adapter.histories import time_in_hospital
from fhir_adapter.patients import admission_of
from sepsis_cds.store import patients, visits
from sepsis_cds.store import readings as stored_readings
from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.store.facts import PatientState
from sepsis_cds.store.schema import assessments, readings
from sepsis_cds.store.visits import StoredVisit
from sepsis_engine import HOUR, Reading
from sepsis_engine.chart import Chart
from sepsis_engine.labels.history import LABELLED_FROM, History, Period
from sepsis_engine.medical_history import MedicalHistory
from sepsis_engine.stays import LOOK_BACK, Area, Stay, UnitContext
from sepsis_engine.treatments import CULTURES, Treatment, of_kind

_SCHEDULED = assessments.c.scheduled_hour.is_not(None)
_FAILS_WITHIN = 48 * HOUR
"""An organ that fails up to this long after a culture can make a stay septic."""


class Watched(NamedTuple):
    encounter_id: str
    records: tuple[int, ...]
    """The patient's keys: more than one if they were merged during the stay."""


def watched(db: Connection, keys: Collection[int] | None = None) -> list[Watched]:
    """Returns the stays that the service scored for these patients, or for everyone by default."""
    row = assessments.c
    pairs = select(row.encounter_id, row.patient).where(_SCHEDULED, row.encounter_id.is_not(None))
    pairs = pairs if keys is None else pairs.where(row.patient.in_(keys))
    records: dict[str, list[int]] = {}
    for encounter_id, key in sorted(db.execute(pairs.distinct()).all()):
        records.setdefault(encounter_id, []).append(key)
    return [Watched(encounter_id, tuple(keys)) for encounter_id, keys in records.items()]


def patient_of(db: Connection, visit: Watched) -> PatientState:
    return patients.survivor_of(db, visit.records[0])


def visits_of(db: Connection, visit: Watched) -> dict[str, StoredVisit]:
    """Returns all the stored visits of this stay's patient, by Encounter id."""
    theirs = visits.of_patient(db, patients.family(db, visit.records[0]))
    return {each.encounter.id: each for each in theirs}


def history_of(db: Connection, stay: Stay, visit: Watched, zone: tzinfo) -> History | None:
    """Returns the values and treatments by which a stay is labelled as septic or not.

    The result is None until the stay's treatments have been read.
    """
    theirs = visits_of(db, visit)
    if not ((own := theirs.get(stay.id)) and own.read_at):
        return None
    encounter = own.encounter
    admission = admission_of(encounter, [each.encounter for each in theirs.values()])
    parts = [theirs[each.id] for each in admission]
    period = Period(encounter.start or stay.admitted, encounter.end or own.read_at)
    still_open = (p.read_at for p in parts if p.read_at and not p.encounter.end)
    in_hospital = time_in_hospital(admission, *period, *still_open)
    values = [
        reading
        for record in patients.get_all(db, patients.family(db, visit.records[0]))
        for reading in stored_readings.values(
            db, record.key, record.revision, in_hospital.start - LOOK_BACK, in_hospital.end
        )
        if reading.variable in LABELLED_FROM
    ]
    # What a later Encounter's read says of an order replaces what an earlier one's did.
    treatments = {
        (t.kind, t.drug, t.start, t.done): t for each in theirs.values() for t in each.treatments
    }
    lacking = {
        what for part in parts for what in (part.lacking if part.read_at else ["treatments"])
    }
    if _ends_unread(db, visit, in_hospital, treatments.values()):
        lacking.add("last results of the stay")
    named: dict[str | None, list[Reading]] = {stay.id: list(dict.fromkeys(values))}
    profile = patient_of(db, visit).profile
    return histories.history_of(
        encounter,
        period,
        admission,
        in_hospital,
        zone,
        named,
        [*treatments.values()],
        sorted(lacking),
        profile.sex if profile else None,
    )


def _ends_unread(
    db: Connection, visit: Watched, in_hospital: Period, treatments: Iterable[Treatment]
) -> bool:
    """Returns whether the stay's last results are missing where they could change its label.

    They are if the service stopped reading results before the stay ended, as in an outage, and a
    culture was taken shortly before that or at any time after.
    """
    row = assessments.c
    complete = (row.patient.in_(visit.records), row.gap.is_(None), row.at <= in_hospital.end + HOUR)
    last = db.scalar(select(func.max(row.at)).where(*complete)) or in_hospital.start
    taken = (each.start for each in of_kind(treatments, *CULTURES))
    return in_hospital.end - last > OVERDUE and any(
        last - _FAILS_WITHIN <= at <= in_hospital.end for at in taken
    )


def stay_of(db: Connection, visit: Watched) -> Stay:
    """Rebuilds a watched stay from the store, from its first scored hour to its last."""
    row = assessments.c
    own = select(
        row.patient,
        row.at,
        row.revision,
        row.age,
        row.sex,
        row.icu_kind,
        row.hours_before_icu,
        row.unit,
        row.area,
        row.history,
    ).where(row.patient.in_(visit.records), row.encounter_id == visit.encounter_id, _SCHEDULED)
    scored = db.execute(own.order_by(row.at)).all()
    admitted, last = scored[0].at - HOUR, scored[-1]

    latest: dict[tuple[str, str], Reading | None] = {}
    for key in dict.fromkeys(each.patient for each in scored):
        for name, new in _versions(db, key, [each for each in scored if each.patient == key]):
            old = latest.get(name)
            # A result that only went from preliminary to final keeps the time when it was first
            # known.
            if not (old and new and (old.value, old.time) == (new.value, new.time)):
                latest[name] = new
    chart = Chart.of(filter(None, latest.values()))
    contexts = groupby(scored, lambda r: UnitContext(r.icu_kind, r.hours_before_icu, Area(r.area)))
    units = [(next(own).at, context) for context, own in contexts]
    histories = [
        (next(own).at, MedicalHistory.model_validate(history or {}))
        for history, own in groupby(scored, attrgetter("history"))
    ]
    patient = patient_of(db, visit)
    return Stay(
        visit.encounter_id,
        admitted,
        (last.at - admitted) // HOUR,
        last.age,
        last.sex,
        chart,
        units=units,
        histories=histories,
        arrivals=[
            (unit, next(own).at) for unit, own in groupby(scored, attrgetter("unit")) if unit
        ],
        patient=patient.id,
        race=patient.profile.race if patient.profile else None,
        ethnicity=patient.profile.ethnicity if patient.profile else None,
    )


def _versions(
    db: Connection, patient: int, scored: Sequence[Any]
) -> Iterator[tuple[tuple[str, str], Reading | None]]:
    """Yields each version as a Reading, oldest first, with its Observation and variable.

    A retraction is yielded as None. A value counts as known no earlier than the first of the
    `scored` assessments that used it.
    """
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
