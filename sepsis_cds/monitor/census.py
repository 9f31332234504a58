"""Reading the EHR's list of admitted patients."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from fhir_adapter.ehr import Ehr
from fhir_adapter.errors import EhrError
from fhir_adapter.patients import Encounter
from sepsis_cds.ingest.admissions import Admissions
from sepsis_cds.store import Database, PatientState, leases, patients
from sepsis_cds.store.leases import CENSUS
from sepsis_engine import Clock

_OMITS = "omits_admitted"
_TELLING_SHARE = 0.05
"""Of the patients watched. If the census omits so many, it will omit newcomers too."""

_log = structlog.get_logger()


@dataclass(frozen=True)
class CensusJob:
    interval: timedelta
    database: Database
    clock: Clock
    ehr: Ehr
    admissions: Admissions

    def run(self) -> None:
        """Nobody leaves by being absent from it: their own poll must confirm the discharge."""
        now = self.clock()
        with self.database.writing_one() as db:
            if not leases.claim(db, CENSUS, now, now + self.interval):
                return
        self.admissions.close_scores(self._tracked())
        try:
            census = self.ehr.census()
        except EhrError as error:
            _log.warning("census_failed", kind=error.kind, remedy=error.remedy)
            with self.database.writing() as db:
                leases.finish(db, CENSUS, now, error.kind)
            return

        tracked = {patient.id: patient for patient in self._tracked()}
        for patient_id in dict.fromkeys([*census, *tracked]):
            encounter, patient = census.get(patient_id), tracked.get(patient_id)
            if patient is None or _disagrees(patient, encounter, now):
                self._enter(patient_id, encounter, now)
        everyone = self._tracked()
        changes = {p.key: change for p in everyone if (change := _listing(p, p.id in census, now))}
        omitted = sum(p.is_omitted for p in everyone if p.key not in changes)
        blind = omitted and omitted >= _TELLING_SHARE * len(everyone)
        if blind:
            _log.error("census_failed", kind=_OMITS, remedy=EhrError(_OMITS).remedy)
        with self.database.writing() as db:
            still_here = (key for key, p in patients.lock_all(db, changes).items() if p.poll_due)
            patients.change_all(db, {key: changes[key] for key in still_here})
            leases.finish(db, CENSUS, now, _OMITS if blind else None)

    def _tracked(self) -> list[PatientState]:
        with self.database.reading() as db:
            return patients.tracked(db)

    def _enter(self, patient_id: str, encounter: Encounter | None, now: datetime) -> None:
        with self.database.writing() as db:
            patient = patients.lock(db, patients.ensure(db, patient_id))
            # A merged or deceased patient is read again before the census is believed.
            if patient.merged_into or (patient.profile and patient.profile.deceased):
                encounter = None
            patients.change(
                db, patient.key, census_has_encounter=encounter is not None, poll_due=now
            )
            if encounter:
                self.admissions.set_admission(db, patient, encounter)


def _listing(patient: PatientState, listed: bool, now: datetime) -> dict[str, object]:
    """What changes in the record of whether the census names them."""
    unit, was_on = patient.unit or "", patient.listed_on
    if listed:
        same = was_on == unit and not patient.unlisted_since
        return {} if same else {"listed_on": unit, "unlisted_since": None}
    if was_on and was_on != unit:
        # They have moved to a unit that the site's lists do not cover.
        return {"listed_on": None, "unlisted_since": None}
    return (
        {} if was_on is None or patient.unlisted_since else {"unlisted_since": now, "poll_due": now}
    )


def _disagrees(patient: PatientState, encounter: Encounter | None, now: datetime) -> bool:
    if encounter is None:
        return patient.census_has_encounter
    same = patient.placed(encounter, now) == patient.encounter
    return not (same and patient.census_has_encounter)
