"""One patient's poll. There is no cursor to trust: EHRs date results in the past."""

import random
from collections.abc import Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import filterfalse

import structlog

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError, Found
from fhir_adapter.ehr import Ehr
from fhir_adapter.related import is_contained
from fhir_adapter.results import Refusal, Result
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.admissions import Admissions, ask_admission, unless_gone
from sepsis_cds.ingest.observations import ObservationStore
from sepsis_cds.store import Database, PatientState, patients, readings
from sepsis_engine import HOUR, Clock
from sepsis_engine.finding import Gap

_VANISHED = Refusal("vanished", "the EHR no longer has it")

_log = structlog.get_logger()


@dataclass(frozen=True)
class Poller:
    settings: Settings
    database: Database
    clock: Clock
    ehr: Ehr
    admissions: Admissions
    observations: ObservationStore

    def poll_next(self) -> bool:
        """False when nobody is due."""
        now = self.clock()
        with self.database.writing_one() as db:
            patient = patients.claim_poll(db, now, now + self.settings.polling.interval)
        if patient:
            self.poll(patient)
        return patient is not None

    def poll(self, patient: PatientState) -> None:
        began = self.clock()
        try:
            self._read(patient, began)
        except EhrError as error:
            _log.warning("poll_failed", kind=error.kind, remedy=error.remedy)
            self._note_failure(patient.key, began, error.kind)
        except Exception:
            _log.exception("poll_failed", kind="internal")
            self._note_failure(patient.key, began, "internal")

    def _note_failure(self, key: int, began: datetime, error: str) -> None:
        with self.database.writing() as db:
            self.observations.note_read(db, patients.lock(db, key), began, error)

    def _read(self, patient: PatientState, began: datetime) -> None:
        with self.database.reading() as db:
            former = patients.former_ids(db, patient)
        sweep = patient.sweep_due is None or patient.sweep_due <= began
        # A failure may be how a merge first shows.
        if sweep or patient.poll_error or self._has_moved(patient, former):
            patient = self._locate(patient, former)
            former.update(patient.profile.replaces if patient.profile else ())
        if patient.encounter is None or self.settings.mode_of(patient.unit) is Mode.OFF:
            return

        since = self.observations.window_start(patient, began)
        if patient.polled and not sweep:
            since = max(since, patient.polled - self.settings.polling.overlap_hours * HOUR)
        found = self._search(patient, former, since)
        batch = self.observations.read_unseen(patient, found.resources, since)
        if sweep and found.complete:
            results = batch.results + self._missing(patient, batch.seen, since)
            batch = replace(batch, results=results, whole_window=True)
        care = self.ehr.care(patient.id)

        with self.database.writing() as db:
            patient = patients.lock(db, patient.key)
            entries = self.observations.store_observations(db, patient, batch)
            swept = {"sweep_due": self._next_sweep(patient, began)} if batch.whole_window else {}
            error = None if found.complete else Gap.INCOMPLETE
            self.observations.note_read(db, patient, began, error, entries, care=care, **swept)

    def _has_moved(self, patient: PatientState, former: set[str]) -> bool:
        if patient.census_has_encounter:
            return False
        try:
            known = patient.encounter
            found = known and ask_admission(self.ehr, patient.id, former)
            return not found or found.placed_as(known) != known
        except EhrError as error:
            if error.transient:
                raise
            return True

    def _locate(self, patient: PatientState, former: set[str]) -> PatientState:
        """Asks who the patient is now, and whether they are still admitted."""
        try:
            profile = self.ehr.patient(patient.id)
        except EhrError as error:
            # While the census lists them, a missing Patient is a fault to show, not a discharge.
            if error.kind != "not_found" or patient.census_has_encounter:
                raise
            profile = None
        if profile and profile.id != patient.id:
            self.admissions.merge(patient.key, profile)
            profile = None
        encounter = None
        if profile and not profile.deceased:
            encounter = ask_admission(self.ehr, patient.id, former.union(profile.replaces))
        with self.database.writing() as db:
            patient = patients.lock(db, patient.key)
            if profile:
                self.admissions.set_profile(db, patient, profile)
            self.admissions.set_admission(db, patient, encounter)
            return patients.get(db, patient.key)

    def _search(self, patient: PatientState, former: set[str], since: datetime) -> Found:
        parts = [self.ehr.observations(patient.id, since)]
        for former_id in sorted(former):
            with unless_gone():
                parts.append(self.ehr.observations(former_id, since))
        for notice in parts[0].notices:
            _log_once(notice)
        return Found([r for part in parts for r in part.resources], all(p.complete for p in parts))

    def _missing(self, patient: PatientState, seen: Set[str], since: datetime) -> list[Result]:
        """What a whole sweep left out is asked for by id: it may be gone, or only have moved."""
        with self.database.reading() as db:
            held = readings.values(db, patient.key, patient.revision, since)
        missing = {reading.source for reading in held} - seen
        results = []
        for observation in sorted(filterfalse(is_contained, missing)):
            try:
                resource = self.ehr.observation(observation)
            except EhrError as error:
                # It is kept until the next sweep. What this one found must not be lost over it.
                _log.warning("absence_unconfirmed", kind=error.kind, remedy=error.remedy)
                continue
            gone = Result(observation, patient.id, None, None, None, (), (_VANISHED,))
            results.append(self.observations.reader.read(resource) if resource else gone)
        return results

    def _next_sweep(self, patient: PatientState, now: datetime) -> datetime:
        every = timedelta(minutes=self.settings.polling.sweep_minutes)
        # Patients who were all met at start-up must not all be swept in the same minute ever after.
        return now + every * (1 if patient.sweep_due else random.Random(patient.key).random())


@lru_cache(maxsize=256)
def _log_once(notice: str) -> None:
    """Epic repeats its notices in every search."""
    _log.warning("ehr_notice", notice=notice)
