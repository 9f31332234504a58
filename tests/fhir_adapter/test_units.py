import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhir_adapter.tables import UNITS, variable_of
from fhir_adapter.unit_grammar import meaning
from fhir_adapter.units import CONVERSIONS
from sepsis_engine import READABLE
from tests.fhir_adapter.samples import observation, outcome

UCUM = "http://unitsofmeasure.org"
ACCEPTED = [
    (test, unit) for test, units in CONVERSIONS.items() for unit in units if "gcs" not in test
]


@pytest.mark.parametrize(
    ("test", "number", "spellings", "expected"),
    [
        ("temperature", 100.4, "[degF];degF;°F;ºF;℉;Deg. F;?F;Â°F;fahrenheit;degrees F", 38),
        ("temperature", 38, "Cel;CEL;degC;°C;℃;C;deg c;Celsius", 38),
        ("temperature", 311.15, "K;kelvin", 38),
        ("creatinine", 176.8, "umol/L;µmol/L;μmol/l;mcmol/L;UMOL/L;micromole per liter", 2),
        ("wbc", 14.2, "10*3/uL;K/µL;k/mm3;x10^3/uL;10E3/mcL;10³/mm³;Thousand/uL;K/CUMM", 14.2),
        ("wbc", 14.2, "10*9/L;x10^9/L;×10⁹/L;10E9/L;x10(9)/L;G/L;/nL;10*3{cells}/uL", 14.2),
        ("wbc", 14.2, "giga.l-1;10*3.uL-1;10+3/ul;109/L;E9/l;1000/µL;10^3 mm-3;x10⁹ L⁻¹", 14.2),
        ("lactate", 4.2, "mmol.L-1;MMOLL;umol/mL;mmol·l⁻¹;mEq.L-1;mval/l", 4.2),
        ("creatinine", 2, "mg.dL-1;MGDL;mg/100 mL;mg/dL{creat}", 2),
        ("heart_rate", 90, "min-1;beats.min-1;{beats}", 90),
        ("wbc", 12400, "/uL;cells/mm3;{cells}/uL;10*6/L;#/uL", 12.4),
        ("platelets", 88000, "/mm3;cells/µL", 88),
        ("heart_rate", 90, "/min;bpm;BPM;{beats}/min;beats per minute;1/min;{H.B.}/min", 90),
        ("sys_bp", 120, "mm[Hg];mmHg;MM HG;torr", 120),
        ("paco2", 5.3, "kPa;KPA", 39.75),
        ("glucose", 10, "mmol/L;mM;millimoles per litre", 180.16),
        ("glucose", 1.8, "g/L;G/L", 180),
        ("magnesium", 2, "mEq/L;meq/l", 2.43),
        ("magnesium", 1, "mmol/L", 2.43),
        ("hemoglobin", 95, "g/L;G/L", 9.5),
        ("hemoglobin", 6, "mmol/L", 9.67),
        ("bilirubin_total", 34.2, "umol/L", 2),
        ("phosphate", 1, "mmol/L", 3.1),
        ("potassium", 15.64, "mg/dL", 4),
        ("urea", 60, "mg/dL;mg%", 28),
        ("crp", 89, "mg/L;mcg/mL", 89),
        ("spo2", 0.91, "1;fraction;{ratio}", 91),
        ("bands", 12, "%;percent;/100{WBCs}", 12),
        ("urine_output", 0.25, "L;liter", 250),
        ("urine_hourly", 40, "mL/h;cc/hr", 40),
        ("aptt", 35, "s;sec;Seconds", 35),
        ("ph", 7.31, "[pH];pH;units;1", 7.31),
    ],
)
def test_every_spelling_of_a_unit_gives_the_same_value(test, number, spellings, expected):
    for unit in spellings.split(";"):
        assert outcome(observation(test, number, unit)) == pytest.approx(expected, rel=2e-3), unit


@pytest.mark.parametrize(
    ("test", "number", "unit", "reason"),
    [
        ("wbc", 14.2, "10*3/mL", "unknown_unit"),
        ("wbc", 14.2, "g/L", "unknown_unit"),
        ("wbc", 14.2, "/uL", "implausible"),
        ("wbc", 14200, "K/uL", "implausible"),
        ("bands", 1, "1", "implausible"),
        ("bands", 1.8, "10*3/uL", "unknown_unit"),
        ("crp", 90, "nmol/L", "unknown_unit"),
        ("pt", 80, "%", "unknown_unit"),
        ("fio2", 40, "L/min", "unknown_unit"),
        ("fio2", 0.4, "%", "implausible"),
        ("urine_output", 40, "mL/h", "unknown_unit"),
        ("temperature", 37, "[degF]", "implausible"),
        ("temperature", 37, None, "no_unit"),
        ("glucose", 25, None, "no_unit"),
        ("mean_bp", 12, None, "no_unit"),
    ],
)
def test_a_doubtful_unit_is_refused(test, number, unit, reason):
    assert outcome(observation(test, number, unit)) == reason


