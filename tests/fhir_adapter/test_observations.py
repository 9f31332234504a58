import json
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fhir_adapter.datatypes import resources
from fhir_adapter.observations import ObservationReader
from fhir_adapter.results import REASONS
from tests.fhir_adapter.samples import (
    AT,
    MOMENT,
    READER,
    component,
    concept,
    observation,
    outcome,
    values,
)
from tests.support import shared

CHICAGO = ObservationReader(READER.codes, ZoneInfo("America/Chicago"))


def lactate(value=4, **more):
    return observation("lactate", value, "mmol/L", **more)


@pytest.mark.parametrize("file", ["observations.json", "observations-field.json"])
def test_every_shared_case_gives_its_readings_in_either_order(file):
    cases = json.loads(shared(f"cases/{file}").read_text())
    assert cases
    for case in cases:
        entries = list(resources(case["bundle"]))
        for found in (values(entries), values(entries[::-1])):
            for variable, expected in case["expect"].items():
                assert found.get(variable, []) == pytest.approx(expected, rel=0.01), case["name"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4.2 mmol/L", 4.2),
        (" >15mmol/l ", 15),
        ("≤ 0.5\xa0mmol/L", 0.5),
        ("less than .5 mmol/L", 0.5),
        ("4,2 mmol/L", 4.2),
        ("GT 15 mmol/L", 15),
        ("lte0.5 mmol/L", 0.5),
        ("1,200 umol/L", 1.2),
        ("4.2", "no_unit"),
        ("2-4 mmol/L", "not_a_number"),
        ("4.2.1 mmol/L", "not_a_number"),
        ("4.2 mmol/L, hemolyzed", "unknown_unit"),
        ("see 4.2 mmol/L", "not_a_number"),
        ("NaN mmol/L", "not_a_number"),
        (" ", "no_value"),
    ],
)
def test_text_is_read_only_when_it_is_one_number_and_a_unit(text, expected):
    assert outcome(observation("lactate", valueString=text)) == expected


@pytest.mark.parametrize("sent", [True, False, float("nan"), float("inf"), 10**400, "inf", [4]])
def test_booleans_and_numbers_that_are_not_finite_are_refused(sent):
    assert outcome(lactate(sent)) == "not_a_number"
    assert outcome(observation("inr", valueInteger=sent)) == "not_a_number"


def test_integers_and_quoted_numbers_are_read():
    assert outcome(observation("gcs", valueInteger=14)) == 14
    assert outcome(lactate("4.5")) == outcome(lactate("4.5E+00")) == 4.5


def test_a_measured_zero_is_a_value_but_a_placeholder_is_not():
    assert outcome(observation("urine_output", 0, "mL")) == 0
    absent = observation("urine_output", 0, "mL", dataAbsentReason={"text": "not done"})
    assert outcome(absent) == "no_value"


def test_a_bound_is_kept_beside_what_was_sent():
    quantity = {"value": 1.5, "comparator": ">=", "unit": "mg/dL"}
    (value,) = READER.read(observation("crp", valueQuantity=quantity)).values
    assert value == ("crp", 15, "http://loinc.org|1988-5", ">=1.5", "mg/dL")
    assert (
        outcome(observation("crp", valueQuantity=quantity | {"comparator": "ad"})) == "not_a_number"
    )


@pytest.mark.parametrize(
    ("part", "answer", "expected"),
    [
        ("gcs_eye", {"coding": [{"code": "LA6555-2"}]}, 3),
        ("gcs_eye", {"text": "4 - Spontaneously"}, 4),
        ("gcs_eye", {"text": "V4"}, "not_a_number"),
        ("gcs_eye", {"text": "5"}, "implausible"),
        ("gcs_verbal", {"text": "Confused (4)"}, 4),
        ("gcs_verbal", {"text": "V4"}, 4),
        ("gcs_verbal", {"text": "4.0"}, 4),
        ("gcs_verbal", {"text": "3.5"}, "not_a_number"),
        ("gcs_verbal", {"text": "5 Confused"}, "conflicting_values"),
        ("gcs_verbal", {"text": "1.0 ET/Trach"}, "no_value"),
        ("gcs_verbal", {"text": "1T"}, "not_a_number"),
        ("gcs_verbal", {"text": "Intubated", "coding": [{"code": "LA6557-8"}]}, "no_value"),
        ("gcs_motor", {"coding": [{"code": "77", "display": "Obeys Commands"}]}, 6),
        ("gcs_motor", {"coding": [{"system": "urn:local", "code": "3"}]}, "not_a_number"),
        ("gcs_motor", {"coding": [{"code": "LA6556-0"}]}, "not_a_number"),
        ("gcs_motor", {"text": "Flexion"}, "not_a_number"),
        ("gcs", {"text": "14/15"}, 14),
        ("gcs", {"text": "13.5"}, "implausible"),
        ("gcs", {"text": "10T"}, "unknown_unit"),
    ],
)
def test_a_coma_score_answer_is_read_when_all_it_says_agrees(part, answer, expected):
    assert outcome(observation(part, valueCodeableConcept=answer)) == expected


