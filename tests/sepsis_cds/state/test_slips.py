"""A slip of the finger can be undone, and erases nothing."""

import pytest

from tests.sepsis_cds.audit.scenes import shocked, verified
from tests.sepsis_cds.harness import well
from tests.sepsis_cds.state.test_episodes import SECOND, desaturate, paths, story


def answer(h, *answers, **more):
    for each in answers:
        reply = h.skip(minutes=1).answer_page(h.pages[0], each, **more)
        assert reply.json()["applied"]
        h.run()
    return h.state("shocked").episode


@pytest.mark.parametrize("undoing", ["resume", "suspected_sepsis"])
def test_a_dismissal_that_is_undone_leaves_the_confirmation_and_its_deadlines(hospital, undoing):
    h = hospital(shocked(), paging=True).run()
    before = answer(h, "suspected_sepsis")
    assert (bool(before.bundle), answer(h, "not_sepsis").bundle) == (True, ())
    after = answer(h, undoing)
    assert (after.confirmed, after.bundle) == (before.confirmed, before.bundle)
    assert verified(h).problems == []


def test_resuming_is_no_acknowledgement_so_the_warning_still_escalates(hospital):
    h = hospital(shocked(), paging=SECOND).run()
    assert answer(h, "not_sepsis", "resume").acknowledged is None
    assert paths(h.run(15)) == ["/in", "/rapid-response"]


@pytest.mark.parametrize(("first", "escalates"), [((), True), (("acknowledged",), False)])
def test_a_withdrawn_confirmation_stops_the_bundle_and_snoozes_nothing(hospital, first, escalates):
    h = hospital(shocked(), paging=SECOND).run()
    episode = answer(h, *first, "suspected_sepsis", "withdraw_confirmation")
    assert (episode.confirmed, episode.dismissed, episode.bundle) == (None, None, ())
    assert (story(h)[-1], h.cards("shocked")[0]["indicator"]) == ("withdrawn", "critical")
    assert ("/rapid-response" in paths(h.run(15))) is escalates
    assert answer(h, "suspected_sepsis").confirmed.at == h.clock()


@pytest.mark.parametrize("given", ["will_reassess", "already_treating"])
def test_a_comment_is_kept_even_if_its_answer_changes_no_episode(hospital, given):
    h = hospital(shocked(), paging=True).run()
    answer(h, "suspected_sepsis")
    answer(h, given, comment="Fluids are running")
    assert [each.get("comment") for each in h.audit("episode")][-1] == "Fluids are running"


@pytest.mark.parametrize("mode", ["silent", "off"])
def test_a_warning_that_spends_an_hour_on_another_unit_escalates_on_return(hospital, mode):
    h = hospital(shocked(), paging=SECOND, units={"Theatre": {"mode": mode}}).run()
    h.ehr.transfer("shocked", "Theatre")
    assert paths(h.run(60)) == ["/in"]
    h.ehr.transfer("shocked", "ICU")
    assert paths(h.run(5)) == ["/in", "/rapid-response"]


@pytest.mark.parametrize("meanwhile", ["discharged", "answered"])
def test_a_page_that_an_outage_held_up_is_not_sent_once_it_is_moot(hospital, meanwhile):
    h = hospital(shocked(), paging=SECOND)
    h.pager_status = 503
    h.run().run(100)
    if meanwhile == "discharged":
        h.ehr.discharge("shocked")
    else:
        h.respond(h.cards("shocked")[0], reason="acknowledged")
    h.pager_status, tried = 200, len(h.skip(minutes=1).pages)
    assert (tried > 0, len(h.run(10).pages)) == (True, tried)


def test_resuming_restores_a_confirmation_that_had_no_warning_or_has_a_newer_one(hospital):
    h = hospital(well("shocked"), paging={"episode_hours": 1}).run()
    before = answer(desaturate(h, "shocked"), "suspected_sepsis")
    answer(h.run(150), "not_sepsis")
    h.ehr.add("shocked", "lactate", 6, h.run(60).clock())
    assert h.run(5).state("shocked").episode.confirmed is None
    assert h.answer_page(h.pages[-1], "resume").json()["applied"]
    assert h.state("shocked").episode.confirmed == before.confirmed


def test_after_days_on_a_unit_that_is_off_an_old_warning_pages_nobody(hospital):
    h = hospital(well("shocked", until=80), paging=SECOND, units={"Rehab": {"mode": "off"}}).run()
    desaturate(h, "shocked").ehr.transfer("shocked", "Rehab")
    h.run(5).skip(hours=72).ehr.transfer("shocked", "ICU")
    assert (paths(h.run(10)), story(h)) == (["/in"], ["raised", "ended"])
