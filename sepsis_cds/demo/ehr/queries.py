"""The simulated EHR's answers to reads and searches."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from httpx import QueryParams

from fhir_adapter.datatypes import Resource, child, codes, instant, objects
from sepsis_cds.demo.ehr.dialect import EPIC_OID, subject
from sepsis_cds.demo.ehr.faults import Fault, Faults, RefusedRequestError, issue
from sepsis_cds.demo.ehr.hospital import Hospital
from sepsis_cds.demo.ehr.records import PatientRecord
from sepsis_cds.demo.ehr.sign_in import STAFF_NAMES

WARD_LIST = f"{EPIC_OID}.2.806567|5332"
EVERYONE = "everyone"
"""The id of the Group that holds every patient who was ever admitted."""

_TOKENS: dict[str, Callable[[Resource], list[str]]] = {
    "category": lambda r: [
        code for concept in objects(r.get("category")) for code in codes(concept)
    ],
    "code": lambda r: list(codes(r.get("code"))),
    "clinical-status": lambda r: list(codes(r.get("clinicalStatus"))),
    "class": lambda r: list(codes({"coding": [r.get("class")]})),
    "status": lambda r: [f"|{r.get('status')}"],
    "identifier": lambda r: [f"{i['system']}|{i['value']}" for i in objects(r.get("identifier"))],
}
_KNOWN = {*_TOKENS, "patient", "date", "effective-time", "_count", "_sort"}
_COMPARISONS = {"ge": operator.ge, "gt": operator.gt, "le": operator.le, "lt": operator.lt}
_EPIC_APIS = {"vital-signs": "Vital Signs", "laboratory": "Labs", "survey": "Assessments"}
_NOT_FOUND = (404, "not-found", "There is no such resource.", "59008")


@dataclass(frozen=True)
class Queries:
    hospital: Hospital
    faults: Faults
    epic: bool
    """Whether searches keep to Epic's rules. The hospital's dialect decides how resources look."""

    def record(self, patient: str) -> PatientRecord:
        patient_id = patient.removeprefix("Patient/")
        if patient_id in self.faults.forbidden:
            raise RefusedRequestError(403, "forbidden", "This chart is restricted.", "4130")
        if patient_id not in self.hospital.records:
            raise RefusedRequestError(*_NOT_FOUND)
        return self.hospital.records[patient_id]

    def read(self, resource_type: str, resource_id: str) -> Resource:
        hospital, now = self.hospital, self.hospital.clock()
        self._permit(resource_type)
        if resource_type == "Patient":
            return hospital.dialect.patient(self.record(resource_id))
        if name := STAFF_NAMES.get(f"{resource_type}/{resource_id}"):
            return {"resourceType": resource_type, "id": resource_id, "name": [{"text": name}]}
        if resource_type in ("List", "Group") and resource_id in ("ward", EVERYONE):
            return self._roster(resource_type, resource_id)
        if resource_type == "Observation" and (found := hospital.find(resource_id)):
            record, entry = found
            if entry.readings[0].known <= now:
                return hospital.dialect.observation(self.record(record.patient.id), entry)
        for record in hospital.records.values():
            stays = hospital.dialect.encounters(record, now) if resource_type == "Encounter" else []
            for resource in stays + record.verbatim:
                if (resource["resourceType"], resource.get("id")) == (resource_type, resource_id):
                    return resource
        raise RefusedRequestError(*_NOT_FOUND)

    def search(
        self, resource_type: str, query: QueryParams
    ) -> tuple[list[Resource], list[Resource]]:
        """Returns the resources that match a search, and any OperationOutcome issues."""
        self._permit(resource_type)
        unknown = sorted(set(query) - _KNOWN)
        if not self.epic:
            # An unknown parameter gives no matches, as on Medplum, where a mistake looks like an
            # empty chart.
            return ([] if unknown else self._matches(resource_type, query)), []

        lacks_kind = resource_type == "Observation" and not {"category", "code"} & set(query)
        if lacks_kind or not {"patient", "identifier"} & set(query):
            raise RefusedRequestError(400, "required", "A required parameter is missing.", "59108")
        withheld = self.faults.withheld & set(query.get("category", "").split(","))
        matches = self._matches(resource_type, query)
        warnings = [issue("warning", "not-supported", f"Unknown: {n}", "4122") for n in unknown]
        for api in ("Outside Record", *(_EPIC_APIS.get(name, name) for name in withheld)):
            why = f"Client not authorized for {resource_type} - {api}. These are left out."
            warnings.append(issue("warning", "suppressed", why, "59204"))
        if not matches:
            warnings.append(issue("warning", "processing", "No results.", "4101"))
        # Without `_sort` the results are shuffled, since Epic's come in no order of time.
        return (matches if "_sort" in query else matches[1::2] + matches[::2]), warnings

    def _permit(self, resource_type: str) -> None:
        if resource_type in self.faults.withheld:
            raise RefusedRequestError(403, "forbidden", "The client lacks this API.", "4118")
        if self.epic and resource_type == "RiskAssessment":
            raise RefusedRequestError(404, "not-supported", "There is no such API.")

    def _matches(self, resource_type: str, query: QueryParams) -> list[Resource]:
        if resource_type == "List":
            return [r for r in [self._roster("List")] if _has_tokens(r, query, but="code")]
        records = list(self.hospital.records.values())
        if "patient" in query:
            records = [self.record(query["patient"])]
            if self.epic and records[0].replaced_by:
                raise RefusedRequestError(400, "processing", "The patient has been merged.", "4107")
        bounds = [_bound(written) for written in query.get_list("date")]
        matches = [
            resource
            for record in records
            for resource in self._held(resource_type, record)
            if _has_tokens(resource, query) and _within(_time_of(resource), bounds)
        ]
        if resource_type == "Observation":
            matches += (o for r in records for o in self._observations(r, query, bounds))
            if self.faults.strikes(Fault.OTHER_PATIENT):
                stranger = {"id": "stray", "subject": {"reference": "Patient/someone-else"}}
                matches += [match | stranger for match in matches[-1:]]
        if query.get("_sort") == "-date":
            matches.sort(key=lambda match: _time_of(match) or self.hospital.clock(), reverse=True)
        return matches

    def _held(self, resource_type: str, record: PatientRecord) -> list[Resource]:
        dialect = self.hospital.dialect
        if resource_type == "Patient":
            return [dialect.patient(record)]
        write = {
            "Encounter": dialect.encounters,
            "ServiceRequest": dialect.lab_orders,
            "MedicationRequest": dialect.medications,
            "MedicationAdministration": dialect.doses,
            "Condition": dialect.problems,
            "DiagnosticReport": dialect.reports,
            "Observation": dialect.other_observations,
        }.get(resource_type)
        verbatim = [r for r in record.verbatim if r["resourceType"] == resource_type]
        return (write(record, self.hospital.clock()) if write else []) + verbatim

    def _observations(
        self, record: PatientRecord, query: QueryParams, bounds: list[tuple[str, datetime]]
    ) -> list[Resource]:
        dialect = self.hospital.dialect
        since = max((time for prefix, time in bounds if prefix in ("ge", "gt")), default=None)
        wanted: dict[int, bool] = {}
        matches = []
        for entry in self.hospital.results[record.patient.id].issued(self.hospital.clock(), since):
            kind = dialect.kind(entry)
            if id(kind) not in wanted:
                hidden = kind["category"][0]["coding"][0]["code"] in self.faults.withheld
                wanted[id(kind)] = not hidden and _has_tokens(kind, query, but="status")
            if wanted[id(kind)] and _within(entry.time, bounds):
                matches.append(dialect.observation(record, entry))
        return matches

    def _roster(self, resource_type: str, name: str = "ward") -> Resource:
        now, records = self.hospital.clock(), self.hospital.records.values()
        present = [subject(r) for r in records if name == EVERYONE or r.admission(now)]
        roster: Resource = {"resourceType": resource_type, "id": name}
        if resource_type == "Group":
            members = {"member": [{"entity": patient} for patient in present]} if present else {}
            return roster | {"type": "person", "actual": True} | members
        system, value = WARD_LIST.split("|")
        roster |= {"status": "current", "mode": "working"}
        entries = {"entry": [{"item": patient} for patient in present]} if present else {}
        return roster | {"identifier": [{"system": system, "value": value}]} | entries


def _has_tokens(resource: Resource, query: QueryParams, but: str = "") -> bool:
    return all(
        any(
            wanted in (token, token.partition("|")[2])
            for token in _TOKENS[name](resource)
            for wanted in choices.split(",")
        )
        for name, choices in query.multi_items()
        if name in _TOKENS and name != but
    )


def _bound(written: str) -> tuple[str, datetime]:
    time = instant(written[2:], UTC) or instant(f"{written[2:]}T00:00", UTC)
    if written[:2] not in _COMPARISONS or time is None:
        raise RefusedRequestError(400, "invalid", "A date is not valid.", "59109")
    return written[:2], time


def _time_of(resource: Resource) -> datetime | None:
    return instant(resource.get("effectiveDateTime") or child(resource, "period", "start"), UTC)


def _within(time: datetime | None, bounds: list[tuple[str, datetime]]) -> bool:
    return all(time and _COMPARISONS[prefix](time, bound) for prefix, bound in bounds)
