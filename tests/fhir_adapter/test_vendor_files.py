"""Responses recorded from Epic and Oracle Health, and other public FHIR."""

from collections import Counter
from datetime import datetime

import pytest

from fhir_adapter.patients import read_encounter, read_patient
from sepsis_cds.files import load_stays
from sepsis_cds.files.documents import read_resources
from tests.fhir_adapter.samples import AT, READER, values
from tests.support import shared

# The number of values and the refusals of each file that has Observations, US Core's aside.
EXPECTED = {
    "epic/observation-lab-e0w0LEDCYtfckT6N.CkJKCw3.json": (0, {"unmapped_code": 1}),
    "epic/observation-lab-erXuFYUfucBZaryVksYEcMg3.json": (
        1,
        {"different_test": 1, "unknown_unit": 1, "unmapped_code": 2},
    ),
    "epic/observation-vital-signs-eAB3mDIBBcyUKviyzrxsnAw3.json.gz": (
        403,
        {"implausible": 1, "unmapped_code": 66},
    ),
    "epic/observation-vital-signs-eq081-VQEgP8drUUqCWzHfw3.json.gz": (1666, {"implausible": 4}),
    "epic/observation-vital-signs-erXuFYUfucBZaryVksYEcMg3.json.gz": (
        280,
        {"implausible": 2, "unmapped_code": 54},
    ),
    "mimic-ed/MimicObservationVitalSignsED.ndjson.gz": (6693, {"implausible": 40, "no_value": 827}),
    "oracle/observation-lab-12724066.json": (
        1,
        {"not_a_number": 1, "unknown_unit": 43, "unmapped_code": 5},
    ),
    "oracle/observation-lab-12742399.json": (50, {}),
    "oracle/observation-vital-signs-12724066.json": (
        39,
        {"conflicting_values": 16, "no_value": 7, "unknown_unit": 1, "unmapped_code": 8},
    ),
    "oracle/observation-vital-signs-12742399.json": (5, {"unmapped_code": 45}),
    "oracle/observation-vital-signs-12752183.json": (2, {}),
    "synthea/53eac4c0-8d6b-72da-2768-a6d08e687f48.json.gz": (
        46,
        {"different_test": 9, "unmapped_code": 55},
    ),
    "synthea/9fa1e332-a3eb-52e2-d79a-62042a485967.json.gz": (
        322,
        {"conflicting_values": 2, "different_test": 67, "unmapped_code": 343},
    ),
    "synthea/c0697745-be05-4abc-07e0-f78ca6cb7230.json.gz": (
        49,
        {"different_test": 9, "unmapped_code": 62},
    ),
}
US_CORE = {
    "blood-pressure": {"sys_bp": 109, "dias_bp": 44, "mean_bp": 65.67},
    "bp-data-absent": {"sys_bp": 109},
    "heart-rate": {"heart_rate": 44},
    "observation-cbc-hematocrit": {"hematocrit": 43},
    "observation-cbc-hemoglobin": {"hemoglobin": 17},
    "observation-cbc-leukocytes": {"wbc": 10},
    "observation-cbc-platelets": {"platelets": 200},
    "observation-satO2-fiO2": {"spo2": 95},
    "observation-serum-bun": {"bun": 10},
    "observation-serum-chloride": {"chloride": 105},
    "observation-serum-co2": {"bicarbonate": 24},
    "observation-serum-creatinine": {"creatinine": 1},
    "observation-serum-glucose": {"glucose": 76},
    "observation-serum-potassium": {"potassium": 5.4},
    "observation-serum-sodium": {"sodium": 137},
    "oxygen-saturation": {"spo2": 99},
    "respiratory-rate": {"resp_rate": 26},
    "temperature": {"temperature": 36.56},
}
CONVERTED = {"[degF]": lambda f: (f - 32) / 1.8, "umol/L": lambda umol: umol / 88.4}


def vendor_files():
    folder = shared("data/vendor-fhir")
    for path in sorted(folder.glob("*/*")):
        yield path.relative_to(folder).as_posix(), list(read_resources(path, []))


def of_type(kind, resources):
    return [resource for resource in resources if resource.get("resourceType") == kind]


def quantity_coded(observation, code):
    for part in [*observation.get("component", []), observation]:
        if any(code == f"{c['system']}|{c['code']}" for c in part["code"]["coding"]):
            return part["valueQuantity"]
    raise AssertionError(code)


def test_each_file_gives_its_values_at_the_number_and_time_that_were_sent():
    found = {}
    for name, resources in vendor_files():
        sent = {o["id"]: o for o in of_type("Observation", resources)}
        results = READER.read_all(resources)
        for result in results:
            for value in result.values:
                quantity = quantity_coded(sent[result.id], value.code)
                expected = CONVERTED.get(quantity.get("code"), float)(quantity["value"])
                if (value.variable, quantity.get("code")) == ("crp", "mg/dL"):
                    expected *= 10
                assert value.value == pytest.approx(expected, rel=1e-5), (name, value)
                assert result.time == datetime.fromisoformat(sent[result.id]["effectiveDateTime"])
        if results and not name.startswith("us-core"):
            refusals = Counter(refusal.reason for r in results for refusal in r.refusals)
            found[name] = (sum(len(r.values) for r in results), refusals)
    assert found == EXPECTED


def test_us_core_examples_give_their_values_once_they_have_a_time_of_day():
    found = {}
    for path in shared("data/vendor-fhir/us-core").iterdir():
        timed = [r | {"effectiveDateTime": AT} for r in read_resources(path, [])]
        if read := values(timed):
            found[path.stem] = {name: round(value, 2) for name, (value,) in read.items()}
    assert found == US_CORE


def test_every_patient_and_encounter_is_readable():
    for name, resources in vendor_files():
        for resource in of_type("Patient", resources):
            read = read_patient(resource)
            assert (str(read.birth_date), read.sex) == (
                str(resource.get("birthDate")),
                resource.get("gender"),
            ), name
        for resource in of_type("Encounter", resources):
            read = read_encounter(resource, None)
            assert (read.start is None) == ("period" not in resource), name


def test_each_emergency_visit_is_a_stay_with_an_age():
    stays = list(load_stays([shared("data/vendor-fhir/mimic-ed")]))
    assert len(stays) == 222
    assert all(stay.age >= 18 for stay in stays)
