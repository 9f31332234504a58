"""The feed and the polls together, with an engine that relays what the EHR charts."""

import json
from dataclasses import replace
from datetime import timedelta
from itertools import chain

import pytest

from sepsis_cds.files import load_stays
from sepsis_cds.ingest.feed_faults import feed_faults
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_engine import Reading
from tests.hl7v2 import labs, vitals
from tests.sepsis_cds.feed.relaying import relay, scores_by_route
from tests.sepsis_cds.harness import NORMAL_LABS, START, WELL, patient, well
from tests.support import mimic_stays

STEP = timedelta(minutes=5)


def busy(name="busy"):
    """Keeps every stream live."""
    times = [START + n * STEP for n in range(200)]
    values = {"heart_rate": 70, "sodium": 140}
    return replace(
        well(name),
        readings=[
            *well(name).readings,
            *(Reading(k, v, t, t) for t in times for k, v in values.items()),
        ],
    )


def searches(h, name="well"):
    return sum(
        "Observation" in r.url.path and r.url.params.get("patient") == name for r in h.requests
    )


def test_real_stays_get_the_same_scores_by_feed_by_polling_and_by_both(hospital, tmp_path):
    (tmp_path / "real.json").write_text(json.dumps(list(chain(*mimic_stays(3, 10, 23)))))
    scores = scores_by_route(hospital, list(load_stays([tmp_path / "real.json"])), hours=2)
    assert len({result.risk for _, result in scores["polling"]}) == 6
    assert scores["polling"] == scores["feed"] == scores["both"]


def test_a_healthy_feed_spares_the_polls_and_a_silent_one_brings_them_back_with_an_alarm(fed):
    h = relay(fed(well(), busy(), epic=True), 65)
    h.requests.clear()
    assert (searches(relay(h, 120)), h.gauge("feed_stands_in"), h.gauge("feed_silent")) == (0, 1, 0)
    assert (h.latest("well").result.tier, h.gauge("patients_unread")) == ("low", 0)
    assert 0 < searches(relay(h, 140)) < 8
    h.ehr.add("well", "lactate", 7, h.clock())
    assert (len(h.run(15).pages), h.gauge("feed_silent"), h.gauge("feed_stands_in")) == (1, 3, 0)
    assert all(a.inputs.gap is None for a in h.assessments("well"))


def test_a_backlog_in_the_engine_counts_as_silence(fed):
    h = relay(fed(well(), busy()), 10).skip(minutes=30)
    long_ago = h.clock() - 5 * STEP
    h.send(vitals("MRN-well", long_ago, WELL), labs("MRN-well", long_ago, NORMAL_LABS))
    assert h.gauge("feed_stands_in") == 0


def test_values_too_old_to_use_do_not_stand_in_for_polls(fed):
    h = fed(well(), busy())
    long_ago = h.clock() - timedelta(days=3)
    essential = NORMAL_LABS | WELL
    for minute in range(3):
        h.send(labs("MRN-well", h.skip(minutes=1).clock(), essential, long_ago + minute * STEP))
    with h.service.database.reading() as db:
        health = FeedHealth.read(db, h.service.settings.feed, h.clock())
    assert (health.stands_in, health.carried, health.too_old["heart_rate"]) == (False, {}, 3)
    assert any("too old" in fault.cause for fault in feed_faults(health, []))


@pytest.mark.parametrize(("may_lag", "stands_in"), [([], 0), (["lactate"], 1)])
def test_polling_goes_on_until_the_feed_has_carried_each_essential_value(fed, may_lag, stands_in):
    h = relay(fed(well(), busy(), feed={"may_lag": may_lag}), 15, but=["lactate"])
    assert h.gauge("feed_stands_in") == 1 - h.gauge('feed_lacking{variable="lactate"}') == stands_in


def test_values_that_only_a_poll_finds_bring_polling_back_for_the_patient_and_then_for_all(fed):
    h = relay(fed(well(), busy(), feed={"reconcile_hours": 1}), 65)
    h.ehr.add("well", "bands", 12, h.clock())
    relay(h, 65, but=["bands"]).requests.clear()
    assert (searches(relay(h, 10)), searches(h, "busy"), h.gauge("feed_stands_in")) == (2, 0, 1)
    for _ in range(2):
        h.ehr.add("well", "bands", 14, h.skip(seconds=1).clock())
        relay(h, 5, but=["bands"])
    assert (h.gauge("feed_stands_in"), h.gauge('feed_lacking{variable="bands"}')) == (0, 1)


def test_a_patient_whose_vital_signs_the_feed_does_not_bring_is_still_polled(fed):
    h = fed(patient("well", {}), busy())
    relay(h, 10).requests.clear()
    assert (searches(relay(h, 15)), h.gauge("feed_stands_in")) == (3, 1)


@pytest.mark.parametrize(
    "fault",
    [
        (b"mmol/L", b"furlongs"),
        (b"19550601", b"19550106"),
        (b"^^^HOSP", b"^^^LIS"),
        (b"MRN-well", b"MRN-unheard-of"),
        (b"2524-7^^LN", b"LAC2^Lactate POC^L"),
        (b"|F|", b"|R|"),
    ],
)
def test_a_result_that_the_feed_garbles_is_fetched_by_the_next_poll(fed, fault):
    h = relay(fed(well(), busy()), 10)
    h.ehr.add("well", "lactate", 7, h.clock())
    h.send(labs("MRN-well", h.clock(), {"lactate": 7}, born=well().birth_date).replace(*fault))
    assert len(relay(h, 5, but=["lactate"]).pages) == 1
    assert h.state("well").unreadable == {}


def test_one_laboratory_cannot_hide_anothers_silence(fed):
    h = relay(fed(well(), busy()), 10)
    h.send(*(labs("MRN-well", h.clock(), {"wbc": 7}, order=n + 1, f3="LIS") for n in range(20)))
    assert relay(h, 5).gauge("feed_stands_in") == 1
    assert (relay(h, 60).gauge("feed_stands_in"), h.gauge('feed_silent{stream="labs"}')) == (0, 1)
