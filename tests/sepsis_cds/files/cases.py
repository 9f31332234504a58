"""Made-up admissions as FHIR, for labelling. Hours count from admission at 08:00 in Chicago."""

import json
from datetime import datetime, timedelta, timezone
from itertools import count

from sepsis_engine import HOUR, READABLE
from tests.fhir_adapter.samples import concept, encounter, observation, patient

ADMITTED = datetime(2026, 1, 5, 8, tzinfo=timezone(timedelta(hours=-6)))
_IDS = count()


def at(hour):
    return (ADMITTED + hour * HOUR).isoformat()


def value(variable, number, hour):
    return observation(variable, number, READABLE[variable].unit, effectiveDateTime=at(hour))


def culture(hour, code="600-7"):
    return observation(code, valueString="No growth", effectiveDateTime=at(hour))


def dose(name, hour, until=None, route="Intravenous", rate=None, **more):
    when = {"effectivePeriod": {"start": at(hour), "end": at(until)}} if until else {}
    dosage = {"route": {"text": route}}
    dosage |= {"rateQuantity": {"value": rate, "unit": "mcg/kg/min"}} if rate else {}
    what = {"resourceType": "MedicationAdministration", "medicationCodeableConcept": {"text": name}}
    return what | (when or {"effectiveDateTime": at(hour)}) | {"dosage": dosage} | more


def course(name, first, last, every=12, **more):
    return [dose(name, hour, **more) for hour in range(first, last + 1, every)]


def order(name, hour, until=None, **more):
    period = {"start": at(hour)} | ({"end": at(until)} if until else {})
    return {
        "resourceType": "MedicationRequest",
        "status": "completed",
        "intent": "order",
        "medicationCodeableConcept": {"text": name},
        "dosageInstruction": [{"timing": {"repeat": {"boundsPeriod": period}}}],
    } | more


def ventilated(hour, until):
    period = {"start": at(hour), "end": at(until)}
    code = concept("http://snomed.info/sct|40617009")
    return {"resourceType": "Procedure", "code": code, "performedPeriod": period}


def admission(name, *resources, hours=240, disposition="home", measured=True):
    """With normal values on arrival."""
    normal = {"creatinine": 0.8, "platelets": 250, "mean_bp": 85, "bilirubin_total": 0.6}
    usual = [value(variable, number, 0.5) for variable, number in normal.items() if measured]
    ending = {"dischargeDisposition": disposition and concept(f"urn:dispositions|{disposition}")}
    visit = encounter(name, at(0), hours and at(hours), name, hospitalization=ending)
    own = {"subject": {"reference": f"Patient/{name}"}}
    facts = [r | own | {"id": f"r{next(_IDS)}"} for r in (*usual, *resources)]
    return [patient(name), visit, *facts]


def written(folder, *admissions):
    (folder / "export.ndjson").write_text("\n".join(json.dumps(r) for a in admissions for r in a))
    return folder / "export.ndjson"
