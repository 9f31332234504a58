"""When a patient is assessed: on the hour, and at once when something has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from cds_hooks.config import Mode
from cds_hooks.finding import Finding
from engine.clock import HOUR, start_of_hour
from engine.readings import Reading
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.monitor import findings, messages, mortality
from sepsis_cds.service import Service
from sepsis_cds.store import assessments, patients, readings
from sepsis_cds.store.assessments import Inputs, Kind, Stored, Verdict
from sepsis_cds.store.patients import PatientState

# An hour scored later than this counts as filled in, and a score this overdue is made again.
_ON_TIME = timedelta(minutes=10)
_HOURS_PER_TRANSACTION = 24


@dataclass(frozen=True)
class _Made:
    kind: Kind
    inputs: Inputs
    finding: Finding
    verdict: Verdict
    fingerprint: str


def score_hours(service: Service, key: int) -> None:
    """Every whole hour that is still unscored, exactly once."""
    while True:
        now = service.clock()
        with service.database.reading() as db:
            patient = patients.get(db, key)
            hours = _unscored(patient, now)
            if not hours:
                return
            batch = [_inputs(service, patient, hour) for hour in hours]
            values = [findings.known(db, inputs, service.model) for inputs in batch]
        made = [
            _make(service, Kind.HOURLY if now - i.at <= _ON_TIME else Kind.BACKFILL, i, v)
            for i, v in zip(batch, values, strict=True)
            if service.settings.mode_of(patient.unit) is not Mode.OFF
        ]
        with service.database.writing() as db:
            locked = patients.lock(db, key)
            if locked.encounter and locked.scored_through == patient.scored_through:
                patients.change(db, key, scored_through=hours[-1], score_due=hours[-1] + HOUR)
                _record(service, db, locked, made)
        mortality.assess_if_due(service, locked)


def _unscored(patient: PatientState, now: datetime) -> list[datetime]:
    if patient.encounter is None or patient.scored_through is None:
        return []
    hours: list[datetime] = []
    hour = patient.scored_through + HOUR
    while hour <= start_of_hour(now) and len(hours) < _HOURS_PER_TRANSACTION:
        # After downtime, missed hours wait for a poll to bring the readings that belong to them.
        if patient.poll_tried is None or (now - hour > _ON_TIME and patient.poll_tried < hour):
            break
        hours.append(hour)
        hour += HOUR
    return hours


def reassess(service: Service, key: int) -> None:
    with service.database.reading() as db:
        patient = patients.get(db, key)
    if patient.encounter and service.settings.mode_of(patient.unit) is not Mode.OFF:
        _refresh(service, patient)


def current(service: Service, patient: PatientState) -> tuple[Stored, Finding]:
    """The assessment that stands now, in full. It is made anew only if something has changed."""
    stored, finding = _refresh(service, patient)
    return stored, finding or service.recall(stored.inputs)


def _refresh(
    service: Service, patient: PatientState, tries: int = 3
) -> tuple[Stored, Finding | None]:
    inputs = _inputs(service, patient, service.clock())
    with service.database.reading() as db:
        if patient.latest_assessment:
            latest = assessments.get(db, patient.latest_assessment)
            if _stands(db, latest, inputs):
                return latest, None
        values = findings.known(db, inputs, service.model)
    made = _make(service, Kind.UPDATE, inputs, values)
    with service.database.writing() as db:
        locked = patients.lock(db, patient.key)
        # A poll that committed meanwhile must not be overtaken by what was known before it.
        if tries == 1 or _inputs(service, locked, inputs.at) == inputs:
            return _record(service, db, locked, [made])[0], made.finding
    return _refresh(service, locked, tries - 1)


def _stands(db: Connection, latest: Stored, now: Inputs) -> bool:
    then = latest.inputs
    return (
        latest.kind is not Kind.BACKFILL
        and replace(then, at=now.at) == now
        and -_ON_TIME < now.at - then.at <= HOUR + _ON_TIME
        # A reading can be stored before its own time comes, or just after the hour struck.
        and not readings.became_known(db, now.patient, then.at, now.at)
    )


def _inputs(service: Service, patient: PatientState, at: datetime) -> Inputs:
    return Inputs(
        patient=patient.key,
        at=at,
        revision=patient.revision,
        model=service.active.model.key,
        config=service.active.config.key,
        age=patient.age(at),
        sex=patient.profile.sex if patient.profile else None,
        encounter_id=patient.encounter_id,
        unit=patient.unit,
        gap=findings.gap_at(patient, at, service.settings.polling),
    )


def _make(service: Service, kind: Kind, inputs: Inputs, values: Sequence[Reading]) -> _Made:
    finding = findings.evaluate(inputs, values, service.model, service.red_flags)
    verdict = findings.verdict(finding, service.site.catalogue.orderable)
    return _Made(kind, inputs, finding, verdict, findings.fingerprint(values))


def _record(
    service: Service, db: Connection, patient: PatientState, batch: list[_Made]
) -> list[Stored]:
    """The assessments, what they set off, and their audit records, in one transaction."""
    latest = assessments.get(db, patient.latest_assessment) if patient.latest_assessment else None
    now = service.clock()
    recorded, entries = [], []
    for made in batch:
        stored = assessments.add(db, made.kind, made.inputs, made.verdict)
        recorded.append(stored)
        body = {"id": stored.id, "kind": made.kind, **vars(made.inputs), **vars(made.verdict)}
        hashes = {"model": service.active.model.hash, "config": service.active.config.hash}
        sealed = body | hashes | {"readings": made.fingerprint}
        entries.append(Entry(Event.ASSESSMENT, sealed, patient.key))
        if made.kind is not Kind.BACKFILL:
            entries += messages.queue(service, db, patient, stored, made.finding, latest)
        # One dated well ahead of now was made before a clock was set back.
        if latest is None or not stored.inputs.at < latest.inputs.at < now + _ON_TIME:
            latest = stored
            whole = {} if made.inputs.gap else {"last_warning": made.finding.warning}
            patients.change(db, patient.key, latest_assessment=stored.id, **whole)
    service.chain.append(db, now, entries)
    return recorded
