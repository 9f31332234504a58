"""The risk of death in hospital: once for each admission, after 48 hours in intensive care.

Its audit record is all that is kept of it, and nothing that alerts reads that record.
"""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime

from sqlalchemy import Connection

from engine.assessment import Tier
from engine.chart import Chart
from engine.clock import HOUR
from engine.grid import WINDOW_HOURS
from engine.mortality.model import MortalityModel, Prognosis
from engine.readings import Reading
from engine.stays import Case, Sex
from sepsis_cds.audit import trail
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.audit.trail import Sealed, column
from sepsis_cds.monitor import findings
from sepsis_cds.service import Service
from sepsis_cds.settings import Settings
from sepsis_cds.store import patients
from sepsis_cds.store.patients import PatientState

_WINDOW = WINDOW_HOURS * HOUR
_LATEST = 12 * HOUR
"""After a longer outage, the first hours of the window may never have been read."""


def assess_if_due(service: Service, patient: PatientState) -> None:
    model, now = service.mortality, service.clock()
    if model is None or not service.settings.has_mortality(patient.unit):
        return
    with service.database.reading() as db:
        at = _due(db, service.settings, patient)
        # It is made only once, so it waits for a whole read of the chart after its moment.
        ready = at and patient.polled and at <= patient.polled and now <= at + _LATEST
        if at is None or not ready or recorded(db, patient):
            return
        values = findings.known_at(db, patient.key, patient.revision, at, WINDOW_HOURS)
    age, sex = patient.age(at), patient.profile.sex if patient.profile else None
    known = {reading.variable for reading in Chart.of(values).readings()}
    body = {
        "encounter_id": patient.encounter_id,
        "unit": patient.unit,
        "since": at - _WINDOW,
        "at": at,
        "revision": patient.revision,
        "age": age,
        "sex": sex,
        "model": model.manifest.content_hash,
        "config": service.active.config.hash,
        "readings": findings.fingerprint(values),
        "unmeasured": [name for name in model.scales.names if name not in known],
        **asdict(evaluate(model, values, at, age, sex)),
    }
    with service.database.writing() as db:
        locked = patients.lock(db, patient.key)
        if locked.encounter_id == patient.encounter_id and not recorded(db, locked):
            service.chain.append(db, now, [Entry(Event.MORTALITY, body, patient.key)])


def evaluate(
    model: MortalityModel,
    values: Sequence[Reading],
    at: datetime,
    age: float | None,
    sex: Sex | None,
) -> Prognosis:
    """An ICU patient without vital signs is a fault in the feed, which must not read as low."""
    said = model.assess(Case(Chart.of(values), at, age, sex))
    return Prognosis(Tier.UNKNOWN, said.caution) if said.caution else said


def recorded(db: Connection, patient: PatientState) -> Sealed | None:
    """For the present admission, under this record or one that was merged into it."""
    theirs = column.patient.in_(trail.family(db, patient.key))
    last = trail.newest(db, theirs, column.kind == Event.MORTALITY)
    return last if last and last.facts["encounter_id"] == patient.encounter_id else None


def _due(db: Connection, settings: Settings, patient: PatientState) -> datetime | None:
    """48 hours after they came to these units. None if the service met them later than that."""
    moves = [
        record
        for record in trail.records(
            db, column.patient == patient.key, column.kind == Event.MONITORING
        )
        if record.facts.get("encounter") == patient.encounter_id
    ]
    start = patient.encounter.start if patient.encounter else None
    arrived = None
    for move in moves:
        if move.facts["event"] == "left" or not settings.has_mortality(move.facts["unit"]):
            arrived = None
        elif arrived is None:
            arrived = start if start and move is moves[0] else move.at
    return arrived + _WINDOW if arrived and moves[0].at <= arrived + _WINDOW else None
