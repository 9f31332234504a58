import time
from datetime import date, timedelta

import pytest

from sepsis_cds.monitor import schedule
from sepsis_cds.monitor.mortality import MortalityJob
from sepsis_cds.scoring import findings
from sepsis_cds.store.facts import Scores
from sepsis_cds.store.work import SCORE, Claim
from sepsis_engine import HOUR
from tests.sepsis_cds.harness import START, patient, septic, well


def timeline(h, name):
    return [(f"{a.inputs.at:%H:%M}", a.kind) for a in h.assessments(name)]


def test_scores_fall_on_the_hour_and_whenever_a_poll_brings_something_new(hospital):
    h = hospital(well(hours=2)).run(60)
    assert timeline(h, "well") == [
        ("11:00", "backfill"),
        ("12:00", "hourly"),
        ("12:32", "update"),
        ("13:00", "hourly"),
    ]
    assert [r["id"] for r in h.audit("assessment")] == sorted(a.id for a in h.assessments("well"))


def test_hours_missed_in_downtime_wait_for_their_readings_and_never_page(hospital):
    running = hospital(septic(hours=0), paging=True).run(245)
    stopped = hospital(septic(hours=0), paging=True).run().skip(minutes=245)
    stopped.restart()
    filled = [a for a in stopped.run().assessments("septic") if a.kind != "update"]
    live = [a for a in running.assessments("septic") if a.kind != "update"]
    assert [a.kind for a in filled] == ["backfill"] * 3 + ["hourly"]
    assert [a.result for a in filled] == [a.result for a in live]
    assert [r["assessment"] for r in stopped.audit("page")] == [filled[-1].id] * 2


def test_the_hour_is_scored_during_an_outage_as_unknown(hospital):
    h = hospital(well()).run(50)
    h.ehr.faults.outage = True
    (hour,) = [
        a for a in h.run(15).assessments("well") if a.inputs.at == START.replace(hour=13, minute=0)
    ]
    assert (hour.kind, hour.result.tier) == ("hourly", "unknown")


def test_a_result_stamped_slightly_ahead_of_our_clock_counts_once_its_time_comes(hospital):
    h = hospital(well())
    resource = {
        "resourceType": "Observation",
        "id": "early",
        "status": "final",
        "code": {"coding": [{"system": "http://loinc.org", "code": "8867-4"}]},
        "subject": {"reference": "Patient/well"},
        "effectiveDateTime": (START + timedelta(minutes=1)).isoformat(),
        "valueQuantity": {"value": 150, "unit": "/min"},
    }
    h.run().cards("well", prefetch={"vitals": resource})
    before = h.latest("well").result.risk
    assert h.run(5).latest("well").result.risk > before


@pytest.mark.parametrize(
    ("who", "why"),
    [
        (patient("p", born=date(2015, 1, 1)), "under_18"),
        (patient("p", born=None), "age_unknown"),
        (patient("p", {}), "too_little_data"),
        (patient("p", hours=30, until=-20), "stale_vitals"),
    ],
)
def test_a_patient_who_cannot_be_assessed_is_unknown_with_the_reason(hospital, who, why):
    verdict = hospital(who, polling={"history_hours": 0}).run().latest("p").result
    assert (verdict.tier, verdict.why_unknown, verdict.risk) == ("unknown", why, None)


def test_readings_and_assessments_survive_a_restart(hospital):
    h = hospital(well()).run()
    before = (h.held("well"), h.assessments("well"))
    h.restart()
    assert (h.run(5).held("well"), h.assessments("well")) == before


def test_the_scheduler_polls_and_scores_by_itself(hospital):
    h = hospital(well("a"), well("b"))
    hour = START.replace(minute=0) + HOUR

    def scored_through(moment):
        return all(
            (s := h.state(name)) and s.scores.through == moment and s.reads.polled for name in "ab"
        )

    with schedule.monitoring(h.service.jobs):
        for moment in (hour - HOUR, hour):
            h.clock.now = max(moment, START)
            for _ in range(600):
                if scored_through(moment):
                    break
                time.sleep(0.1)
    assert timeline(h, "a").count(("13:00", "hourly")) == 1