def test_a_coma_score_is_added_up_from_a_panels_components():
    parts = [
        component("gcs_eye", valueString="To speech"),
        component("gcs_verbal", valueInteger=4),
        component("gcs_motor", 6, "{score}"),
    ]
    assert values([observation("35088-4", component=parts)]) == {"gcs": [13]}
    assert values([observation("gcs", 13, component=parts)]) == {"gcs": [13]}


def test_a_broken_component_spares_the_others():
    result = READER.read(observation("85354-9", component=[7, component("sys_bp", 90, "mmHg")]))
    assert [v.value for v in result.values] == [90]
    assert [r.reason for r in result.refusals] == ["malformed"]


def test_an_observation_gives_its_own_value_and_its_components():
    oximetry = observation("spo2", 93, "%", component=[component("fio2", 40, "%")])
    assert values([oximetry]) == {"spo2": [93], "fio2": [40]}


def test_a_pressure_written_as_text_is_split_and_gives_a_mean():
    found = values([observation("85354-9", valueString="120/60 mmHg")])
    assert found == {"sys_bp": [120], "dias_bp": [60], "mean_bp": [80]}


def test_two_values_of_one_variable_must_agree():
    def twice(second):
        return observation("sys_bp", 90, "mmHg", component=[component("sys_bp", second, "mmHg")])

    assert (outcome(twice(90)), outcome(twice(140))) == (90, "conflicting_values")


def test_a_component_under_a_standing_pressure_is_not_a_resting_one():
    standing = observation("85354-9 8460-8", component=[component("sys_bp", 90, "mmHg")])
    assert outcome(standing) == "conflicting_codes"


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"status": "preliminary"}, 4),
        ({"status": "Amended"}, 4),
        ({"status": None}, 4),
        ({"status": "registered"}, "pending"),
        ({"status": "ENTERED_IN_ERROR"}, "retracted"),
        ({"status": "cancelled", "effectiveDateTime": None}, "retracted"),
        ({"status": "deleted"}, "unknown_status"),
        ({"modifierExtension": [{"url": "urn:negated"}]}, "unknown_modifier"),
        ({"focus": [{"reference": "Patient/fetus"}]}, "not_the_patient"),
        ({"subject": {"reference": "Device/analyser"}}, "not_the_patient"),
        ({"specimen": {"display": "Cerebrospinal fluid"}}, "wrong_specimen"),
        ({"specimen": {"display": "Blood, Venous"}}, 4),
        ({"category": "laboratory", "note": 7, "referenceRange": {}}, 4),
    ],
)
def test_status_subject_and_specimen_decide_whether_a_value_counts(more, expected):
    assert outcome(lactate(**more)) == expected


def test_a_specimen_is_consulted_wherever_it_is_described():
    urine = {"resourceType": "Specimen", "id": "s", "type": concept("urn:sct|122575003")}
    assert outcome(lactate(specimen={"reference": "#s"}, contained=[urine])) == "wrong_specimen"
    assert values([lactate(specimen={"reference": "Specimen/s"}), urine]) == {}
    assert (
        outcome(lactate() | {"code": concept("lactate") | {"text": "Lactate, CSF"}})
        == "wrong_specimen"
    )


def test_a_local_codings_name_can_give_away_the_specimen():
    resource = lactate()
    resource["code"]["coding"].append({"system": "urn:lab", "code": "7", "display": "LACTATE CSF"})
    assert outcome(resource) == "wrong_specimen"


