import uuid
from dataclasses import replace
from datetime import timedelta

import fhirkit
import httpx
import pytest

from fhir_adapter.config import FlowsheetWriteBack
from fhir_adapter.ehr import Ehr, EhrError
from fhir_adapter.write_back import WriteBack, flowsheet_observation, risk_assessment
from sepsis_cds.demo.ehr import Fault
from sepsis_engine.assessment import Tier
from sepsis_engine.uncertainty import Band
from tests.simulation import BASE, NOW, SHOCK, answered_by, bundle, readings_in

ROW = FlowsheetWriteBack(row="r")
SCORED = WriteBack(
    str(uuid.UUID(int=1)), SHOCK, "e", NOW, "0a1b", Tier.HIGH, 0.1234, Band(0.08, 0.19)
)
LAPSED = WriteBack(str(uuid.UUID(int=2)), SHOCK, "e", NOW, "0a1b", Tier.UNKNOWN, reason="no vitals")


@pytest.fixture
def score(hospital, connect):
    return replace(SCORED, encounter_id=connect(hospital).admission(SHOCK).id)


def test_nothing_is_written_unless_it_is_configured(hospital, connect, score):
    connect(hospital).write_back(score)
    assert hospital.written == []


def test_a_score_is_not_repeated_by_a_lost_answer_or_a_restart(hospital, connect, score):
    hospital.faults.queue(Fault.LOST_REPLY)
    connect(hospital, write_back=True).write_back(score)
    connect(hospital, write_back=True).write_back(score)
    assert hospital.faults.struck[Fault.LOST_REPLY] == len(hospital.written) == 1


def test_under_random_faults_each_score_lands_exactly_once(hospital, connect, score):
    ehr = connect(hospital, write_back=True)
    hospital.faults.at_random(0.15, seed=2)
    hospital.faults.queue(Fault.LOST_REPLY, 2)
    waiting = [
        replace(score, id=str(uuid.UUID(int=n)), at=NOW + timedelta(seconds=20 * n), risk=n / 100)
        for n in range(15)
    ]
    while waiting:
        try:
            ehr.write_back(waiting[-1])
            waiting.pop()
        except EhrError:
            pass
    assert len(hospital.written) == 15


def test_a_flowsheet_that_keeps_only_minutes_and_text_is_still_not_filed_twice():
    kept = flowsheet_observation(SCORED, ROW, "epic")
    kept |= {"effectiveDateTime": "2026-03-02T14:20:00Z", "valueString": "12.3"}
    del kept["valueQuantity"], kept["method"], kept["identifier"]
    methods = []
    ehr = answered_by(lambda r: methods.append(r.method) or bundle(kept), write_back=ROW)
    ehr.write_back(SCORED)
    assert methods == ["GET"]


def test_nothing_is_filed_when_the_search_for_a_duplicate_is_incomplete(epic, connect):
    epic.faults.withheld.add("vital-signs")
    with pytest.raises(EhrError, match="only part"):
        connect(epic, write_back=True).write_back(SCORED)
    assert epic.written == []


def test_a_wrong_flowsheet_row_is_a_lasting_error_with_epics_code(epic, tmp_path):
    config = epic.config(BASE, tmp_path).model_copy(update={"write_back": ROW})
    with pytest.raises(EhrError, match="59188") as raised:
        Ehr(config, clock=epic.clock, transport=epic.transport()).write_back(SCORED)
    assert not raised.value.transient


def test_a_sign_in_page_is_not_taken_for_a_score():
    ehr = answered_by(
        lambda r: bundle() if r.method == "GET" else httpx.Response(200, html="Sign in"),
        write_back={"kind": "risk-assessment"},
    )
    with pytest.raises(EhrError):
        ehr.write_back(SCORED)


def test_our_own_output_is_never_read_back(hospital, connect, score):
    ehr = connect(hospital, write_back=True)
    before = ehr.observations(SHOCK, None).resources
    ehr.write_back(score)
    after = ehr.observations(SHOCK, None).resources
    assert (len(after), readings_in(after)) == (len(before), readings_in(before))
    assert ehr.is_own_output(hospital.written[0])
    assert not any(map(ehr.is_own_output, [*before, None, "text"]))


def test_risk_is_written_in_percent():
    [prediction] = risk_assessment(SCORED)["prediction"]
    assert prediction["probabilityDecimal"] == 12.3
    assert "95% band 8.0% to 19.0%" in prediction["rationale"]
    assert flowsheet_observation(SCORED, ROW, "epic")["valueQuantity"]["value"] == 12.3


@pytest.mark.parametrize("lapsed", [LAPSED, replace(LAPSED, risk=0.01)])
def test_a_lapse_is_filed_as_not_assessed_with_no_number(lapsed):
    [prediction] = risk_assessment(lapsed)["prediction"]
    assert prediction["qualitativeRisk"] == {"text": "Not assessed"}
    assert "probabilityDecimal" not in prediction
    assert "no vitals" in prediction["rationale"]
    observation = flowsheet_observation(lapsed, ROW, "epic")
    assert (observation["valueString"], "valueQuantity" in observation) == ("Not assessed", False)


@pytest.mark.parametrize(
    "score",
    [SCORED, LAPSED, replace(SCORED, encounter_id=None), replace(SCORED, encounter_id="e" * 130)],
)
def test_scores_pass_fhirkits_validator(score):
    for resource in (risk_assessment(score), flowsheet_observation(score, ROW, "epic")):
        assert list(map(str, fhirkit.validate(resource))) == []
        assert fhirkit.validate(resource | {"status": None})


@pytest.mark.parametrize(
    ("score", "level"),
    [
        (SCORED, 4),
        (LAPSED, 99),
        (replace(SCORED, flags=("Shock",)), 5),
        (replace(SCORED, tier=Tier.LOW), 1),
    ],
)
def test_oracle_health_gets_a_performer_and_always_a_quantity(score, level):
    row = FlowsheetWriteBack(row="r", performer="Practitioner/7")
    filed = flowsheet_observation(score, row, "oracle")
    assert (filed["valueQuantity"], filed["performer"][0]["reference"]) == (
        {"value": level},
        "Practitioner/7",
    )
    assert list(fhirkit.validate(filed)) == []
