"""Reads a patient's active orders and problems, which give context but never enter the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from pydantic import BaseModel

from fhir_adapter.circumstances import CircumstanceReader, DatedCircumstance, as_source
from fhir_adapter.client import EhrError, FhirClient, Found
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, bare_codes, codes, instant, names, objects, text
from fhir_adapter.medications import (
    DrugClass,
    DrugClasses,
    FindMedication,
    drug_of,
    due_of,
    is_an_order,
    route_of,
    schedule_of,
)
from fhir_adapter.pacing import Deadline
from sepsis_engine.medical_history import ON_ANTIMICROBIALS, Circumstance


class LabOrder(BaseModel, frozen=True):
    id: str
    codes: tuple[str, ...]
    """The order's codes, each as `system|code`."""
    display: str
    due: datetime | None
    """When the specimen is to be taken or, if that is not given, when the test was ordered."""


class Medication(BaseModel, frozen=True):
    display: str
    started: datetime | None
    ends: datetime | None = None


class Care(BaseModel, frozen=True):
    """A patient's active lab orders and medications.

    A field is None if the EHR would not say, and empty if the EHR says that there are none.
    """

    lab_orders: tuple[LabOrder, ...] | None = None
    antimicrobials: tuple[Medication, ...] | None = None
    vasopressors: tuple[Medication, ...] | None = None
    circumstances: tuple[DatedCircumstance, ...] = ()
    """What the orders show of the patient's history, such as an anticoagulant."""

    def shown(self) -> Iterator[DatedCircumstance]:
        """Yields the circumstances that the orders show, including one for each antimicrobial."""
        yield from self.circumstances
        for each in self.antimicrobials or ():
            source = as_source(each.display)
            given = Circumstance(key=ON_ANTIMICROBIALS, label="antimicrobials", source=source)
            yield DatedCircumstance(circumstance=given, start=each.started, end=each.ends)


# These SNOMED categories are imaging, counselling, education and surgery. They are excluded, rather
# than the laboratory included, because sites name the laboratory in many ways.
_NOT_LABORATORY = {"363679005", "409063005", "409073007", "387713003"}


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
    circumstances: CircumstanceReader

    def search(self, resource_type: str, patient_id: str, deadline: Deadline) -> Found:
        vendor = self.config.vendor
        if resource_type == "Condition":
            category = [("category", "problem-list-item")] if vendor == "epic" else []
            query = [("clinical-status", "active"), *category]
        elif (vendor, resource_type) == ("oracle", "ServiceRequest"):
            query = []  # Oracle Health's ServiceRequest search has no status parameter.
        else:
            query = [("status", "active")]
        return self.client.search_chart(resource_type, patient_id, query, deadline)

    def care(self, patient_id: str, deadline: Deadline) -> Care:
        orders = self._all("ServiceRequest", patient_id, deadline)
        lab_orders = None if orders is None else self.lab_orders(orders)
        requests = self._all("MedicationRequest", patient_id, deadline)
        find = cache(partial(self.medication, deadline=deadline))
        shown = self.circumstances.read([*(orders or ()), *(requests or ())], find)
        if requests is None:
            return Care(lab_orders=lab_orders, circumstances=shown)
        given = [self._prescription(r, find) for r in requests if _in_force(r)]
        return Care(
            lab_orders=lab_orders,
            antimicrobials=_of_class(given, self.drugs.antimicrobials),
            vasopressors=_of_class(given, self.drugs.vasopressors),
            circumstances=shown,
        )

    def problems(self, patient_id: str, deadline: Deadline) -> tuple[str, ...] | None:
        conditions = self._all("Condition", patient_id, deadline)
        if conditions is None:
            return None
        found = (
            next(iter(names(condition.get("code"))), None)
            for condition in conditions
            if not bare_codes([condition.get("clinicalStatus")]) & {"inactive", "resolved"}
            and not bare_codes([condition.get("verificationStatus")])
            & {"refuted", "entered-in-error"}
        )
        return tuple(dict.fromkeys(filter(None, found)))

    def _all(
        self, resource_type: str, patient_id: str, deadline: Deadline
    ) -> list[Resource] | None:
        try:
            return self.search(resource_type, patient_id, deadline).whole()
        except EhrError:
            return None

    def lab_orders(self, requests: list[Resource]) -> tuple[LabOrder, ...]:
        return tuple(
            LabOrder(
                id=text(request.get("id")) or "",
                codes=codes(request.get("code")),
                display=next(iter(names(request.get("code"))), ""),
                due=instant(due_of(request), self.config.zone),
            )
            for request in requests
            if _in_force(request)
            and not bare_codes(objects(request.get("category"))) & _NOT_LABORATORY
        )

    def medication(self, medication_id: str, deadline: Deadline) -> Resource | None:
        try:
            return self.client.read("Medication", medication_id, deadline)
        except EhrError:
            return None

    def _prescription(self, request: Resource, find: FindMedication) -> _Prescription | None:
        """Reads a MedicationRequest, or returns None if its medication cannot be identified."""
        drug = drug_of(request, find)
        known = self.drugs.antimicrobials.codes + self.drugs.vasopressors.codes
        if not (named := drug.names or [code for code in drug.codes if code in known]):
            return None
        start, end = schedule_of(request, self.config.zone)
        started = start or instant(request.get("authoredOn"), self.config.zone)
        medication = Medication(display=named[0], started=started, ends=end)
        return _Prescription(medication, " ".join(named), drug.codes, route_of(request))


def _of_class(given: list[_Prescription | None], drugs: DrugClass) -> tuple[Medication, ...] | None:
    """Returns the prescribed medications of one class.

    If there are none but some order could not be identified, the result is None for "unknown".
    """
    found = tuple(p.medication for p in given if p and drugs.includes(p.names, p.codes, p.route))
    return found if found or all(given) else None


def _in_force(request: Resource) -> bool:
    return request.get("status") == "active" and is_an_order(request)
