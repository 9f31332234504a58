"""When a patient is assessed: on the hour, and at once when something has changed."""

from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.config import Mode
from cds_hooks.finding import Finding
from engine.clock import HOUR, start_of_hour
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.monitor import findings, messages, mortality
from sepsis_cds.service import Service
from sepsis_cds.store import assessments, patients
from sepsis_cds.store.assessments import ON_TIME, OVERDUE, Inputs, Kind, Stored, Verdict
from sepsis_cds.store.patients import PatientState

_HOURS_PER_TRANSACTION = 24


@dataclass(frozen=True)
class _Made:
    kind: Kind
    inputs: Inputs
    finding: Finding
    verdict: Verdict
    fingerprint: str


def score_hours(service: Service, patient: PatientState) -> PatientState:
    """Every whole hour that is still unscored, exactly once."""
    while hours := _unscored(patient, now := service.clock()):
        off = service.settings.mode_of(patient.unit) is Mode.OFF
        with service.database.reading() as db:
            made = [
                _make(service, db, _kind_of(hour, now), _inputs(service, patient, hour))
                for hour in ([] if off else hours)
            ]
        with service.database.writing() as db:
            scored_through, patient = patient.scored_through, patients.lock(db, patient.key)
            if patient.encounter and patient.scored_through == scored_through:
                latest = patient.latest_assessment
                before = assessments.get(db, latest) if latest else None
                done = {"scored_through": hours[-1], "score_due": hours[-1] + HOUR}
                patient, _ = _record(service, db, patient, before, made, **done)
        mortality.assess_if_due(service, patient)
    return patient


def _kind_of(hour: datetime, now: datetime) -> Kind:
    return Kind.HOURLY if now - hour <= ON_TIME else Kind.BACKFILL


def _unscored(patient: PatientState, now: datetime) -> list[datetime]:
    if patient.encounter is None or patient.scored_through is None:
        return []
    hours: list[datetime] = []
    hour = patient.scored_through + HOUR
    while hour <= start_of_hour(now) and len(hours) < _HOURS_PER_TRANSACTION:
        # After downtime, missed hours wait for a poll to bring the readings that belong to them.
        if patient.poll_tried is None or (now - hour > ON_TIME and patient.poll_tried < hour):
            break
        hours.append(hour)
        hour += HOUR
    return hours


def standing(service: Service, patient: PatientState) -> tuple[Stored, Finding | None]:
    """The assessment that stands now, with its finding if it had to be made anew."""
    with service.database.reading() as db:
        latest, stands = _latest(db, patient, _inputs(service, patient, service.clock()))
    return (latest, None) if latest and stands else assess_now(service, patient.key)


def assess_now(service: Service, key: int) -> tuple[Stored, Finding | None]:
    """Under the patient's lock, so that what was known before a poll cannot overtake it."""
    with service.database.writing() as db:
        patient = patients.lock(db, key)
        inputs = _inputs(service, patient, service.clock())
        latest, stands = _latest(db, patient, inputs)
        if latest and stands:
            return latest, None
        made = _make(service, db, Kind.UPDATE, inputs)
        _, (stored,) = _record(service, db, patient, latest, [made])
    return stored, made.finding


def _latest(db: Connection, patient: PatientState, now: Inputs) -> tuple[Stored | None, bool]:
    """The latest assessment, and whether it still stands."""
    if patient.latest_assessment is None:
        return None, False
    # A reading can be stored before its own time comes, or just after the hour struck.
    latest, news = assessments.with_news(db, patient.latest_assessment, now.at)
    return latest, (
        not news
        and latest.kind is not Kind.BACKFILL
        and replace(latest.inputs, at=now.at) == now
        and -ON_TIME < now.at - latest.inputs.at <= OVERDUE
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


def _make(service: Service, db: Connection, kind: Kind, inputs: Inputs) -> _Made:
    values = findings.known(db, inputs, service.model)
    finding = findings.evaluate(inputs, values, service.model, service.red_flags)
    verdict = findings.verdict(finding, service.site.catalogue.orderable)
    return _Made(kind, inputs, finding, verdict, findings.fingerprint(values))


def _record(
    service: Service,
    db: Connection,
    patient: PatientState,
    latest: Stored | None,
    batch: list[_Made],
    **changes: object,
) -> tuple[PatientState, list[Stored]]:
    """The assessments, what they set off, and their audit records, in one transaction."""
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
        if latest is None or not stored.inputs.at < latest.inputs.at < now + ON_TIME:
            latest = stored
            changes["latest_assessment"] = stored.id
            if not made.inputs.gap:
                changes["last_warning"] = made.finding.warning
    if changes:
        patient = patients.changed(db, patient.key, **changes)
    service.chain.append(db, now, entries)
    return patient, recorded
