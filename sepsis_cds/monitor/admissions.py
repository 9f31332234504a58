"""Who is being monitored: the census, arrivals, transfers, discharges and merges."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

import structlog
from sqlalchemy import Connection

from engine.clock import HOUR, start_of_hour
from fhir_adapter.client import EhrError
from fhir_adapter.patients import Encounter, Patient
from sepsis_cds.audit import seals
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.monitor import messages
from sepsis_cds.service import Service
from sepsis_cds.store import duties, patients, snoozes
from sepsis_cds.store.patients import PatientState

CENSUS = "census"

_log = structlog.get_logger()


def take_census(service: Service) -> None:
    """Nobody leaves by being absent from it: their own poll must confirm the discharge."""
    now = service.clock()
    with service.database.writing_one() as db:
        if not duties.claim(db, CENSUS, now, now + service.settings.polling.interval):
            return
    try:
        census = service.ehr.census()
    except EhrError as error:
        _log.warning("census_failed", kind=error.kind, remedy=error.remedy)
        with service.database.writing() as db:
            duties.finish(db, CENSUS, now, error.kind)
        return

    with service.database.reading() as db:
        tracked = {patient.id: patient for patient in patients.tracked(db)}
    for patient_id in dict.fromkeys([*census, *tracked]):
        encounter, patient = census.get(patient_id), tracked.get(patient_id)
        if patient is None or _disagrees(patient, encounter):
            _enter(service, patient_id, encounter, now)
    with service.database.writing() as db:
        duties.finish(db, CENSUS, now)


def _disagrees(patient: PatientState, encounter: Encounter | None) -> bool:
    if encounter is None:
        return patient.census_has_encounter
    return not patient.census_has_encounter or encounter != patient.encounter


def _enter(service: Service, patient_id: str, encounter: Encounter | None, now: datetime) -> None:
    with service.database.writing() as db:
        patient = patients.lock(db, patients.ensure(db, patient_id))
        # A merged or deceased patient is read again before the census is believed.
        if patient.merged_into or (patient.profile and patient.profile.deceased):
            encounter = None
        patients.change(db, patient.key, census_has_encounter=encounter is not None, poll_due=now)
        if encounter:
            set_admission(service, db, patient, encounter)


def set_profile(service: Service, db: Connection, patient: PatientState, profile: Patient) -> None:
    patients.change(db, patient.key, profile=profile, mrn=profile.mrn, merged_into=None)
    service.chain.append(db, service.clock(), seals.of_identity(patient, profile))


def set_admission(
    service: Service, db: Connection, patient: PatientState, encounter: Encounter | None
) -> None:
    """The patient must be locked."""
    now = service.clock()
    if encounter is None:
        patients.change(
            db,
            patient.key,
            encounter=None,
            census_has_encounter=False,
            poll_due=None,
            poll_error=None,
            score_due=None,
            sweep_due=None,
            refused=None,
            episodes=None,
            last_warning=None,
        )
    elif patient.encounter is None:
        history = now - service.settings.polling.history_hours * HOUR
        since = max(filter(None, (history, encounter.start, patient.scored_through)))
        patients.change(
            db,
            patient.key,
            encounter=encounter,
            scored_through=start_of_hour(since),
            poll_due=patient.poll_due or now,
            score_due=now,
        )
    else:
        patients.change(db, patient.key, encounter=encounter)

    if event := _movement(patient.encounter, encounter):
        if encounter is None:
            # Even comfort care is a decision about one stay.
            snoozes.end_all(db, patient.key, "", now)
        closing = messages.queue_closing(service, db, patient, encounter)
        where = encounter or patient.encounter
        body = {
            "event": event,
            "patient_id": patient.id,
            "encounter": where and where.id,
            "unit": where and where.unit,
        }
        service.chain.append(db, now, [Entry(Event.MONITORING, body, patient.key), *closing])


def _movement(before: Encounter | None, after: Encounter | None) -> str | None:
    if before is None or after is None:
        return "admitted" if after else "left" if before else None
    return "transferred" if (before.id, before.unit) != (after.id, after.unit) else None


def ask_admission(
    service: Service, patient_id: str, former_ids: Iterable[str], timeout: float | None = None
) -> Encounter | None:
    """Some servers merge records by a link alone, and leave the Encounter under the old id."""
    found = service.ehr.admission(patient_id, timeout)
    for former_id in sorted(former_ids):
        with unless_gone():
            found = found or service.ehr.admission(former_id, timeout)
    return found


@contextmanager
def unless_gone() -> Iterator[None]:
    """Other servers refuse every search for a merged record, which then has nothing to add."""
    try:
        yield
    except EhrError as error:
        if error.transient:
            raise


def merge(service: Service, old: int, survivor: Patient) -> int:
    """Returns the survivor's key. No reading is copied: its whole window is read afresh."""
    now = service.clock()
    with service.database.writing() as db:
        key = patients.ensure(db, survivor.id)
        locked = patients.lock_all(db, (old, key))
        gone, kept = locked[old], locked[key]
        patients.change(db, key, poll_due=kept.poll_due or now)
        entries = []
        if gone.merged_into != key:
            episodes = gone.episodes | kept.episodes
            patients.change(db, key, poll_due=now, sweep_due=None, polled=None, episodes=episodes)
            patients.change(db, old, merged_into=key)
            body = {"event": "merged", "from": gone.id, "into": survivor.id}
            entries = [Entry(Event.MONITORING, body, each) for each in (old, key)]
        set_profile(service, db, kept, survivor)
        set_admission(service, db, gone, None)
        service.chain.append(db, now, entries)
    return key
