"""What is already being done for a patient: context for cards, never an input to the model."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from fhir_adapter.client import EhrError, FhirClient, Found, Resource
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import child, codes, instant, objects, reference_id, text
from fhir_adapter.medications import DrugClass, DrugClasses
from fhir_adapter.pacing import Deadline


class LabOrder(BaseModel, frozen=True):
    id: str
    codes: tuple[str, ...]
    """Each as `system|code`."""
    display: str
    due: datetime | None
    """When the specimen is to be taken, else when it was ordered."""


class Medication(BaseModel, frozen=True):
    display: str
    started: datetime | None
    ends: datetime | None = None


class Care(BaseModel, frozen=True):
    """None means that the EHR would not say, which is not the same as nothing."""

    lab_orders: tuple[LabOrder, ...] | None = None
    antimicrobials: tuple[Medication, ...] | None = None
    vasopressors: tuple[Medication, ...] | None = None


_NOT_YET_ORDERS = ("proposal", "plan", "directive", "option")
# SNOMED's imaging, counselling, education and surgery. Sites name the laboratory in many ways.
_NOT_LABORATORY = {"363679005", "409063005", "409073007", "387713003"}
_TAKEN_AT_HOME = {"community", "discharge", "outpatient", "patientspecified"}


class _Prescription(NamedTuple):
    medication: Medication
    names: str
    codes: tuple[str, ...]
    route: str


@dataclass(frozen=True)
class CareReader:
    client: FhirClient
    config: EhrConfig
    drugs: DrugClasses

    def search(self, resource_type: str, patient_id: str, deadline: Deadline) -> Found:
        vendor = self.config.vendor
        if resource_type == "Condition":
            category = [("category", "problem-list-item")] if vendor == "epic" else []
            query = [("clinical-status", "active"), *category]
        elif (vendor, resource_type) == ("oracle", "ServiceRequest"):
            query = []  # It has no status parameter.
        else:
            query = [("status", "active")]
        return self.client.search_chart(resource_type, patient_id, query, deadline)

    def care(self, patient_id: str, deadline: Deadline) -> Care:
        requests = self._all("ServiceRequest", patient_id, deadline)
        lab_orders = None if requests is None else self._lab_orders(requests)
        requests = self._all("MedicationRequest", patient_id, deadline)
        if requests is None:
            return Care(lab_orders=lab_orders)
        given = [self._prescription(r, deadline) for r in requests if _given_in_hospital(r)]
        return Care(
            lab_orders=lab_orders,
            antimicrobials=_of_class(given, self.drugs.antimicrobials),
            vasopressors=_of_class(given, self.drugs.vasopressors),
        )

    def problems(self, patient_id: str, deadline: Deadline) -> tuple[str, ...] | None:
        conditions = self._all("Condition", patient_id, deadline)
        if conditions is None:
            return None
        names = (
            next(iter(_names(condition.get("code"))), None)
            for condition in conditions
            if not _bare_codes([condition.get("clinicalStatus")]) & {"inactive", "resolved"}
            and not _bare_codes([condition.get("verificationStatus")])
            & {"refuted", "entered-in-error"}
        )
        return tuple(dict.fromkeys(filter(None, names)))

    def _all(
        self, resource_type: str, patient_id: str, deadline: Deadline
    ) -> list[Resource] | None:
        try:
            return self.search(resource_type, patient_id, deadline).whole()
        except EhrError:
            return None

    def _lab_orders(self, requests: list[Resource]) -> tuple[LabOrder, ...]:
        return tuple(
            LabOrder(
                id=text(request.get("id")) or "",
                codes=codes(request.get("code")),
                display=next(iter(_names(request.get("code"))), ""),
                due=instant(_due(request), self.config.zone),
            )
            for request in requests
            if _in_force(request)
            and not _bare_codes(objects(request.get("category"))) & _NOT_LABORATORY
        )

    def _prescription(self, request: Resource, deadline: Deadline) -> _Prescription | None:
        """None if there is no telling what the medication is."""
        concept = request.get("medicationCodeableConcept") or self._referred(request, deadline)
        names = _names(concept)
        known = self.drugs.antimicrobials.codes + self.drugs.vasopressors.codes
        if not names and not (names := [code for code in codes(concept) if code in known]):
            return None
        dosages = objects(request.get("dosageInstruction"))
        route = " ".join(name for dosage in dosages for name in _names(dosage.get("route")))
        starts = (child(dosage, "timing", "repeat", "boundsPeriod", "start") for dosage in dosages)
        started = instant(next(filter(None, starts), request.get("authoredOn")), self.config.zone)
        last = [child(dosage, "timing", "repeat", "boundsPeriod", "end") for dosage in dosages]
        ends = [end for written in last if (end := instant(written, self.config.zone))]
        end = max(ends) if ends and len(ends) == len(last) else None
        medication = Medication(display=names[0], started=started, ends=end)
        return _Prescription(medication, " ".join(names), codes(concept), route)

    def _referred(self, request: Resource, deadline: Deadline) -> object:
        reference = request.get("medicationReference")
        for contained in objects(request.get("contained")):
            if f"#{contained.get('id')}" == child(reference, "reference"):
                return contained.get("code")
        if display := text(child(reference, "display")):
            return {"text": display}
        try:
            medication_id = reference_id(reference, "Medication") or ""
            return self.client.read("Medication", medication_id, deadline).get("code")
        except EhrError:
            return None


def _of_class(given: list[_Prescription | None], drugs: DrugClass) -> tuple[Medication, ...] | None:
    """Beside an order that could not be named, finding none proves nothing."""
    found = tuple(p.medication for p in given if p and drugs.includes(p.names, p.codes, p.route))
    return found if found or all(given) else None


def _in_force(request: Resource) -> bool:
    return (
        request.get("status") == "active"
        and request.get("intent") not in _NOT_YET_ORDERS
        and not request.get("doNotPerform")
        and not _as_needed(request)
    )


def _given_in_hospital(request: Resource) -> bool:
    dosages = objects(request.get("dosageInstruction"))
    return (
        _in_force(request)
        and not _bare_codes(objects(request.get("category"))) & _TAKEN_AT_HOME
        and not (dosages and all(map(_as_needed, dosages)))
    )


def _as_needed(element: Resource) -> bool:
    return bool(element.get("asNeededBoolean") or element.get("asNeededCodeableConcept"))


def _due(request: Resource) -> object:
    return (
        request.get("occurrenceDateTime")
        or child(request, "occurrencePeriod", "start")
        or child(request, "occurrenceTiming", "repeat", "boundsPeriod", "start")
        or request.get("authoredOn")
    )


def _names(concept: object) -> list[str]:
    displays = [coding.get("display") for coding in objects(child(concept, "coding"))]
    return list(filter(None, map(text, [child(concept, "text"), *displays])))


def _bare_codes(concepts: Iterable[object]) -> set[str]:
    return {code.rpartition("|")[2] for concept in concepts for code in codes(concept)}
