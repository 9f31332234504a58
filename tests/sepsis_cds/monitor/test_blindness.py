"""Ordinary faults that must not leave the monitor looking healthy while it is blind."""

import pytest

from fhir_adapter.ehr import EhrError, Found
from sepsis_engine import HOUR
from tests.sepsis_cds.audit.scenes import verified
from tests.sepsis_cds.harness import START, same_values, septic, well


def hours_of(h, name):
    return [a for a in h.assessments(name) if a.kind != "update"]


@pytest.mark.parametrize("jump", [8 * HOUR, 365 * 24 * HOUR, -8 * HOUR])
def test_a_clock_that_jumps_for_one_cycle_stops_nothing_afterwards(hospital, database, jump):
    both = (well(hours=6), septic(hours=6))
    h = hospital(*both, epic=True, paging=True, database=database, ehr={"write_back": True}).run()
    with h.our_clock_off(jump):
        h.run()
    h.ehr.add("well", "lactate", 9.0, START - 5 * HOUR)
    filed = len(h.ehr.written)
    assert h.run(5).latest("well").result.flags == ("high_lactate",)

    h.ehr.add("well", "creatinine", 3.0, START - 5 * HOUR)
    h.run(120)
    assert [(a.inputs.at.hour, a.result.tier) for a in hours_of(h, "septic") if a.kind == "hourly"][
        -2:
    ] == [(13, "high"), (14, "high")]
    assert set(same_values(h.ehr.truth("well"))) <= set(same_values(h.held("well")))
    assert len(h.ehr.written) >= filed + 4
    assert sum(b'"septic"' in page.content for page in h.pages) == 1
    assert "left" not in [record["event"] for record in h.audit("monitoring")]
    assert verified(h).problems == []


def test_a_poll_that_fails_after_the_clock_was_ahead_is_not_hidden(hospital):
    h = hospital(well()).run()
    with h.our_clock_off(8 * HOUR):
        h.run()
    h.ehr.faults.outage = True
    assert h.run(5).latest("well").result.why_unknown == "poll_failed"


def test_a_clock_that_is_set_back_does_not_turn_a_red_flag_into_low(hospital):
    h = hospital(well(hours=8))
    h.ehr.add("well", "lactate", 9.0, START)
    with h.run().our_clock_off(-2 * HOUR):
        assert h.run().latest("well").result.why_unknown == "wrong_clock"
        assert h.state("well").scores.last_warning.flagged


def test_a_small_correction_of_the_clock_keeps_no_old_score_on_show(hospital):
    h = hospital(well()).run(30)
    h.skip(minutes=-9).ehr.add("well", "lactate", 9.0, START)
    assert h.run().latest("well").result.flags == ("high_lactate",)


def test_a_new_warning_after_a_long_downtime_pages_again(hospital):
    h = hospital(well(until=40), paging=True)
    h.ehr.add("well", "lactate", 9.0, START)
    h.run().skip(hours=30).ehr.add("well", "lactate", 8.0, h.clock())
    assert len(h.run().pages) == 2


def test_a_merge_before_a_page_is_sent_does_not_lose_it(hospital):
    units = {"ICU": {"mode": "live"}}
    h = hospital(septic(), well("kept"), epic=True, paging=True, mode="silent", units=units)
    h.pager_status = 503
    h.run().ehr.merge("septic", "kept")
    h.pager_status = 200
    h.skip(minutes=1).run()
    assert h.audit("page")[-1]["outcome"] == "delivered"


def test_on_stopping_what_was_read_is_stored_and_the_rest_are_due_at_once(hospital):
    h = hospital(well("a"), well("b")).run().skip(minutes=5)
    h.service.poller.poll_next()
    h.service.poller.stop()
    assert sum(h.state(name).reads.polled == h.clock() for name in "ab") == 1
    h.restart()
    assert {h.poll().state(name).reads.polled for name in "ab"} == {h.clock()}


def test_a_sweep_that_the_ehr_cuts_short_is_made_again_in_slices(hospital, monkeypatch):
    h = hospital(well(hours=20)).run()
    search = h.service.ehr.observations

    def cut_short(patient_id, since, until=None, **rest):
        too_long = (until or h.clock()) - since > 12 * HOUR
        return Found([], False) if too_long else search(patient_id, since, until=until, **rest)

    monkeypatch.setattr(h.service.ehr, "observations", cut_short)
    h.ehr.add("well", "lactate", 9.0, START - 4 * HOUR)
    assert h.run(80).latest("well").result.flags == ("high_lactate",)


def test_one_tick_a_year_ahead_deletes_nothing(hospital):
    h = hospital(well())
    h.restart(audit=h.table["audit"] | {"retention_days": 30})
    before = h.run().audit("assessment")
    h.skip(days=365).run().skip(days=-365).run(120)
    assert h.audit("assessment")[: len(before)] == before
    assert h.audit("pruning") == []