def test_a_blood_gas_must_not_be_venous_and_carbon_dioxide_must_be_arterial():
    arterial, venous = {"display": "Blood, Arterial"}, {"display": "Venous blood"}
    assert outcome(observation("11557-6", 40, "mmHg", specimen=arterial)) == 40
    assert outcome(observation("11557-6", 40, "mmHg")) == "different_test"
    assert outcome(observation("11558-4", 7.3)) == 7.3
    assert outcome(observation("11558-4", 7.3, specimen=venous)) == "wrong_specimen"


@pytest.mark.parametrize(
    "when",
    [
        {"effectiveInstant": "2026-03-01T10:15:00.000Z"},
        {"effectiveDateTime": "2026-03-01T15:45:00+05:30"},
        {"effectiveDateTime": "2026-03-01T04:15:00"},
        {"effectivePeriod": {"start": "2026-03-01T09:15:00Z", "end": AT}},
        {"effectivePeriod": {"start": AT}},
    ],
)
def test_every_way_to_write_a_moment_gives_it_in_utc(when):
    time = CHICAGO.read(lactate(**{"effectiveDateTime": None} | when)).time
    assert (time, time.utcoffset()) == (MOMENT, timedelta(0))


@pytest.mark.parametrize(
    ("when", "reason"),
    [
        ({"issued": AT}, "no_time"),
        ({"effectiveDateTime": "2026-03"}, "no_time"),
        ({"effectiveDateTime": "2026-02-30T10:00:00Z"}, "no_time"),
        ({"effectiveDateTime": "0001-01-01T00:00:00+14:00"}, "no_time"),
        ({"effectiveDateTime": "2026-03-08T02:30:00"}, "ambiguous_time"),
        ({"effectiveDateTime": "2026-11-01T01:30:00"}, "ambiguous_time"),
        ({"effectivePeriod": {"start": AT, "end": "2026-03-01T09:00:00Z"}}, "ambiguous_time"),
        ({"effectivePeriod": {"start": "2026-02-28T10:15:00Z", "end": AT}}, "long_period"),
    ],
)
def test_a_time_that_is_not_one_moment_is_refused(when, reason):
    urine = observation("urine_output", 900, "mL", **{"effectiveDateTime": None} | when)
    assert outcome(urine, CHICAGO) == reason


def test_a_time_without_an_offset_is_not_assumed_to_be_utc():
    assert outcome(lactate(effectiveDateTime="2026-03-01T10:15:00")) == "no_zone"


def test_a_value_is_known_from_its_issue():
    (reading,) = READER.read(lactate(issued="2026-03-01T11:15:00Z")).readings()
    assert (reading.time, reading.known) == (MOMENT, MOMENT + timedelta(hours=1))


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=9),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_observation_gives_values_or_fixed_reasons_and_never_raises(data):
    resource = lactate(
        issued=AT,
        meta={"versionId": "1", "lastUpdated": AT},
        specimen={"reference": "#s"},
        contained=[{"id": "s", "type": concept("urn:x|blood")}],
        category=[concept("urn:x|vital-signs")],
        component=[component("2708-6", 95, "%"), component("gcs_eye", valueString="4")],
    )
    for _ in range(2):
        node, key = data.draw(st.sampled_from(list(_places(resource))))
        node[key] = data.draw(JUNK)
    result = READER.read(resource)
    assert result.values or result.refusals
    assert {refusal.reason for refusal in result.refusals} <= set(REASONS)


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (observation("lactate", valueString="6.1 mmol/L (H)"), [6.1]),
        (observation("spo2", valueString="82% on RA"), [82]),
        (observation("dias_bp", 26), [26]),
        (observation("dias_bp", 10), []),
        (observation("urine_output", 2400, "mL{24h}"), []),
        (
            observation(
                "urine_output", valueQuantity={"value": 2, "code": "mL", "unit": "cc/kg/hr"}
            ),
            [],
        ),
        (
            observation(
                "urine_output",
                2400,
                "mL",
                effectiveDateTime=None,
                effectivePeriod={"start": "2026-02-28", "end": AT},
            ),
            [],
        ),
    ],
)
def test_a_remark_or_a_shocked_pressure_is_read_and_a_hidden_rate_is_not(sent, read):
    assert [value.value for value in READER.read(sent).values] == read