@pytest.mark.parametrize(
    ("test", "number", "expected"),
    [("heart_rate", 90, 90), ("fio2", 0.4, 40), ("fio2", 40, 40), ("sys_bp", 120, 120)],
)
def test_a_number_with_one_possible_unit_needs_none(test, number, expected):
    assert outcome(observation(test, number)) == expected


@pytest.mark.parametrize(
    ("test", "quantity", "expected"),
    [
        ("crp", {"code": "mg/L", "unit": "mg/dL", "system": UCUM}, "conflicting_units"),
        ("crp", {"code": "mg/L", "unit": "nmol/L", "system": UCUM}, "conflicting_units"),
        ("crp", {"code": "mg/L", "unit": "see lab", "system": UCUM}, 4),
        ("crp", {"code": "mg/kg", "unit": "mg/L", "system": UCUM}, "unknown_unit"),
        ("crp", {"code": "258797006", "unit": "mg/dL", "system": "http://snomed.info/sct"}, 40),
        ("lactate", {"code": "mmol/L", "unit": "mEq/L"}, 4),
        ("magnesium", {"code": "mmol/L", "unit": "mEq/L"}, "conflicting_units"),
        ("inr", {"code": "1", "system": "urn:local"}, "unknown_unit"),
    ],
)
def test_a_unit_code_counts_unless_its_display_contradicts_it(test, quantity, expected):
    assert outcome(observation(test, valueQuantity={"value": 4} | quantity)) == expected


def test_no_spelling_stands_for_two_units():
    meanings = {}
    for unit, spellings in UNITS["spellings"].items():
        for spelling in (unit, *spellings):
            assert meanings.setdefault(meaning(spelling), unit) == unit


def test_each_variable_accepts_its_own_unit_unchanged():
    for name, variable in READABLE.items():
        assert CONVERSIONS[name][variable.unit].apply(7) == 7


@given(
    st.sampled_from(ACCEPTED),
    st.floats(0.15, 0.95),
    st.sampled_from([str, str.upper, " {} ".format]),
)
def test_a_plausible_value_survives_a_trip_through_any_accepted_unit(accepted, share, restyle):
    test, unit = accepted
    low, high = READABLE[variable_of(test)].plausible
    value, conversion = low + share * (high - low), CONVERSIONS[test][unit]
    sent = value / conversion.factor - conversion.offset
    assert outcome(observation(test, sent, restyle(unit))) == pytest.approx(value, abs=1e-5)


@given(st.sampled_from(ACCEPTED), st.floats() | st.integers(), st.none() | st.text(max_size=8))
def test_whatever_is_sent_is_plausible_or_refused(accepted, number, other_unit):
    test, unit = accepted
    read = outcome(observation(test, number, other_unit or unit))
    assert isinstance(read, str) or READABLE[variable_of(test)].is_plausible(read)


@pytest.mark.parametrize(
    ("test", "number", "unit", "normal", "expected"),
    [
        ("creatinine", 8, "mg/dL", {"low": 6, "high": 12}, "conflicting_units"),
        ("lactate", 18, "mmol/L", {"low": 4.5, "high": 19.8}, "conflicting_units"),
        ("crp", 9, "mg/L", {"high": 0.5}, "conflicting_units"),
        ("magnesium", 1, "mg/dL", {"text": "0.7 - 1.0"}, "conflicting_units"),
        ("lactate", 6.2, "mg/dL", {"text": "0.5 - 2.2 mmol/L"}, "conflicting_units"),
        ("lactate", 6.2, "mg/dL", {"text": "0,5 to 2,2"}, "conflicting_units"),
        ("lactate", 6.2, "mmol/L", {"text": "0.5-2.2 mmol/L"}, 6.2),
        ("crp", 9, "mg/L", {"high": 1}, 9),
        ("creatinine", 0.3, "mg/dL", {"low": 0.2, "high": 0.4}, 0.3),
        ("inr", 3, "1", {"low": 2.5, "high": 3.5}, 3),
        ("glucose", 90, "mg/dL", {"low": "x", "high": []}, 90),
    ],
)
def test_a_reference_range_that_fits_only_another_unit_refuses_the_value(
    test, number, unit, normal, expected
):
    sent = {edge: value if edge == "text" else {"value": value} for edge, value in normal.items()}
    assert outcome(observation(test, number, unit, referenceRange=[sent])) == expected