def refusing_long_searches(h, monkeypatch, longest):
    search = h.service.ehr.observations

    def limited(patient_id, since, until=None, **rest):
        if (until or h.clock()) - since > longest:
            raise EhrError("timeout")
        return search(patient_id, since, until=until, **rest)

    monkeypatch.setattr(h.service.ehr, "observations", limited)


@pytest.mark.parametrize("known_before", [True, False])
def test_a_window_too_large_for_one_search_is_swept_in_slices(hospital, monkeypatch, known_before):
    h = hospital(well(hours=40))
    if known_before:
        h.run()
    refusing_long_searches(h, monkeypatch, 12 * HOUR)
    h.ehr.add("well", "creatinine", 1.1, START - 20 * HOUR)
    assert same_values(h.run(80).held("well")) == same_values(h.ehr.truth("well"))
    assert h.latest("well").result.tier == "low"


def test_a_sweep_that_never_finishes_blocks_no_value_and_is_not_hidden(hospital, monkeypatch):
    h = hospital(well("a"), well("b")).run()
    refusing_long_searches(h, monkeypatch, 4 * HOUR)
    h.run(65).ehr.add("a", "lactate", 9.0, h.clock())
    assert h.run(5).latest("a").result.flags == ("high_lactate",)
    assert h.run(120).latest("b").result.why_unknown == "incomplete"
    assert h.gauge("oldest_sweep_age_seconds") > 3 * 3600


def test_a_value_that_only_a_clock_ahead_had_counted_never_leaves_the_patient_low(hospital):
    h = hospital(well()).run()
    issued_ahead = {
        "resourceType": "Observation",
        "id": "issued-ahead",
        "status": "final",
        "code": {"coding": [{"system": "http://loinc.org", "code": "2524-7"}]},
        "effectiveDateTime": START.isoformat(),
        "issued": (START + 3 * HOUR).isoformat(),
        "valueQuantity": {"value": 7, "unit": "mmol/L"},
    }
    h.ehr.add_resource("well", issued_ahead)
    assert h.skip(hours=4).run().latest("well").result.flags
    assert h.skip(hours=-4).run(10).latest("well").result.why_unknown == "future_values"


def test_values_dated_hours_ahead_are_reported_and_never_leave_the_patient_low(hospital):
    h = hospital(well()).run()
    ahead = {
        "resourceType": "Observation",
        "id": "ahead",
        "status": "final",
        "code": {"coding": [{"system": "http://loinc.org", "code": "8480-6"}]},
        "effectiveDateTime": (START + 5 * HOUR).isoformat(),
        "valueQuantity": {"value": 70, "unit": "mm[Hg]"},
    }
    h.ehr.add_resource("well", ahead)
    assert h.run(5).latest("well").result.why_unknown == "future_values"
    assert h.gauge('patients_unread{reason="future_values"}') == 1
    assert "in the future" in str(h.cards("well"))
    h.ehr.records["well"].verbatim[0]["status"] = "entered-in-error"
    assert h.run(5).latest("well").result.tier == "low"


@pytest.mark.parametrize("epic", [False, True])
def test_a_census_that_omits_the_admitted_raises_an_alarm(hospital, epic):
    h = hospital(well("a"), well("b"), epic=epic).run(5)
    census, h.service.ehr.census = h.service.ehr.census, dict
    h.run(10)
    assert (h.gauge("patients_omitted"), h.gauge('duty_failing{duty="census"}')) == (2, 1)
    assert h.state("a").reads.polled == h.clock()
    h.service.ehr.census = census
    assert h.run(5).gauge("patients_omitted") == h.gauge("duty_failing") == 0


def test_a_failed_poll_at_restart_costs_no_missed_hour(hospital):
    h = hospital(well(until=70)).run().skip(hours=60)
    h.ehr.faults.outage = True
    assert h.run().gauge("patients_to_backfill") == 1
    h.ehr.faults.clear()
    filled = [a for a in hours_of(h.run(20), "well") if a.kind == "backfill"]
    assert (len(filled), {a.result.tier for a in filled}) == (2 + 59, {"low"})
    assert same_values(h.held("well")) == same_values(h.ehr.truth("well"))
    assert h.gauge("patients_to_backfill") == 0


def test_every_present_score_and_page_comes_before_any_missed_hour(hospital):
    others = [well(f"well-{number}", hours=8) for number in range(30)]
    h = hospital(*others, septic(hours=8), paging=True).run()
    kinds = [record["kind"] for record in h.audit("assessment")]
    assert kinds == ["hourly"] * 31 + ["backfill"] * 31 * 7
    assert h.audit("page")[0]["assessment"] <= 31
