"""The made-up patients of the shared cases, as FHIR resources and as extracts."""

import json

from fhir_adapter.datatypes import HL7, LOINC
from fhir_adapter.mapping import CodeMap
from sepsis_engine import HOUR, READABLE, Reading
from tests.support import SHARED

CASES = ("cases/patients-in-context.json", "cases/patients.json")
STATUSES = {
    "warn": {"red_flag", "high"},
    "not_low": {"red_flag", "high", "screen_positive"},
    "quiet": {"low", "medium"},
}
ICD_10 = "http://hl7.org/fhir/sid/icd-10-cm"


def everyone():
    """Each patient under a short id, with the usual values of their file."""
    files = (json.loads((SHARED / name).read_bytes()) for name in CASES)
    patients = (each | {"usual": file["usual"]} for file in files for each in file["patients"])
    return {f"p{number}": each for number, each in enumerate(patients)}


def readings_of(case, end):
    hours, every, usual = case["stay_hours"], case["vitals_every"], case["usual"]
    taken = []
    for back in range(0, hours, every):
        vitals = usual["vitals"] | (case["last"] if back < case["last_hours"] else {})
        if vitals["urine_output"]:
            vitals["urine_output"] *= every
        taken.append((end - (back + 0.5) * HOUR, vitals))
    if "labs" in case:
        taken.append((end - 1.5 * HOUR, usual["labs"] | case["labs"]))
    taken += [(end - (hours + 24 * days) * HOUR, case.get("baseline", {})) for days in (30, 60)]
    return [
        Reading(name, value, time, time)
        for time, values in taken
        for name, value in values.items()
        if value is not None
    ]


def concept(system, code, text=None):
    return {"coding": [{"system": system, "code": code}]} | ({"text": text} if text else {})


def condition(code, text=None, verification="confirmed", status="active", system=ICD_10, **more):
    return {
        "resourceType": "Condition",
        "clinicalStatus": concept(f"{HL7}/condition-clinical", status),
        "verificationStatus": concept(f"{HL7}/condition-ver-status", verification),
        "category": [concept(f"{HL7}/condition-category", "problem-list-item")],
        "code": concept(system, code, text),
    } | more


def prescription(text, **more):
    order = {"resourceType": "MedicationRequest", "status": "active", "intent": "order"}
    return order | {"medicationCodeableConcept": {"text": text}} | more


def order(text, **more):
    request = {"resourceType": "ServiceRequest", "status": "active", "intent": "order"}
    return request | {"code": {"text": text}} | more


def history_of(case):
    conditions = (condition(**each) for each in case.get("conditions", ()))
    return [*conditions, *(prescription(**each) for each in case.get("medications", ()))]


def resources_of(name, case, end):
    start, subject = end - case["stay_hours"] * HOUR, {"subject": {"reference": f"Patient/{name}"}}
    born = start.date().replace(year=start.year - case["age"], day=1, month=1)
    yield {"resourceType": "Patient", "id": name, "gender": case["sex"], "birthDate": str(born)}
    period = {"start": start.isoformat(), "end": end.isoformat()}
    visit = {"status": "finished", "class": {"code": case.get("class", "IMP")}, "period": period}
    yield {"resourceType": "Encounter", "id": name} | visit | subject
    yield from (each | subject for each in history_of(case))
    for each in readings_of(case, end):
        yield subject | {
            "resourceType": "Observation",
            "status": "final",
            "code": concept(LOINC, CodeMap.loinc_of(each.variable)),
            "effectiveDateTime": each.time.isoformat(),
            "valueQuantity": {"value": each.value, "code": READABLE[each.variable].unit},
        }


def extracts_of(cases, end):
    """The rows of three files: values, diagnoses and doses."""
    values = [("Encounter ID", "Class", "Admitted", "Discharged", "Age", "Sex", "Time")]
    values[0] += ("LOINC", "Value", "Unit")
    diagnoses, doses = [("CSN", "ICD-10", "Status")], [("CSN", "Time", "Medication")]
    for name, case in cases.items():
        start, kind = end - case["stay_hours"] * HOUR, case.get("class", "Inpatient")
        stay = (name, kind, start, end, case["age"], case["sex"])
        for each in readings_of(case, end):
            code, unit = CodeMap.loinc_of(each.variable), READABLE[each.variable].unit
            values.append((*stay, each.time, code, each.value, unit))
        diagnoses += ((name, c["code"], c.get("verification")) for c in case.get("conditions", ()))
        doses += ((name, start, each["text"]) for each in case.get("medications", ()))
    return {"values.csv": values, "diagnoses.csv": diagnoses, "doses.csv": doses}


def faults(case, status, flags, screen, orders):
    """How the result differs from what the case expects."""
    is_so = {
        "status": status in STATUSES.get(case["expect"], {"low", "medium", "high"}),
        "no rule": case["expect"] != "no_rule" or not (flags or screen),
        "flag": case.get("not_flag") not in flags,
        "suggestion": "suggest" not in case or case["suggest"] in orders[:3],
        "no orders": not (case.get("no_orders") and orders),
    }
    return [f"{case['name']}: {what}" for what, holds in is_so.items() if not holds]
