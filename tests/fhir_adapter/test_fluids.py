from datetime import UTC

import pytest

from fhir_adapter.fluids import latest_weight
from fhir_adapter.mapping import CodeMap
from fhir_adapter.medications import DrugClasses
from fhir_adapter.treatments import Treatments


def given(name, **dosage):
    found = Treatments(CodeMap.load(), DrugClasses.load(), UTC)
    dose = {
        "resourceType": "MedicationAdministration",
        "status": "completed",
        "medicationCodeableConcept": {"text": name},
        "effectiveDateTime": "2026-03-01T12:00:00Z",
        "dosage": dosage,
    }
    found.read(dose, "p")
    return found.by_patient()["p"][0]


@pytest.mark.parametrize(
    ("name", "millilitres"),
    [
        ("Normosol-R bolus 2000 mL", 2000),
        ("sodium chloride 0.9 % bolus 1,000 mL", 1000),
        ("0.9% NaCl IV BOLUS 1.5 L", 1500),
        ("Lactated Ringer’s (LR) bolus", None),
        ("electrolyte-A (PLASMA-LYTE A) bolus 500mL over 30 min", 500),
        ("Hartmann's solution fluid challenge 250 ml", 250),
        ("Bolus in ED: lactated ringers 1000 cc", 1000),
        ("LR bolus 1 liter", 1000),
        ("LR bolus 1.000 mL", None),
        ("lactated ringers bolus 5 mL/kg (400 mL)", 400),
        ("normal saline bolus 999 mL/hr", None),
    ],
)
def test_a_bolus_of_isotonic_crystalloid_is_resuscitation(name, millilitres):
    assert (given(name).kind, given(name).millilitres) == ("fluid_bolus", millilitres)


@pytest.mark.parametrize(
    "name",
    [
        "amiodarone in sodium chloride 0.9% IV bolus",
        "sodium chloride 3% bolus 100 mL",
        "hypertonic saline bolus",
        "sodium chloride 0.45 % bolus",
        "1/2 NS bolus",
        "dextrose 5% and sodium chloride 0.9% bolus",
        "sodium chloride 0.9% flush bolus 10 mL",
        "magnesium sulfate 2 g/NS 50 mL bolus",
        "sodium chloride 0.9% with KCl 20 mEq bolus",
        "lactated ringers infusion 75 mL/hr",
        "albumin 5% bolus",
    ],
)
def test_a_carrier_or_another_solution_is_not(name):
    assert given(name).kind == "other_medication"


def test_a_word_that_is_not_recognised_leaves_the_question_open():
    assert given("diltiazem/NS bolus").kind == "unclear_fluid"


def test_the_dose_outranks_the_name_and_a_fast_infusion_is_a_bolus():
    assert given("LR bolus 1000 mL", dose={"value": 0.4, "unit": "L"}).millilitres == 400
    assert given("LR bolus 30 mL/kg").ml_per_kg == 30
    assert given("LR infusion", rateQuantity={"value": 999, "unit": "mL/hr"}).kind == "fluid_bolus"


def test_the_latest_weight_that_can_be_trusted_counts():
    def weight(day, value, unit, status="final"):
        return {
            "status": status,
            "code": {"coding": [{"system": "http://loinc.org", "code": "29463-7"}]},
            "effectiveDateTime": f"2026-03-0{day}T12:00:00Z",
            "valueQuantity": {"value": value, "unit": unit},
        }

    doubtful = [weight(3, 11, "stone"), weight(4, 7, "kg"), weight(5, 90, "kg", "entered-in-error")]
    found = latest_weight([weight(2, 154, "lb"), weight(1, 80, "kg"), *doubtful], UTC)
    assert found == pytest.approx(69.85, abs=0.01)


def test_two_bags_at_once_are_two_doses_and_an_unfinished_one_is_not_whole():
    concept = {
        "text": "sodium chloride 0.9 % bolus 1,200 mL",
        "coding": [{"code": "313002", "display": "sodium chloride 9 MG/ML Injectable Solution"}],
    }
    found = Treatments(CodeMap.load(), DrugClasses.load(), UTC)
    for number, status in enumerate(("completed", "completed", "stopped")):
        dose = {"resourceType": "MedicationAdministration", "id": f"d{number}", "status": status}
        when = {"effectiveDateTime": "2026-03-01T12:00:00Z"}
        found.read(dose | when | {"medicationCodeableConcept": concept}, "p")
    assert [each.millilitres for each in found.by_patient()["p"]] == [1200, 1200, None]
