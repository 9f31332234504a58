import random
from datetime import timedelta
from unittest.mock import Mock

import pytest
from sqlalchemy.exc import OperationalError

from fhir_adapter.ehr import Ehr, EhrError
from sepsis_cds.demo.ehr import Fault
from sepsis_cds.ingest.observations import ObservationStore
from sepsis_cds.store import patient_writer, refusals
from sepsis_engine import HOUR
from sepsis_engine.assessment import Tier
from tests.sepsis_cds.harness import LONG_AGO, START, same_values, septic, well

both_dialects = pytest.mark.parametrize("epic", [False, True])


def lactates(h, patient_id="well", revision=None):
    held = h.held(patient_id, revision)
    return [r.value for r in held if r.variable == "lactate" and r.value != 1]


def observation(name, code, value, unit):
    return {
        "resourceType": "Observation",
        "id": name,
        "status": "final",
        "category": [{"coding": [{"code": "laboratory"}]}],
        "code": {"coding": [{"system": "http://loinc.org", "code": code}]},
        "effectiveDateTime": START.isoformat(),
        "valueQuantity": {"value": value, "unit": unit},
    }


@both_dialects
def test_a_poll_stores_what_the_ehr_has_and_a_second_adds_nothing(hospital, epic):
    h = hospital(well(), epic=epic).run()
    assert same_values(h.held("well")) == same_values(h.ehr.truth("well"))
    assert h.run(10).state("well").revision == 1


def test_a_correction_is_a_new_version_that_rescores_and_leaves_the_past_alone(hospital, database):
    h = hospital(well(), database=database)
    result = h.ehr.add("well", "lactate", 9.0, START - HOUR)
    before = h.run().latest("well")
    h.ehr.correct(result, 1.4)
    after = h.run(5).latest("well")
    assert (lactates(h), lactates(h, revision=before.inputs.revision)) == ([1.4], [9.0])
    assert after.inputs.at == h.clock()
    assert after.result.risk != before.result.risk


@both_dialects
@pytest.mark.parametrize("how", ["retract", "vanish"])
def test_a_result_that_is_withdrawn_or_deleted_stops_counting(hospital, epic, how):
    h = hospital(well(), epic=epic)
    result = h.ehr.add("well", "lactate", 9.0, START - HOUR)
    assert lactates(h.run()) == [9.0]
    getattr(h.ehr, how)(result)
    assert lactates(h.skip(minutes=55).run(5)) == []


def test_a_result_filed_long_after_its_specimen_is_caught_by_the_sweep(hospital):
    h = hospital(well(hours=12)).run()
    h.ehr.add("well", "lactate", 3.0, START - 10 * HOUR)
    assert lactates(h.skip(minutes=55).run(5)) == [3.0]


def test_a_partial_sweep_retracts_nothing_and_is_never_low(hospital):
    h = hospital(well(), epic=True)
    h.ehr.add("well", "lactate", 1.5, START - HOUR)
    h.run().ehr.faults.withheld.add("laboratory")
    assert lactates(h.skip(minutes=55).run(5)) == [1.5]
    assert h.latest("well").result.tier is Tier.UNKNOWN


def test_a_result_moved_to_another_time_counts_only_there(hospital):
    h = hospital(well())
    h.ehr.add_resource("well", observation("moved", "2524-7", 5, "mmol/L"))
    assert lactates(h.run()) == [5]
    h.ehr.records["well"].verbatim[0]["effectiveDateTime"] = (START - 90 * HOUR).isoformat()
    assert lactates(h.skip(minutes=55).run(5)) == []


def test_one_patients_failure_shows_as_stale_and_does_not_stall_the_ward(hospital):
    h = hospital(well("locked"), well("other")).run()
    h.ehr.faults.forbidden.add("locked")
    verdict = h.run(5).latest("locked").result
    assert (verdict.tier, verdict.why_unknown, verdict.risk) == ("unknown", "poll_failed", None)
    assert (h.latest("other").result.tier, h.state("other").reads.polled) == ("low", h.clock())
    h.ehr.faults.clear()
    assert h.run(5).latest("locked").result.tier is Tier.LOW
    events = [record["event"] for record in h.audit("monitoring")]
    assert events[-2:] == ["poll_failed", "poll_recovered"]


@pytest.mark.parametrize("step", ["read", "_stored"])
def test_a_fault_of_our_own_shows_as_stale_for_that_patient_alone(hospital, monkeypatch, step):
    h, sound = hospital(well("a"), well("b")).run(), getattr(ObservationStore, step)

    def faulty(*arguments):
        assert not any(getattr(each, "id", None) == "a" for each in arguments)
        return sound(*arguments)

    monkeypatch.setattr(ObservationStore, step, faulty)
    for name in "ab":
        h.ehr.add(name, "lactate", 1.5, START)
    assert h.run(5).latest("a").result.why_unknown == "poll_failed"
    assert lactates(h, "b") == [1.5]


