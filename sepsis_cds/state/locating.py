"""Asking the EHR who and where a patient is now, and turning its answers into events."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from fhir_adapter.patients import Encounter
from sepsis_cds.state import corrections
from sepsis_cds.state.events import Event, Identified, Located
from sepsis_cds.state.reads import is_corrected
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import PatientState


@dataclass(frozen=True)
class Locator:
    runner: Runner
    ehr: Ehr

    def follow(
        self, patient: PatientState, former: set[str], timeout: float | None = None
    ) -> list[Event]:
        """Checks that a patient is still admitted, and returns the events that say where they are.

        The check takes one request while they stay, and none if the census gives their Encounter.
        If no admission is found, it goes on to `locate`.
        """
        began = self.runner.clock()
        if patient.listing.has_encounter and not patient.whereabouts.is_unconfirmed(began):
            return []
        with unless_gone():
            if found := ask_admission(self.ehr, patient.id, former, timeout):
                return [Located(found, began)]
        return self.locate(patient, former, timeout)

    def locate(
        self, patient: PatientState, former: set[str], timeout: float | None = None
    ) -> list[Event]:
        """Reads the patient's record and admission from the EHR, and returns them as events.

        Reading the record also reveals a merge, a death or a corrected birth date.
        """
        began = self.runner.clock()
        try:
            profile = self.ehr.patient(patient.id, timeout)
        except EhrError as error:
            # While the census lists the patient, a missing Patient is a fault to show, not a
            # discharge.
            if error.kind != "not_found" or patient.listing.has_encounter:
                raise
            return [Located(None, began)]
        if patient.merged_into or profile.id != patient.id:
            # FHIR may not yet show a merge, or its undoing, that the feed has just told of.
            is_settled = not is_corrected(patient, began)
            lives = is_settled and corrections.follow_fhir(self.runner, patient, profile).key
            if lives != patient.key:
                return [Located(None, began)] if is_settled or patient.merged_into else []
        former = former.union(profile.replaces)
        found = None if profile.deceased else ask_admission(self.ehr, patient.id, former, timeout)
        return [Identified(profile), Located(found, began)]


def ask_admission(
    ehr: Ehr, patient_id: str, former_ids: Iterable[str], timeout: float | None = None
) -> Encounter | None:
    """Returns the patient's current admission, looking under their former ids if need be.

    Some servers merge records by a link alone, and leave the Encounter under the old id.
    """
    found = ehr.admission(patient_id, timeout)
    for former_id in sorted(former_ids):
        with unless_gone():
            found = found or ehr.admission(former_id, timeout)
    return found


@contextmanager
def unless_gone() -> Iterator[None]:
    """Ignores an EHR error that a retry would not cure, and lets a transient one through.

    Some servers refuse every search for a merged record, which then has nothing to add.
    """
    try:
        yield
    except EhrError as error:
        if error.transient:
            raise