def test_what_was_known_before_a_poll_cannot_overtake_it(hospital):
    h = hospital(well())
    before = h.run().state("well")
    h.ehr.add("well", "lactate", 9.0, START)
    h.run(5).ehr.faults.outage = True
    stored = h.run(5).service.runner.current(before._replace(scores=Scores())).scores.latest
    assert (stored.inputs.revision, stored.result.tier) == (h.state("well").revision, "unknown")


def test_one_patient_who_cannot_be_scored_holds_up_no_other(hospital, monkeypatch):
    h = hospital(well("a"), well("b"), well("c")).run()
    faulty, case_of = h.state("b").key, findings.case_of

    def failing(inputs, *rest):
        assert inputs.patient != faulty
        return case_of(inputs, *rest)

    monkeypatch.setattr(findings, "case_of", failing)
    h.run(60)
    assert [("13:00", "hourly") in timeline(h, name) for name in "abc"] == [True, False, True]


def test_an_hour_that_a_dead_replica_had_claimed_is_scored_a_minute_later(hospital, database):
    h = hospital(well("a"), well("b"), well("c"), database=database).run(55).skip(minutes=3)
    assert len(h.service.runner.claim(Claim([SCORE], HOUR / 60, HOUR, most=2))) == 2
    assert sum(("13:00", "hourly") in timeline(h.run(), name) for name in "abc") == 1
    h.skip(minutes=1).run()
    assert [timeline(h, name).count(("13:00", "hourly")) for name in "abc"] == [1, 1, 1]


@pytest.mark.parametrize("minutes", [16, 70])
def test_what_a_very_slow_poll_brings_is_scored_as_soon_as_it_ends(hospital, monkeypatch, minutes):
    h = hospital(well()).run()
    h.ehr.add("well", "lactate", 9.0, START)
    search = h.service.ehr.observations

    def slow(*arguments, **named):
        h.skip(minutes=minutes)
        return search(*arguments, **named)

    monkeypatch.setattr(h.service.ehr, "observations", slow)
    h.skip(minutes=5).service.poller.poll_next()
    h.service.poller.store()
    assert h.latest("well").result.flags == ("high_lactate",)


def test_what_a_poll_brings_is_scored_at_once_ahead_of_those_who_are_due_on_the_hour(hospital):
    h = hospital(well("a"), well("b"), well("c")).run(55).skip(minutes=3, seconds=1)
    h.ehr.add("c", "lactate", 9.0, START)
    h.poll_now("c")
    assert [("13:00", "hourly") in timeline(h, name) for name in "abc"] == [False, False, True]


def test_a_fault_in_the_mortality_model_holds_up_no_sepsis_warning(hospital, monkeypatch):
    h = hospital(well(), mortality={"units": ["ICU"]}).run(55).skip(minutes=5)
    monkeypatch.setattr(MortalityJob, "_assess_if_due", None)
    h.ehr.add("well", "lactate", 9.0, h.clock())
    assert h.run().latest("well").result.flags == ("high_lactate",)


def test_a_new_result_is_scored_before_the_hourly_assessments_of_others(hospital, monkeypatch):
    h = hospital(well("a"), well("b"), well("c")).run()
    h.clock.now = START.replace(minute=0, second=30) + HOUR
    h.ehr.add("c", "heart_rate", 70, h.clock())
    runner, patient = h.service.runner, h.state("c")
    found = h.service.ehr.observations("c", h.clock() - HOUR).resources
    with runner.transaction([patient.key]) as transaction:
        transaction.store({patient.key: runner.observations.read(patient, found, {})})
    monkeypatch.setattr("sepsis_cds.monitor.scoring.TOGETHER", 1)
    h.service.scoring.score_next()
    assert [name for name in "abc" if h.latest(name).inputs.at > START] == ["c"]
