"""The feed and the polls together, with an engine that relays what the EHR charts."""

import json
import statistics
from dataclasses import replace
from datetime import timedelta
from itertools import chain, pairwise

import pytest

from sepsis_cds.files import load_stays
from sepsis_cds.ingest.feed_faults import feed_faults
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.monitor import scoring
from sepsis_engine import Reading
from tests.hl7v2 import adt, labs, vitals
from tests.sepsis_cds.feed.relaying import relay, scores_by_route
from tests.sepsis_cds.harness import NORMAL_LABS, START, WELL, well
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


def test_real_stays_get_the_same_scores_by_feed_by_polling_and_by_both(hospital, tmp_path):
    (tmp_path / "real.json").write_text(json.dumps(list(chain(*mimic_stays(3, 10, 23)))))
    scores = scores_by_route(hospital, list(load_stays([tmp_path / "real.json"])), hours=2)
    assert len({result.risk for _, result in scores["polling"]}) == 6
    assert scores["polling"] == scores["feed"] == scores["both"]


def health_of(h):
    with h.service.database.reading() as db:
        return FeedHealth.read(db, h.service.settings.feed, h.clock())


def causes(h):
    return [fault.cause for fault in feed_faults(health_of(h), [])]


def polls_in(h, minutes, **relayed):
    """When the well patient was polled, in minutes from now."""
    began, polled = h.clock(), set()
    for _ in range(minutes // 5):
        polled.add(relay(h, 5, **relayed).state("well").reads.polled)
    return sorted((at - began) // timedelta(minutes=1) for at in polled if at > began)


def test_beside_a_healthy_feed_everyone_is_still_polled_every_fifteen_minutes(fed):
    h = relay(fed(well(), busy(), epic=True), 15)
    gaps = [later - earlier for earlier, later in pairwise(polls_in(h, 120))]
    assert (max(gaps), statistics.mode(gaps), h.gauge("feed_healthy")) == (15, 15, 1)
    assert all(a.inputs.gap is None for a in h.assessments("well"))


def test_a_silent_feed_brings_back_the_usual_interval_with_an_alarm(fed):
    h = relay(fed(well(), busy()), 15).run(15)
    assert (h.gauge("feed_silent"), h.gauge("feed_healthy")) == (3, 0)
    h.ehr.add("well", "lactate", 7, h.clock())
    assert len(h.run(5).pages) == 1


def test_a_result_that_a_live_feed_omits_is_paged_within_its_poll_and_raises_an_alarm(fed):
    h = relay(fed(well(unit="4 West"), busy()), 15)
    h.ehr.add("well", "lactate", 7, h.clock() + STEP / 5)
    assert len(relay(h, 15, but=["lactate"]).pages) == 1
    assert (h.gauge("feed_healthy"), h.gauge('feed_lacking{variable="lactate"}')) == (0, 1)
    assert causes(h) == ["polls found values of Lactate first, on 4 West"]


def test_after_a_miss_everyone_is_polled_at_the_usual_interval(fed):
    h = relay(fed(well(), busy()), 15)
    h.ehr.add("busy", "bands", 2, h.clock() + STEP / 5)
    assert polls_in(relay(h, 15, but=["bands"]), 20) == [5, 10, 15, 20]


def test_a_backlog_in_the_engine_counts_as_silence(fed):
    h = relay(fed(well(), busy()), 10).skip(minutes=30)
    long_ago = h.clock() - 5 * STEP
    h.send(vitals("MRN-well", long_ago, WELL), labs("MRN-well", long_ago, NORMAL_LABS))
    assert h.gauge('feed_silent{stream="labs"}') == 1


def test_an_engine_that_runs_behind_and_stamps_its_messages_anew_is_noticed(fed):
    h = relay(fed(well(), busy()), 15)
    for _ in range(4):
        now, then = h.skip(minutes=5).clock(), h.clock() - 18 * STEP
        late = vitals("MRN-busy", now, {"spo2": 97}, then), labs("MRN-busy", now, {"wbc": 7}, then)
        h.send(*late, adt("A08", "MRN-visitor", now, kind="O"))
    assert (h.gauge("feed_silent"), h.gauge("feed_healthy"), h.gauge("feed_lacking")) == (0, 0, 2)


def test_values_too_old_to_use_do_not_make_a_feed_healthy(fed):
    h = fed(well(), busy())
    long_ago = h.clock() - timedelta(days=3)
    for minute in range(3):
        sent = h.skip(minutes=1).clock()
        h.send(labs("MRN-well", sent, NORMAL_LABS | WELL, long_ago + minute * STEP))
    health = health_of(h)
    assert (health.is_healthy, health.counted("too_old")["heart_rate"]) == (False, 3)
    assert any("too old" in cause for cause in causes(h))


@pytest.mark.parametrize(
    ("fault", "minutes"),
    [
        ((b"mmol/L", b"furlongs"), 0),
        ((b"19550601", b"19550106"), 0),
        ((b"^^^HOSP", b"^^^LIS"), 15),
        ((b"MRN-well", b"MRN-unheard-of"), 15),
        ((b"2524-7^^LN", b"LAC2^Lactate POC^L"), 15),
        ((b"|F|", b"|R|"), 15),
    ],
)
def test_a_result_that_the_feed_garbles_is_fetched_by_a_poll(fed, fault, minutes):
    h = relay(fed(well(), busy()), 10)
    h.ehr.add("well", "lactate", 7, h.clock())
    h.send(labs("MRN-well", h.clock(), {"lactate": 7}, born=well().birth_date).replace(*fault))
    assert len(relay(h, minutes, but=["lactate"]).pages) == 1
    assert h.state("well").reads.unreadable == {}


def test_one_laboratorys_silence_is_a_fault_until_it_sends_again_or_is_retired(fed):
    h = relay(fed(well(), busy()), 10)
    h.send(*(labs("MRN-well", h.clock(), {"wbc": 7}, order=n + 1, f3="LIS") for n in range(20)))
    assert relay(h, 5).gauge("feed_silent") == 0
    for days in (0.05, 2, 20):
        now = h.skip(days=days).run().skip(minutes=5).clock()
        h.send(labs("MRN-well", now, {"wbc": 7}, order=f"own{days}"))
        assert list(health_of(h).silent_senders) == ["labs|LIS"]
    h.restart(feed=h.table["feed"] | {"retired_senders": ["LIS"]})
    assert h.gauge('feed_silent{stream="labs"}') == 0


def test_when_scoring_is_behind_a_red_flag_goes_first_even_if_it_recurs(fed, monkeypatch):
    h = fed(well("normal"), well("abnormal"), well("flagged"))
    h.send(labs("MRN-flagged", h.clock(), {"lactate": 6}, order="first"))
    h.skip(minutes=1).send(labs("MRN-flagged", h.clock(), {"lactate": 1}, order="second"))
    before = len(h.skip(minutes=1).audit("assessment"))
    sent = {"normal": {"sodium": 140}, "abnormal": {"sodium": 122}, "flagged": {"lactate": 7}}
    h.receive(*(labs(f"MRN-{name}", h.clock(), values) for name, values in sent.items()))
    monkeypatch.setattr("sepsis_cds.feed.inbox._TOGETHER", len(sent))
    h.service.feed.inbox.use_next()
    assert h.latest("flagged").result.flags == ("high_lactate",)
    monkeypatch.setattr(scoring, "TOGETHER", 1)
    for _ in range(2):
        h.service.scoring.score_next()
    order = [record["patient"] for record in h.audit("assessment")[before:]]
    assert order == [h.state(name).key for name in ("flagged", "abnormal", "normal")]


def test_while_the_inbox_keeps_up_a_result_is_scored_as_it_is_stored(fed):
    h = fed(well()).skip(minutes=1)
    h.receive(labs("MRN-well", h.clock(), {"sodium": 140})).service.feed.inbox.use_next()
    assert (h.latest("well").inputs.at, h.state("well").scores.unscored) == (h.clock(), None)
