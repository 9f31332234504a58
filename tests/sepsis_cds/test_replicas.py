"""Several services on one database. benchmarks/replica_faults.py does this with real processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest
from structlog.testing import capture_logs

from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.store.leases import SharedRateCap
from sepsis_engine import HOUR
from tests.sepsis_cds.harness import START, septic, well
from tests.sepsis_cds.state.test_episodes import SECOND, paths, story


@pytest.fixture
def replicas(hospital, database):
    ward = [septic(), *(well(f"w{number}", hours=2) for number in range(5))]
    first = hospital(*ward, database=database, paging=True)
    others = [first.replica() for _ in range(2)]
    yield first, *others
    for other in others:
        other.close()


def together(action, replicas):
    with ThreadPoolExecutor(len(replicas)) as pool:
        return list(pool.map(action, replicas))


def test_replicas_share_the_polls_and_score_and_page_once(replicas):
    h = replicas[0]
    for _ in range(3):
        together(lambda replica: run_once(replica.service.jobs), replicas)
        h.skip(minutes=30)
    searches = [r for r in h.requests if r.url.path.endswith("/Observation")]
    polls, sweeps, baselines = 6 * 3, 6, 6
    assert len(searches) == polls + sweeps + baselines
    assert (len(h.pages), len(h.audit("change"))) == (1, 1)
    for name in ("septic", "w0", "w4"):
        hours = [each.inputs.at for each in h.assessments(name) if each.kind != "update"]
        assert {later - earlier for earlier, later in pairwise(hours)} == {HOUR}


def test_a_token_a_seen_card_and_a_snooze_hold_on_every_replica(replicas):
    first, second, _ = replicas
    first.run()
    replies = together(
        lambda h: h.post("/cds-services/order-sign/feedback", {"feedback": []}, jti="same"),
        replicas,
    )
    assert sorted(reply.status_code for reply in replies) == [200, 401, 401]
    shown = [
        card
        for cards in together(lambda h: h.cards("septic", "order-select"), replicas)
        for card in cards
    ]
    assert len(shown) == 1
    first.respond(shown[0], reason="not_sepsis")
    assert second.cards("septic") == []


def test_the_request_cap_is_for_all_replicas_together(replicas):
    caps = [SharedRateCap(h.service.database, 20, lambda: START) for h in replicas]
    waits = sorted(
        wait for each in together(lambda cap: [cap(60) for _ in range(10)], caps) for wait in each
    )
    assert waits == pytest.approx([number // 2 / 10 for number in range(30)])


def test_a_stray_silent_replica_ends_no_episode_and_shows_as_a_fault(hospital, database):
    h = hospital(septic(), database=database, paging=SECOND).run()
    with closing(h.replica(mode="silent")) as stray, capture_logs() as logs:
        for _ in range(16 * 3):
            stray.run()
            h.run().skip(seconds=20)
        assert h.gauge("replicas_disagree") == 1
    assert [line["leading"] for line in logs if line["event"] == "replicas_disagree"][-1] is True
    assert (story(h), paths(h)) == (["raised", "escalated"], ["/in", "/rapid-response"])
    assert h.skip(seconds=10).run().gauge("replicas_disagree") == 0


def test_a_rolling_restart_hands_over_when_the_last_old_monitor_stops(hospital, database):
    old = hospital(septic(), database=database, paging=True, mode="live").run()
    with closing(old.replica(paging=old.table["paging"] | SECOND)) as new:
        assert not new.run().service.runner.membership.leads
        old.close()
        assert paths(new.run(15)) == ["/in", "/rapid-response"]
        assert new.gauge("replicas_disagree") == 0


@pytest.mark.parametrize("ahead", [0, 60, -600])
def test_an_old_pilots_settings_never_lead_a_live_site_whatever_its_clock(hospital, ahead):
    pilot = {"ICU": {"mode": "live"}, "4 West": {"mode": "live"}}
    h = hospital(well(unit="5 East"), paging=True).run()
    with closing(h.replica(mode="silent", units=pilot)) as stray:
        for _ in range(3):
            stray.skip(seconds=ahead).service.runner.membership.beat(monitors=True)
            h.skip(seconds=-ahead).service.runner.membership.beat(monitors=True)
            h.skip(seconds=10)
        assert [each.service.runner.membership.leads for each in (h, stray)] == [True, False]
        assert h.gauge("replicas_disagree") == 1
