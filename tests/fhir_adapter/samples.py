"""Small FHIR resources for tests of reading."""

from datetime import UTC, datetime

from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from sepsis_engine import with_derived

READER = ObservationReader(CodeMap.load())
AT = "2026-03-01T10:15:00Z"
MOMENT = datetime(2026, 3, 1, 10, 15, tzinfo=UTC)


def concept(*codes):
    """A code is a variable's name, a LOINC number or `system|code`."""
    codings = []
    for written in codes:
        system, _, code = written.rpartition("|")
        if not system and not code[0].isdigit():
            code = CodeMap.loinc_of(code)
        codings.append({"system": system or "http://loinc.org", "code": code})
    return {"coding": codings}


def component(code, value=None, unit=None, **more):
    element = {"code": concept(*code.split())}
    if value is not None:
        element["valueQuantity"] = {"value": value} | ({"unit": unit} if unit else {})
    return element | more


def observation(code, value=None, unit=None, **more):
    """An element given as None is left out."""
    resource = {
        "resourceType": "Observation",
        "id": "a",
        "status": "final",
        "subject": {"reference": "Patient/p"},
        "effectiveDateTime": AT,
    }
    return {
        k: v for k, v in (resource | component(code, value, unit, **more)).items() if v is not None
    }


def patient(id="p", **more):
    return {"resourceType": "Patient", "id": id, "birthDate": "1960-03-01", "gender": "male"} | more


def encounter(id="e", start="2026-03-01T10:00:00Z", end="2026-03-01T14:00:00Z", of="p", **more):
    return {
        "resourceType": "Encounter",
        "id": id,
        "status": "finished" if end else "in-progress",
        "class": {"code": "IMP"},
        "subject": {"reference": f"Patient/{of}"},
        "period": {k: v for k, v in (("start", start), ("end", end)) if v},
    } | more


def location(name, called, kind=None, within=None, **more):
    resource = {"resourceType": "Location", "id": name, "name": called} | more
    resource |= {"physicalType": concept(f"urn:types|{kind}")} if kind else {}
    return resource | ({"partOf": {"reference": f"Location/{within}"}} if within else {})


HOSPITAL = [
    location("north", "North", "si"),
    location("icu", "ICU", None, "north", identifier=[{"system": "urn:dept", "value": "12"}]),
    location("room", "Room 4", "ro", "icu"),
    location("bed", "Bed 4A", "bd", "room"),
    location("bay", "Bay 2", None, "icu"),
    location("loop", "Bed 9", "bd", "loop"),
]


def report(name, *contained, **more):
    members = [{"reference": f"#{part['id']}"} for part in contained[:1]]
    own = {"resourceType": "DiagnosticReport", "id": name, "status": "final", "result": members}
    own |= {"subject": {"reference": "Patient/p"}, "effectiveDateTime": AT}
    return own | {"contained": list(contained)} | more


def bundle(*resources):
    return {"resourceType": "Bundle", "entry": [{"resource": r} for r in resources]}


def outcome(resource, reader=READER):
    """The one value that is read, or the one reason for none."""
    result = reader.read(resource)
    (only,) = [v.value for v in result.values] + [r.reason for r in result.refusals]
    return only


def values(resources, reader=READER):
    """The values of each model variable, derived ones too."""
    found = {}
    for r in with_derived(r for result in reader.read_all(resources) for r in result.readings()):
        found.setdefault(r.variable, []).append(r.value)
    return found
