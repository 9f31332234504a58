"""Asking the EHR who a patient is now, and where."""

from dataclasses import dataclass

from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from sepsis_cds.ingest.admissions import Admissions, ask_admission
from sepsis_cds.store import Database, PatientState, patients
from sepsis_engine import Clock


@dataclass(frozen=True)
class Locator:
    database: Database
    clock: Clock
    ehr: Ehr
    admissions: Admissions

    def follow(
        self, patient: PatientState, former: set[str], timeout: float | None = None
    ) -> PatientState:
        """One request while they stay where they are, and none if the census would have said."""
        if patient.census_has_encounter and not patient.is_ahead_of_fhir:
            return patient
        try:
            found = ask_admission(self.ehr, patient.id, former, timeout)
            if patient.encounter and patient.placed(found, self.clock()) == patient.encounter:
                return patient
        except EhrError as error:
            if error.transient:
                raise
        return self.locate(patient, former, timeout)

    def locate(
        self, patient: PatientState, former: set[str], timeout: float | None = None
    ) -> PatientState:
        """Also notices a merge, a death or a corrected birth date."""
        said = patient.whereabouts
        # FHIR may not show a merge that the ADT feed has just told of.
        is_retired = patient.merged_into and said and not said.present and said.stands(self.clock())
        try:
            profile = None if is_retired else self.ehr.patient(patient.id, timeout)
        except EhrError as error:
            # While the census lists them, a missing Patient is a fault to show, not a discharge.
            if error.kind != "not_found" or patient.census_has_encounter:
                raise
            profile = None
        if profile and profile.id != patient.id:
            self.admissions.merge(patient.key, profile)
            profile = None
        encounter, held = None, patient.encounter
        if profile and not profile.deceased:
            encounter = ask_admission(self.ehr, patient.id, former.union(profile.replaces), timeout)
            # A stay cannot have ended before it began: our clock has been set back.
            if encounter is None and held and held.start and held.start > self.clock():
                encounter = held
        if (
            encounter
            and (profile, patient.placed(encounter, self.clock())) == (patient.profile, held)
            and not patient.merged_into
        ):
            return patient
        with self.database.writing() as db:
            patient = patients.lock(db, patient.key)
            if profile:
                self.admissions.set_profile(db, patient, profile)
            if profile is None and patient.merged_into:
                self.admissions.move(db, patient, None)
            else:
                self.admissions.set_admission(db, patient, encounter)
            return patients.get(db, patient.key)
