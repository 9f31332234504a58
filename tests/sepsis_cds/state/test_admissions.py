from dataclasses import replace

import pytest

from sepsis_cds.audit.verify import verify
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail.chain import read_keys
from sepsis_engine import HOUR
from tests.sepsis_cds.harness import START, same_values, septic, well

both_dialects = pytest.mark.parametrize("epic", [False, True])


def movements(h):
    return [record["event"] for record in h.audit("monitoring") if record["event"] != "down"]


@both_dialects
def test_transfer_discharge_and_readmission_are_followed_and_audited(hospital, epic):
    h = hospital(well(), epic=epic).run()
    h.ehr.transfer("well", "4 West")
    assert h.run(60 if epic else 5).latest("well").inputs.unit == "4 West"

    h.ehr.discharge("well")
    scored = len(h.run(5).assessments("well"))
    assert len(h.skip(hours=3).run().assessments("well")) == scored

    first = h.latest("well").inputs.encounter_id
    h.ehr.admit(replace(well(), admitted=h.clock(), readings=()))
    assert h.run(5).latest("well").inputs.encounter_id != first
    assert movements(h) == ["admitted", "transferred", "left", "admitted"]


def test_nobody_is_discharged_by_an_outage(hospital):
    h = hospital(well()).run()
    h.ehr.faults.outage = True
    assert h.run(10).state("well").encounter is not None


def test_readings_from_the_emergency_department_before_admission_count(hospital):
    h = hospital(replace(septic(), admitted=START, readings=septic(until=0).readings)).run()
    assert h.latest("septic").result.tier == "high"


@both_dialects
def test_a_merged_patient_is_monitored_once_with_both_records_results(hospital, epic):
    h = hospital(well("kept"), replace(well("double"), readings=()), epic=epic)
    h.ehr.add("double", "wbc", 19, START - HOUR)
    h.run().ehr.merge("double", "kept")
    h.run(10)
    assert same_values(h.held("kept")) == same_values(h.ehr.truth("kept"))
    assert (h.state("double").merged_into, h.state("double").is_watched) == (
        h.state("kept").key,
        False,
    )
    h.cards("double")
    assert h.audit("hook")[-1]["assessment"] == h.latest("kept").id


def test_a_unit_that_is_off_is_not_read_or_scored_until_the_patient_moves(hospital):
    h = hospital(septic(unit="Labor ward"), units={"labor  WARD": {"mode": "off"}}).run(60)
    assert (h.held("septic"), h.assessments("septic"), h.cards("septic")) == ([], [], [])
    h.ehr.transfer("septic", "ICU")
    assert h.run(5).latest("septic").result.tier == "high"


def test_back_from_a_short_while_on_an_off_unit_the_next_hour_is_scored(hospital):
    h = hospital(well(unit="4 West", until=0), units={"Hospice": {"mode": "off"}}).run(5)
    for unit in ("Hospice", "4 West"):
        h.ehr.transfer("well", unit)
        h.run(5)
    h.run(45)
    assert h.clock().replace(minute=0) in [
        each.inputs.at for each in h.assessments("well") if each.kind == "hourly"
    ]


def test_after_a_merge_by_link_alone_the_old_records_admission_and_results_count(
    hospital, database
):
    h = hospital(septic("old"), replace(well("kept"), readings=()), database=database, paging=True)
    h.ehr.records["kept"].admissions.clear()
    h.respond(h.run().cards("old")[0], reason="comfort_care")
    h.ehr.records["kept"].replaces.append("old")
    link = {"link": [{"type": "replaced-by", "other": {"reference": "Patient/kept"}}]}
    h.alter = lambda resource: resource | link if resource.get("id") == "old" else resource
    h.skip(minutes=55).run(15)
    assert (h.latest("kept").result.tier, h.state("kept").reads.error) == ("high", None)
    assert same_values(h.held("kept")) == same_values(h.ehr.truth("old"))
    assert (h.cards("kept"), h.audit("hook")[-1]["rule"], len(h.pages)) == ([], "snoozed", 1)
    assert movements(h).count("merged") == 2
    with examining(database) as db:
        assert verify(db, read_keys([h.folder / "audit.key"])).sentences() == []
