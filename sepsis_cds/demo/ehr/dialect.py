"""Writes the simulated charts as FHIR resources, either plainly or as Epic does."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from fhir_adapter.config import EPIC_FLOWSHEET
from fhir_adapter.datatypes import HL7, LOINC, Resource
from fhir_adapter.mapping import CodeMap
from sepsis_cds.demo.ehr.records import Admission, ChartedResult, PatientRecord
from sepsis_cds.demo.ward import EMERGENCY
from sepsis_engine import READABLE, Reading

EPIC_OID = "urn:oid:1.2.840.114350.1.13.0.1.7"
MRN_SYSTEM = "urn:sepsis-cds:simulated:mrn"
CSN_SYSTEM = "urn:sepsis-cds:simulated:csn"
EPIC_CLASSES = {"IMP": "9001", "EMER": "9002", "AMB": "13"}
"""Example codes for Encounter classes. Each real Epic site has codes of its own."""
ADMITTED_CLASSES = (EPIC_CLASSES["IMP"], EPIC_CLASSES["EMER"])

_TEST_DATA = {"security": [{"system": f"{HL7}/v3-ActReason", "code": "HTEST"}]}
_CLASS_NAMES = {"IMP": "Inpatient", "EMER": "Emergency", "AMB": "Support OP Encounter"}
_PRESSURE = "blood_pressure"
# Epic's ids run past FHIR's limit of 64 characters.
_PADDING = "." + "Xq7-" * 16


@dataclass(frozen=True)
class Dialect:
    epic: bool
    oracle: bool = False
    """Whether cultures and exports are as in Oracle Health."""

    def observation_id(self, number: int) -> str:
        return self._id(f"obs-{number}")

    def observation_number(self, observation_id: str) -> int | None:
        found = re.match(r"obs-([0-9]{1,15})", observation_id)
        return int(found[1]) if found and self._id(found[0]) == observation_id else None

    def kind(self, entry: ChartedResult) -> Resource:
        """Returns an Observation's category and code. The result is cached, so do not change it."""
        first, *more = entry.readings
        return _kind(_PRESSURE if more else first.variable, self.epic)

    def observation(self, record: PatientRecord, entry: ChartedResult) -> Resource:
        first = entry.readings[0]
        resource = {
            "resourceType": "Observation",
            "id": self.observation_id(entry.number),
            "status": entry.status,
            **self.kind(entry),
            "subject": subject(record),
            "effectiveDateTime": _time(entry.time),
            "issued": _time(first.known),
        }
        if during := [n for n, a in enumerate(record.admissions) if a.start <= entry.time]:
            encounter_id = self._encounter_id(record, during[-1])
            resource["encounter"] = {"reference": f"Encounter/{encounter_id}"}
        if len(entry.readings) == 1:
            return resource | _quantity(first)
        parts = [{"code": _kind(r.variable, False)["code"], **_quantity(r)} for r in entry.readings]
        return resource | {"component": parts}

    def patient(self, record: PatientRecord) -> Resource:
        patient = record.patient
        links = [("replaced-by", record.replaced_by), *(("replaces", r) for r in record.replaces)]
        *given, family = patient.name.split(" ")
        mrn = {"type": _concept(f"{HL7}/v2-0203", "MR"), "system": MRN_SYSTEM}
        resource = {
            "resourceType": "Patient",
            "id": patient.id,
            "meta": _TEST_DATA,
            "identifier": [mrn | {"value": patient.mrn}],
            "name": [{"use": "official", "text": patient.name, "given": given, "family": family}],
            "gender": patient.sex or "unknown",
            "birthDate": patient.birth_date and patient.birth_date.isoformat(),
            "link": [{"type": t, "other": {"reference": f"Patient/{to}"}} for t, to in links if to],
        }
        return {name: value for name, value in resource.items() if value}

    def encounters(self, record: PatientRecord, now: datetime) -> list[Resource]:
        """Returns a patient's admissions and, as real EHRs do, an old visit that nobody closed."""
        visit = self._encounter(record, "visit", "AMB") | {"period": {"start": "2019-04-29"}}
        return [visit] + [
            self._admission(record, number, admission)
            for number, admission in enumerate(record.admissions)
            if admission.start <= now
        ]

    def lab_orders(self, record: PatientRecord, now: datetime) -> list[Resource]:
        return [
            self._about(record, "ServiceRequest", f"lab-{record.number}-{number}")
            | {
                "status": "completed" if order.resulted and order.resulted <= now else "active",
                "intent": "order",
                "category": [_concept("http://snomed.info/sct", "108252007", "Lab")],
                "code": _concept(LOINC, order.loinc, order.display),
                "authoredOn": _time(order.ordered),
            }
            for number, order in enumerate(record.lab_orders)
        ]

    def medications(self, record: PatientRecord, now: datetime) -> list[Resource]:
        return [
            self._about(record, "MedicationRequest", f"med-{record.number}-{number}")
            | {"intent": "order", "authoredOn": _time(started), **_course(record, started)}
            | (
                {"medicationReference": {"reference": f"Medication/{number}", "display": name}}
                if self.epic
                else {"medicationCodeableConcept": {"text": name}}
            )
            for number, (name, started) in enumerate(record.medications)
            if started <= now
        ]

    def doses(self, record: PatientRecord, _now: datetime) -> list[Resource]:
        """Returns the patient's doses as MedicationAdministrations.

        In Epic mode only doses charted against a line appear, since Epic's API covers lines, drains
        and airways.
        """
        return [
            self._about(record, "MedicationAdministration", f"dose-{record.number}-{number}")
            | {
                "status": "completed",
                "medicationCodeableConcept": {"text": dose.name},
                "effectiveDateTime": _time(dose.given),
            }
            | ({"device": [{"display": "Peripheral IV"}]} if dose.by_line else {})
            for number, dose in enumerate(record.doses)
            if dose.by_line or not self.epic
        ]

    def other_observations(self, record: PatientRecord, now: datetime) -> list[Resource]:
        """Returns the Observations that are not readings of a variable: cultures and weight."""
        return ([] if self.oracle else self.cultures(record, now)) + self._weights(record, now)

    def reports(self, record: PatientRecord, now: datetime) -> list[Resource]:
        """Return the DiagnosticReports, in which Oracle Health keeps microbiology."""
        category = [_concept(f"{HL7}/v2-0074", "MB")]
        return [
            {name: value for name, value in culture.items() if name != "valueString"}
            | {"resourceType": "DiagnosticReport", "category": category}
            for culture in (self.cultures(record, now) if self.oracle else [])
        ]

    def _weights(self, record: PatientRecord, now: datetime) -> list[Resource]:
        patient = record.patient
        weight = {
            "status": "final",
            "category": [_concept(f"{HL7}/observation-category", "vital-signs")],
            "code": _concept(LOINC, "29463-7", "Weight"),
            "effectiveDateTime": _time(patient.admitted),
            "valueQuantity": {"value": patient.weight, "unit": "kg"},
        }
        about = self._about(record, "Observation", f"weight-{record.number}")
        return [about | weight] if patient.weight and patient.admitted <= now else []

    def cultures(self, record: PatientRecord, now: datetime) -> list[Resource]:
        return [
            self._about(record, "Observation", f"culture-{record.number}-{number}")
            | {
                "status": "preliminary",
                "category": [_concept(f"{HL7}/observation-category", "laboratory")],
                "code": _concept(LOINC, "600-7", "Blood culture"),
                "effectiveDateTime": _time(taken),
                "valueString": "No growth to date",
            }
            for number, taken in enumerate(record.cultures)
            if taken <= now
        ]

    def problems(self, record: PatientRecord, _now: datetime) -> list[Resource]:
        return [
            self._about(record, "Condition", f"problem-{record.number}-{number}")
            | {
                "clinicalStatus": _concept(f"{HL7}/condition-clinical", "active"),
                "category": [_concept(f"{HL7}/condition-category", "problem-list-item")],
                "code": {"text": name},
            }
            for number, name in enumerate(record.patient.problems)
        ]

    def _id(self, plain: str) -> str:
        return plain + _PADDING if self.epic else plain

    def _encounter_id(self, record: PatientRecord, number: int | str) -> str:
        return self._id(f"enc-{record.number}-{number}")

    def _about(self, record: PatientRecord, resource_type: str, plain_id: str) -> Resource:
        return {"resourceType": resource_type, "id": self._id(plain_id), "subject": subject(record)}

    def _encounter(self, record: PatientRecord, number: int | str, class_code: str) -> Resource:
        coding = {"system": f"{HL7}/v3-ActCode", "code": class_code}
        if self.epic:
            coding = {"system": f"{EPIC_OID}.10.696784.13260", "code": EPIC_CLASSES[class_code]}
        return {
            "resourceType": "Encounter",
            "id": self._encounter_id(record, number),
            "status": "in-progress",
            "identifier": [{"system": CSN_SYSTEM, "value": f"{record.number + 9000}{number}"}],
            "class": coding | {"display": _CLASS_NAMES[class_code]},
            "subject": subject(record),
        }

    def _admission(self, record: PatientRecord, number: int, admission: Admission) -> Resource:
        left = [*(since for _, _, since in admission.places[1:]), admission.end]
        class_code = "EMER" if admission.places[-1][0] == EMERGENCY else "IMP"
        identifier = [{"system": CSN_SYSTEM, "value": admission.number}]
        own = {"id": self._id(f"enc-{admission.number}"), "identifier": identifier}
        died = {"dischargeDisposition": _concept(f"{HL7}/discharge-disposition", "exp")}
        return self._encounter(record, number, class_code) | {
            **(own if admission.number else {}),
            **({"hospitalization": died} if admission.died else {}),
            "status": "finished" if admission.end else "in-progress",
            "period": _period(admission.start, admission.end),
            "location": [
                {
                    "location": {"display": name},
                    "physicalType": _concept(f"{HL7}/location-physical-type", kind),
                    "period": _period(since, until),
                }
                for (unit, bed, since), until in zip(admission.places, left, strict=True)
                for kind, name in (("wa", unit), ("bd", bed))
            ],
        }


