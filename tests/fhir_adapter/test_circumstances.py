from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhir_adapter.circumstances import CircumstanceReader, Circumstances, history_at
from fhir_adapter.history_rules import HistoryRules
from sepsis_engine import InputError, Reading
from tests.sepsis_cds import in_context
from tests.sepsis_cds.in_context import condition, prescription

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
RULES = HistoryRules.load()
SNOMED = "http://snomed.info/sct"


def ago(days):
    return (NOW - timedelta(days)).isoformat()


def order(name, **more):
    return in_context.order(name, **{"authoredOn": ago(0.1)} | more)


def shown(*resources, rules=RULES):
    dated = CircumstanceReader(rules, UTC).read(resources)
    return [each.key for each in history_at(dated, (), NOW, NOW - timedelta(1)).circumstances]


@pytest.mark.parametrize(
    ("resources", "holds"),
    [
        ([condition("N18.6")], True),
        ([condition("Z992")], True),
        ([condition("46177005", system=SNOMED)], True),
        ([condition("1", "ESRD", system="urn:local")], True),
        ([condition("1", "Family history of ESRD", system="urn:local")], False),
        ([condition("5856", system="urn:oid:1.2.3")], False),
        ([condition("N18.4")], False),
        *(([condition("N18.6", verification=v)], False) for v in ("refuted", "provisional", "odd")),
        ([condition("N18.6", status="resolved")], False),
        ([condition("N18.6", clinicalStatus=None)], False),
        ([condition("N18.6", recordedDate=ago(-2))], False),
        ([condition("N18.6", status="resolved", abatementDateTime=ago(-9))], True),
        ([condition("N18.6"), condition("Z94.0")], False),
        ([condition("N18.6"), condition("1", "Kidney transplant", system="urn:local")], False),
        (
            [
                condition("N18.6", recordedDate=ago(9), onsetDateTime=ago(900)),
                condition("Z94.0", recordedDate=ago(90)),
            ],
            False,
        ),
        (
            [condition("N18.6", recordedDate=ago(90)), condition("Z94.0", recordedDate=ago(9))],
            False,
        ),
        ([condition("N18.6", recordedDate=ago(9)), condition("Z94.0", recordedDate=ago(90))], True),
    ],
)
def test_dialysis_is_only_what_a_standing_diagnosis_says(resources, holds):
    assert shown(*resources) == ["dialysis"] * holds


@pytest.mark.parametrize(
    ("resources", "holds"),
    [
        ([condition("Z3A.36")], True),
        ([condition("Z3A.19")], False),
        ([condition("Z3A.00")], False),
        ([condition("Z3A.18", recordedDate=ago(21))], True),
        ([condition("Z3A.36", recordedDate=ago(30))], True),
        ([condition("Z3A.36", recordedDate=ago(60))], False),
        ([condition("Z34.93")], True),
        ([condition("Z3A.36", recordedDate=ago(3), onsetDateTime=ago(900))], False),
        ([condition("Z3A.39", status="resolved", abatementDateTime=ago(2))], True),
        ([condition("Z3A.39", status="resolved", abatementDateTime=ago(4))], False),
        (
            [condition("Z3A.38", recordedDate=ago(9)), condition("Z37.0", recordedDate=ago(4))],
            False,
        ),
        (
            [condition("Z3A.38", recordedDate=ago(9)), condition("Z37.0", recordedDate=ago(900))],
            True,
        ),
    ],
)
def test_pregnancy_runs_from_20_weeks_to_3_days_after_delivery(resources, holds):
    assert shown(*resources) == ["pregnancy"] * holds


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("warfarin (COUMADIN) tablet 5 mg", "warfarin"),
        ("heparin 25,000 units in 0.45% NaCl 250 mL", "heparin_infusion"),
        ("Heparin drip", "heparin_infusion"),
        ("heparin (porcine) injection 5,000 Units", None),
        ("heparin 5000 units subcutaneous every 8 hours", None),
        ("heparin flush 100 units/mL", None),
        ("heparin 2 units/mL in sodium chloride infusion", None),
        ("enoxaparin 40 mg", None),
        ("apixaban (ELIQUIS) tablet 5 mg", "direct_anticoagulant"),
        ("apixaban 10 mg", "direct_anticoagulant"),
        ("apixaban 2.5 mg", None),
        ("rivaroxaban 20 mg", "direct_anticoagulant"),
        ("rivaroxaban 10 mg", None),
    ],
)
def test_a_flush_or_a_preventive_dose_is_no_anticoagulation(name, key):
    assert shown(prescription(name)) == [key] * bool(key)