def test_each_refusal_is_counted_once_however_often_it_is_polled(hospital, database):
    h = hospital(well(), database=database)
    h.ehr.add_resource("well", observation("a", "2524-7", 5, "furlongs"))
    h.ehr.add_resource("well", observation("b", "99999-9", 5, "m\0g"))
    with h.run(70).service.database.reading() as db:
        counted = {refusal.reason: times for refusal, times in refusals.since(db, LONG_AGO)}
    assert counted == {"unknown_unit": 1, "unmapped_code": 1}


def test_a_vanished_result_that_cannot_be_asked_about_stands_and_blocks_nothing(
    hospital, monkeypatch
):
    h = hospital(well())
    result = h.ehr.add("well", "lactate", 3.0, START - HOUR)
    h.run().ehr.vanish(result)
    h.ehr.add("well", "lactate", 6.0, START)
    monkeypatch.setattr(Ehr, "observation", Mock(side_effect=EhrError("forbidden")))
    assert (lactates(h.skip(minutes=55).run(5)), h.state("well").reads.error) == ([3.0, 6.0], None)


def test_polling_goes_on_when_the_clock_is_set_back(hospital):
    h = hospital(well()).skip(hours=2).run()
    assert h.skip(hours=-2).run().state("well").reads.polled == START
    assert h.latest("well").inputs.at == START.replace(minute=0)


class Killed(BaseException):
    pass


def test_after_every_kind_of_fault_and_a_restart_mid_poll_the_store_is_the_truth(
    hospital, monkeypatch, database
):
    names, rng = ["a", "b", "c"], random.Random(7)
    ward, epic = (well("a"), septic("b"), well("c", hours=8)), database.startswith("postgresql")
    h = hospital(*ward, epic=epic, database=database, ehr={"write_back": True})
    h.ehr.server.page_size = 10
    h.ehr.faults.at_random(0.04, seed=7)
    added = []
    for step in range(30):
        late = h.clock() - timedelta(minutes=rng.randint(0, 600))
        added.append(h.ehr.add(rng.choice(names), "lactate", rng.randint(5, 60) / 10, late))
        if step % 2:
            victim = added.pop(rng.randrange(len(added)))
            rng.choice([h.ehr.retract, h.ehr.vanish, lambda v: h.ehr.correct(v, 2.2)])(victim)
        h.ehr.faults.forbidden = {"c"} if 5 <= step < 10 else set()
        h.ehr.faults.outage = step in (20, 21)
        if step == 15:
            # With the readings written but not yet committed.
            with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
                patch.setattr(patient_writer, "save", Mock(side_effect=Killed))
                h.run(5)
            h.restart()
        h.run(5)
    struck = set(h.ehr.faults.struck)
    h.ehr.faults.clear()
    h.run(65)

    assert struck >= set(Fault) - {Fault.LOST_REPLY, Fault.TOKEN_REVOKED, Fault.PARTIAL_EXPORT}
    for name in names:
        assert same_values(h.held(name)) == same_values(h.ehr.truth(name))
        hours = [a.inputs.at for a in h.assessments(name) if a.kind != "update"]
        assert hours == [hours[0] + i * HOUR for i in range(len(hours))]
        assert h.clock() - hours[-1] < HOUR
    made = {record["id"]: record for record in h.audit("assessment")}
    delivered = [
        made[r["assessment"]] for r in h.audit("write_back") if r["outcome"] == "delivered"
    ]
    filed = [
        (each["subject"]["reference"], each.get("effectiveDateTime") or each["occurrenceDateTime"])
        for each in h.ehr.written
    ]
    assert len(set(filed)) == len(filed) <= len(delivered)
    assert {(h.state(who.removeprefix("Patient/")).key, at[:16]) for who, at in filed} == {
        (each["patient"], each["at"][:16]) for each in delivered
    }


def test_a_note_cut_short_in_the_middle_of_a_character_costs_no_value(hospital):
    def with_notes(body):
        for entry in body.get("entry", ()):
            entry["resource"]["note"] = [{"text": "Comfortable \ud83d"}]
        return body

    h = hospital(well())
    h.alter = with_notes
    assert h.run().state("well").reads.error is None
    assert same_values(h.held("well")) == same_values(h.ehr.truth("well"))


def test_a_passing_fault_in_the_database_costs_no_poll(hospital, monkeypatch):
    h = hospital(well()).run()
    h.ehr.add("well", "lactate", 7, h.skip(minutes=5).clock())
    with monkeypatch.context() as patch:
        patch.setattr(patient_writer, "save", Mock(side_effect=OperationalError("", (), OSError())))
        with pytest.raises(OperationalError):
            h.poll()
    assert h.skip(seconds=1).run().latest("well").result.status == "red_flag"
