"""One patient's poll. There is no cursor to trust: EHRs date results in the past."""

import random
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache

import structlog
from sqlalchemy import Connection

from cds_hooks.config import Mode
from cds_hooks.finding import Gap
from engine.clock import HOUR
from fhir_adapter.client import EhrError, Found
from fhir_adapter.results import Refusal, Result
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.monitor import admissions
from sepsis_cds.monitor.intake import Batch, read_batch, read_unseen, take_in, window_start
from sepsis_cds.service import Service
from sepsis_cds.store import patients, readings
from sepsis_cds.store.patients import PatientState

_VANISHED = Refusal("vanished", "the EHR no longer has it")

_log = structlog.get_logger()


def poll(service: Service, patient: PatientState) -> None:
    began = service.clock()
    try:
        _read(service, patient, began)
    except EhrError as error:
        _log.warning("poll_failed", kind=error.kind, remedy=error.remedy)
        _note_failure(service, patient.key, began, error.kind)
    except Exception:
        _log.exception("poll_failed", kind="internal")
        _note_failure(service, patient.key, began, "internal")


def note_read(
    service: Service,
    db: Connection,
    patient: PatientState,
    began: datetime,
    error: str | None,
    sealing: Sequence[Entry] = (),
    **learned: object,
) -> PatientState:
    """Comes last in a transaction that has the patient locked, and audits `sealing` with it."""
    service.metrics.polls.labels(error or "ok").inc()
    entries = list(sealing)
    if error != patient.poll_error:
        body = {"event": "poll_failed" if error else "poll_recovered", "error": error}
        entries.append(Entry(Event.MONITORING, body, patient.key))
    now = service.clock()
    # New values go ahead of those who are only due on the hour.
    score_due = now - HOUR if sealing else now
    patient = patients.changed(
        db,
        patient.key,
        poll_tried=began,
        polled=patient.polled if error else began,
        poll_error=error,
        score_due=score_due if patient.encounter else None,
        **learned,
    )
    service.chain.append(db, now, entries)
    return patient


def _note_failure(service: Service, key: int, began: datetime, error: str) -> None:
    with service.database.writing() as db:
        note_read(service, db, patients.lock(db, key), began, error)


def _read(service: Service, patient: PatientState, began: datetime) -> None:
    with service.database.reading() as db:
        former = patients.former_ids(db, patient)
    sweep = patient.sweep_due is None or patient.sweep_due <= began
    # A failure may be how a merge first shows.
    if sweep or patient.poll_error or _has_moved(service, patient, former):
        patient = _locate(service, patient, former)
        former.update(patient.profile.replaces if patient.profile else ())
    if patient.encounter is None or service.settings.mode_of(patient.unit) is Mode.OFF:
        return

    since = window_start(service, patient, began)
    if patient.polled and not sweep:
        since = max(since, patient.polled - service.settings.polling.overlap_hours * HOUR)
    found = _search(service, patient, former, since)
    if sweep and found.complete:
        batch = read_batch(service, found.resources, held={})
        results = batch.results + _missing(service, patient, batch.results, since)
        batch = Batch(results, batch.digests, whole_window=True)
    else:
        batch = read_unseen(service, patient, found.resources, since)
    care = service.ehr.care(patient.id)

    with service.database.writing() as db:
        patient = patients.lock(db, patient.key)
        sealing = take_in(service, db, patient, batch)
        swept = {"sweep_due": _next_sweep(service, patient, began)} if batch.whole_window else {}
        error = None if found.complete else Gap.INCOMPLETE
        note_read(service, db, patient, began, error, sealing, care=care, **swept)


def _has_moved(service: Service, patient: PatientState, former: set[str]) -> bool:
    if patient.census_has_encounter:
        return False
    try:
        known = patient.encounter
        return known is None or admissions.ask_admission(service, patient.id, former) != known
    except EhrError as error:
        if error.transient:
            raise
        return True


def _locate(service: Service, patient: PatientState, former: set[str]) -> PatientState:
    """Asks who the patient is now, and whether they are still admitted."""
    try:
        profile = service.ehr.patient(patient.id)
    except EhrError as error:
        # While the census lists them, a missing Patient is a fault to show, not a discharge.
        if error.kind != "not_found" or patient.census_has_encounter:
            raise
        profile = None
    if profile and profile.id != patient.id:
        admissions.merge(service, patient.key, profile)
        profile = None
    encounter = None
    if profile and not profile.deceased:
        encounter = admissions.ask_admission(service, patient.id, former.union(profile.replaces))
    with service.database.writing() as db:
        patient = patients.lock(db, patient.key)
        if profile:
            admissions.set_profile(service, db, patient, profile)
        admissions.set_admission(service, db, patient, encounter)
        return patients.get(db, patient.key)


def _search(service: Service, patient: PatientState, former: set[str], since: datetime) -> Found:
    parts = [service.ehr.observations(patient.id, since)]
    for former_id in sorted(former):
        with admissions.unless_gone():
            parts.append(service.ehr.observations(former_id, since))
    for notice in parts[0].notices:
        _tell_once(notice)
    return Found([r for part in parts for r in part.resources], all(p.complete for p in parts))


@lru_cache(maxsize=256)
def _tell_once(notice: str) -> None:
    """Epic repeats its notices in every search."""
    _log.warning("ehr_notice", notice=notice)


def _missing(
    service: Service, patient: PatientState, found: list[Result], since: datetime
) -> list[Result]:
    """What a whole sweep left out is asked for by id: it may be gone, or only have moved."""
    with service.database.reading() as db:
        held = readings.values(db, patient.key, patient.revision, since)
    missing = {reading.source for reading in held} - {result.id for result in found}
    results = []
    for observation in sorted(missing):
        try:
            resource = service.ehr.observation(observation)
        except EhrError as error:
            # It stands until the next sweep. What this one found must not be lost over it.
            _log.warning("absence_unconfirmed", kind=error.kind, remedy=error.remedy)
            continue
        gone = Result(observation, patient.id, None, None, None, (), (_VANISHED,))
        results.append(service.reader.read(resource) if resource else gone)
    return results


def _next_sweep(service: Service, patient: PatientState, now: datetime) -> datetime:
    every = timedelta(minutes=service.settings.polling.sweep_minutes)
    # Patients who were all met at start-up must not all be swept in the same minute ever after.
    return now + every * (1 if patient.sweep_due else random.Random(patient.key).random())
