"""Bringing the store up to date for a call: from prefetch first, then from the EHR."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cds_hooks.config import Mode
from cds_hooks.finding import Gap
from cds_hooks.prefetch import Prefetch, read_prefetch
from cds_hooks.requests import Call
from fhir_adapter.client import EhrError
from fhir_adapter.patients import Encounter, Patient, admitted
from sepsis_cds.monitor import admissions, findings
from sepsis_cds.monitor.intake import read_unseen, take_in, window_start
from sepsis_cds.monitor.polling import note_read
from sepsis_cds.service import Service
from sepsis_cds.store import patients
from sepsis_cds.store.patients import PatientState

_TimeLeft = Callable[[], float]


class NoDataError(Exception):
    """The call brought too little, and the EHR could not supply the rest."""


def gather(service: Service, call: Call) -> tuple[PatientState, bool]:
    """The patient, and whether there is anything to assess."""
    deadline = time.monotonic() + service.settings.polling.hook_deadline_seconds

    def time_left() -> float:
        return max(deadline - time.monotonic(), 0.001)

    prefetch = read_prefetch(call, service.settings.ehr)
    with service.database.reading() as db:
        patient = patients.find(db, call.patient_id)
        patient = patient and patients.survivor(db, patient)
    if patient and not _from_our_ehr(service, call) and _contradicts(prefetch.patient, patient):
        raise NoDataError("this patient id means someone else on the configured FHIR server")
    placed = True
    if patient is None or patient.profile is None or patient.encounter is None:
        patient, placed = _meet(service, call, prefetch, patient, time_left)
    elif _from_our_ehr(service, call):
        patient = _follow_transfer(service, patient, _admission_in(prefetch, service))

    settings = service.settings
    if patient.encounter is None and patient.poll_due is None:
        if placed:
            return patient, False
        # With no word of where the patient is, prefetched results are still worth assessing.
        if any(unit.mode not in (None, settings.mode) for unit in settings.units.values()):
            raise NoDataError("the mode depends on the unit, and the Encounter could not be had")
    if settings.mode_of(patient.unit) is Mode.OFF:
        return patient, False
    return _update(service, call, prefetch, patient, time_left), True


def _from_our_ehr(service: Service, call: Call) -> bool:
    """We only ever call the configured server, and only about calls that do not name another."""
    named = (call.fhir_server or service.settings.ehr.base_url).rstrip("/")
    return named.casefold() == service.settings.ehr.base_url.casefold()


def _contradicts(profile: Patient | None, patient: PatientState) -> bool:
    return bool(profile and patient.profile and profile.birth_date != patient.profile.birth_date)


def _admission_in(prefetch: Prefetch, service: Service) -> Encounter | None:
    return admitted(prefetch.encounters, service.settings.ehr.encounter_classes, service.clock())


def _follow_transfer(
    service: Service, patient: PatientState, sent: Encounter | None
) -> PatientState:
    """The chart is often opened on the new unit before the next poll, and the mode may differ."""
    held = patient.encounter
    if not (held and sent and sent.unit) or sent.unit == held.unit:
        return patient
    if sent.start and held.start and sent.start < held.start:
        return patient
    with service.database.writing() as db:
        admissions.set_admission(service, db, patients.lock(db, patient.key), sent)
        return patients.get(db, patient.key)


def _meet(
    service: Service,
    call: Call,
    prefetch: Prefetch,
    known: PatientState | None,
    time_left: _TimeLeft,
) -> tuple[PatientState, bool]:
    """Who this is, and whether anything says where they are. If admitted, monitoring starts."""
    profile = prefetch.patient or (known.profile if known else None)
    encounter, placed = _admission_in(prefetch, service), bool(prefetch.encounters)
    if _from_our_ehr(service, call) and (not encounter or not profile or profile.replaced_by):
        with suppress(EhrError):
            profile = service.ehr.patient(call.patient_id, timeout=time_left())
            former = {call.patient_id, *profile.replaces} - {profile.id}
            encounter = encounter or admissions.ask_admission(
                service, profile.id, former, time_left()
            )
            placed = True

    if profile is None or not (placed or prefetch.observations):
        if known and known.poll_due:
            return known, False
        raise NoDataError("the patient's record is not in prefetch, and could not be fetched")
    with service.database.writing() as db:
        key = patients.ensure(db, call.patient_id)
    if profile.id != call.patient_id and encounter:
        key = admissions.merge(service, key, profile)
    with service.database.writing() as db:
        patient = patients.lock(db, patients.survivor(db, patients.get(db, key)).key)
        if patient.id == profile.id:
            admissions.set_profile(service, db, patient, profile)
        if encounter and patient.encounter is None and not profile.deceased:
            admissions.set_admission(service, db, patient, encounter)
        return patients.get(db, patient.key), placed


def _update(
    service: Service, call: Call, prefetch: Prefetch, patient: PatientState, time_left: _TimeLeft
) -> PatientState:
    now, polling = service.clock(), service.settings.polling
    found = prefetch.observations
    behind = patient.encounter is None or findings.gap_at(patient, now, polling) is not None
    # A client that cannot reach its own database may send null, as if there were no results.
    complete = prefetch.complete and not (prefetch.blank and patient.revision)
    # If a poll has only just failed, asking again would only keep the clinician waiting.
    just_failed = (
        patient.poll_due
        and patient.poll_error
        and now - (patient.poll_tried or now) < polling.interval
    )
    if behind and not complete and not just_failed and _from_our_ehr(service, call):
        try:
            since = window_start(service, patient, now)
            fetched = service.ehr.observations(patient.id, since, timeout=time_left())
            found, complete = found + fetched.resources, fetched.complete
        except EhrError:
            if not found and patient.poll_tried is None:
                raise NoDataError("the Observations are not in prefetch, nor to be had") from None
    if not found and not (behind and complete):
        return patient

    batch = read_unseen(service, patient, found, window_start(service, patient, now))
    if not (batch.results or behind):
        return patient
    with service.database.writing() as db:
        patient = patients.lock(db, patient.key)
        sealing = take_in(service, db, patient, replace(batch, second_hand=True))
        if behind and not (just_failed and not complete):
            error = None if complete else Gap.INCOMPLETE
            return note_read(service, db, patient, now, error, sealing)
        patient = patients.get(db, patient.key)
        service.chain.append(db, service.clock(), sealing)
        return patient
