"""The made-up patients of the shared cases. Their expected results are model-labelled."""

import json

import pytest

from tests.engine.patients import reading, stay
from tests.support import SHARED, shared

CASES = "cases/patients.json"
FOUND = json.loads((SHARED / CASES).read_bytes()) if (SHARED / CASES).exists() else {}
STATUSES = {
    "warn": {"red_flag", "high"},
    "not_low": {"red_flag", "high", "screen_positive"},
    "quiet": {"low", "medium"},
}


def chart_of(patient, usual, minute):
    hours, every = patient["stay_hours"], patient["vitals_every"]
    for hour in range(hours - 1, -1, -every):
        vitals = usual["vitals"] | (
            patient["last"] if hour >= hours - patient["last_hours"] else {}
        )
        vitals["urine_output"] *= every
        yield from (reading(name, value, hour + minute / 60) for name, value in vitals.items())
    if "labs" in patient:
        labs = (usual["labs"] | patient["labs"]).items()
        yield from (reading(name, value, hours - 1.5) for name, value in labs if value is not None)


@pytest.mark.parametrize("minute", [1, 30, 60])
@pytest.mark.parametrize("patient", FOUND.get("patients", [None]), ids=lambda p: p and p["name"])
def test_each_patient_gets_the_expected_status_and_order(assessor, patient, minute):
    shared(CASES)
    readings, hours = chart_of(patient, FOUND["usual"], minute), patient["stay_hours"]
    finding = assessor.find(stay(readings, hours, patient["age"], patient["sex"]).case(hours - 1))
    assert finding.status in STATUSES[patient["expect"]]
    if "suggest" in patient:
        assert patient["suggest"] in finding.orders[:3]


@pytest.mark.parametrize(
    ("temperature", "pulse", "breaths", "systolic", "diastolic", "more", "hours"),
    [
        (37, 88, 18, 70, 42, {}, 24),
        (39.5, 85, 18, 85, 48, {}, 3),
        (37.5, 88, 28, 88, 50, {"gcs": 11}, 6),
        (35, 120, 28, 80, 45, {}, 1),
        (37, 88, 18, 60, 35, {}, 1),
        (37, 88, 18, 120, 70, {"spo2": 70}, 1),
    ],
)
def test_a_collapse_needs_attention_with_few_signs_and_at_its_first_charting(
    assessor, temperature, pulse, breaths, systolic, diastolic, more, hours
):
    shared(CASES)
    last = {"temperature": temperature, "heart_rate": pulse, "resp_rate": breaths}
    last |= {"sys_bp": systolic, "dias_bp": diastolic} | more
    patient = {"stay_hours": 24, "vitals_every": 1, "last_hours": hours, "last": last, "labs": {}}
    finding = assessor.find(stay(chart_of(patient, FOUND["usual"], 30), 24, 60, "male").case(23))
    assert finding.status.needs_attention