def test_a_medication_counts_while_it_is_prescribed_or_soon_after_a_dose():
    home = {"intent": "plan", "category": [{"coding": [{"code": "community"}]}]}
    assert shown(prescription("warfarin", **home)) == ["warfarin"]
    for wrong in ({"status": "stopped"}, {"status": "on-hold"}, {"doNotPerform": True}):
        assert shown(prescription("warfarin", **wrong)) == []
    by_rate = {"dosageInstruction": [{"doseAndRate": [{"rateQuantity": {"value": 18}}]}]}
    assert shown(prescription("heparin", **by_rate)) == ["heparin_infusion"]
    dose = prescription("warfarin", resourceType="MedicationAdministration", status="completed")
    assert [shown(dose | {"effectiveDateTime": ago(d)}) for d in (2, 4)] == [["warfarin"], []]


@pytest.mark.parametrize(
    ("request_", "holds"),
    [
        (order("Comfort measures only"), True),
        (order("DNR - Comfort Care Only", authoredOn=ago(0.5)), True),
        (order("Code status: Do Not Resuscitate, comfort measures only (CMO)"), True),
        (order("Comfort measures only", authoredOn=None), False),
        (order("Comfort measures only - discontinued"), False),
        (order("DNR, not yet comfort measures only"), False),
        (order("Family meeting re comfort measures only"), False),
        (order("Do not resuscitate"), False),
        (order("DNR Comfort Care Arrest"), False),
        (order("Inpatient consult to palliative care"), False),
        (order("Palliative consult: discuss comfort measures only"), False),
        (order("Comfort measures in labour"), False),
        (order("Comfort measures only", status="revoked"), False),
        (order("Comfort measures only", intent="proposal"), False),
        (order("Comfort measures only", authoredOn=ago(30)), False),
        (order("Comfort measures only", occurrenceDateTime=ago(-1)), False),
    ],
)
def test_only_this_stays_order_for_comfort_measures_only_counts(request_, holds):
    assert shown(request_) == ["comfort_measures"] * holds


def test_sepsis_that_was_left_on_the_problem_list_is_not_this_stays():
    assert [shown(condition("A41.9", recordedDate=ago(d))) for d in (1, 30)] == [["sepsis"], []]
    assert shown(condition("A41.9")) == []
    assert shown(condition("A41.9", recordedDate=ago(0.5), onsetDateTime=ago(700))) == []


def test_the_baseline_is_the_best_result_from_before_the_illness_and_only_if_abnormal():
    def baselines(*results):
        values = (Reading(n, v, NOW - timedelta(days), NOW) for n, v, days in results)
        return {each.variable: each.value for each in RULES.baseline.of(values, NOW)}

    kidney = [("creatinine", 2.3, 60), ("creatinine", 5.0, 20)]
    outside = [("creatinine", 0.9, 400), ("creatinine", 3.0, 2)]
    platelets = [("platelets", 70, 30), ("platelets", 40, 90)]
    assert baselines(*kidney, *outside, *platelets) == {"creatinine": 2.3, "platelets": 70}
    assert baselines(*kidney, ("creatinine", 0.9, -1)) == {}
    assert baselines(("platelets", 170, 30), ("lactate", 5, 30), ("creatinine", 3, 6)) == {}


def test_a_site_adds_its_own_codes_and_a_slip_names_the_key(tmp_path):
    file = tmp_path / "history.toml"
    file.write_text('circumstances.comfort_measures.orders.codes = ["urn:local|COD7"]')
    local = order("Level 4") | {"code": {"coding": [{"system": "urn:local", "code": "COD7"}]}}
    assert shown(local, rules=HistoryRules.load(file)) == ["comfort_measures"]
    file.write_text('circumstances.dialysis.diagnosis.icd = ["N19"]')
    with pytest.raises(InputError, match=r"dialysis\.diagnosis"):
        HistoryRules.load(file)


_JUNK = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | st.just("9999-12-31"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)
_FIELDS = "code clinicalStatus verificationStatus recordedDate abatementDateTime status intent"
_FIELDS += " dosageInstruction dosage authoredOn effectiveDateTime encounter onsetDateTime"


@given(st.dictionaries(st.sampled_from(_FIELDS.split()), _JUNK))
def test_a_malformed_resource_never_fails_the_reader(changes):
    dose = prescription("warfarin", resourceType="MedicationAdministration", status="completed")
    whole = (condition("Z3A.30"), condition("A41"), dose, order("Comfort measures only"))
    found = shown(*(each | changes for each in (*whole, prescription("warfarin"))))
    assert set(found) <= {"pregnancy", "sepsis", "warfarin", "comfort_measures"}


@pytest.mark.parametrize("step", [1, -1])
def test_in_files_a_recoded_condition_no_longer_shows_what_it_did(step):
    whose = {"id": "c", "subject": {"reference": "Patient/p"}}
    versions = [
        condition(code, meta={"lastUpdated": ago(days)}, **whose)
        for code, days in (("N18.6", 9), ("N18.2", 3))
    ]
    found = Circumstances(CircumstanceReader(RULES, UTC), UTC)
    found.add(versions[0])
    assert found.by_patient({}, {})["p"]
    for each in versions[::step]:
        found.add(each)
    assert found.by_patient({}, {}) == {}
