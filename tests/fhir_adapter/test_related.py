import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhir_adapter.json_text import decode
from tests.fhir_adapter.samples import (
    READER,
    component,
    concept,
    observation,
    patient,
    report,
    values,
)

BARE = {"subject": None, "effectiveDateTime": None}


def test_contained_results_take_their_reports_patient_time_and_id():
    reports = [
        report(name, observation("lactate", n, "mmol/L", **BARE))
        for n, name in [(2, "r"), (3, "s")]
    ]
    read = [(r.id, r.patient_id, r.readings()[0].value) for r in READER.read_all(reports)]
    assert read == [("r#a", "p", 2), ("s#a", "p", 3)]


def test_a_withdrawn_report_withdraws_its_results_and_a_result_it_only_cites_is_not_read():
    lactate, cited = (
        observation("lactate", 5, "mmol/L"),
        observation("lactate", 9, "mmol/L", id="b"),
    )
    assert values([report("r", lactate, cited)]) == {"lactate": [5]}
    assert values([report("r", lactate, status="entered-in-error")]) == {}


def test_a_reports_specimen_and_vessel_apply_to_its_results():
    fluid = {"resourceType": "Specimen", "id": "s", "type": {"text": "CSF"}}
    of_fluid = report(
        "r", observation("lactate", 7, "mmol/L"), fluid, specimen=[{"reference": "#s"}]
    )
    gas = observation("11557-6", 50, "mmHg")
    assert values([of_fluid, report("v", gas, code=concept("24339-4"))]) == {}
    assert values([report("a", gas, code=concept("24336-0"))]) == {"paco2": [50]}


@pytest.mark.parametrize(
    ("subject", "whose"),
    [
        ({"identifier": {"system": "urn:mrn", "value": "7"}}, "p"),
        ({"reference": "Patient?identifier=urn%3Amrn%7C7"}, "p"),
        ({"reference": "https://ehr.example/fhir/Patient?identifier=urn:other|7"}, "q"),
        ({"identifier": {"value": "7"}}, None),
        ({"identifier": {"system": "urn:mrn", "value": "8"}}, None),
        ({"type": "Device", "identifier": {"system": "urn:mrn", "value": "7"}}, None),
    ],
)
def test_a_subject_named_by_identifier_is_the_one_patient_who_has_it(subject, whose):
    people = [
        patient(n, identifier=[{"system": s, "value": "7"}])
        for n, s in [("p", "urn:mrn"), ("q", "urn:other")]
    ]
    (result,) = READER.read_all([observation("lactate", 5, "mmol/L", subject=subject), *people])
    assert result.patient_id == whose


@pytest.mark.parametrize(("systolic", "diastolic", "read"), [(82, 138, 0), (58, 60, 2)])
def test_pressures_that_are_plainly_swapped_are_both_refused(systolic, diastolic, read):
    parts = [component("sys_bp", systolic, "mmHg"), component("dias_bp", diastolic, "mmHg")]
    assert len(READER.read(observation("85354-9", component=parts)).values) == read


@given(st.text(st.sampled_from('\\ud83d\ud83d\ude00a\U0001f600"'), max_size=12))
def test_json_keeps_every_whole_character_and_replaces_every_half(text):
    sent = json.dumps(text)
    whole = json.loads(sent).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert decode(sent) == decode(sent.encode()) == whole