def _course(record: PatientRecord, started: datetime) -> Resource:
    """Returns the status and timing of a medication order, which here runs until discharge."""
    end = next((a.end for a in record.admissions if not a.end or a.end >= started), started)
    timing = {"repeat": {"boundsPeriod": _period(started, end)}}
    return {"status": "completed" if end else "active", "dosageInstruction": [{"timing": timing}]}


def subject(record: PatientRecord) -> Resource:
    return {"reference": f"Patient/{record.patient.id}"}


@cache
def _kind(variable: str, epic: bool) -> Resource:
    is_pressure = variable == _PRESSURE
    loinc = "85354-9" if is_pressure else CodeMap.loinc_of(variable)
    label = "Blood pressure" if is_pressure else READABLE[variable].label
    category = "vital-signs" if is_pressure or READABLE[variable].bedside else "laboratory"
    # Vendors do not document the category of the coma score or urine, so they get unusual ones.
    category = {"gcs": "survey", "urine": "exam"}.get(variable.partition("_")[0], category)
    codings = [{"system": LOINC, "code": loinc}]
    if epic:
        local = "768282" if category == "laboratory" else "707679"
        codings.insert(0, {"system": f"{EPIC_OID}.2.{local}", "code": f"9{loinc[:-2]}"})
    if epic and category == "vital-signs":
        row = {"system": EPIC_FLOWSHEET, "code": f"t{loinc}"}
        codings[1:1] = [row, {"system": LOINC, "code": "8716-3"}]
    return {
        "category": [_concept(f"{HL7}/observation-category", category)],
        "code": {"coding": codings, "text": label},
    }


def _quantity(reading: Reading) -> Resource:
    unit = READABLE[reading.variable].unit
    ucum = {"unit": unit, "system": "http://unitsofmeasure.org", "code": unit}
    return {"valueQuantity": {"value": reading.value, **ucum}}


def _concept(system: str, code: str, text: str | None = None) -> Resource:
    return {"coding": [{"system": system, "code": code}]} | ({"text": text} if text else {})


def _period(start: datetime, end: datetime | None) -> Resource:
    return {"start": _time(start)} | ({"end": _time(end)} if end else {})


def _time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
