import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from sepsis_cds.audit.retention import prune
from sepsis_cds.config.settings import Settings
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.service import open_service
from sepsis_cds.trail.chain import read_keys
from sepsis_engine import HOUR, InputError
from tests.sepsis_cds.audit.scenes import verified
from tests.sepsis_cds.harness import PAGER_URL, START, septic, well

SECOND = {"escalation": {"url": "https://pager.example/rapid-response"}}
LACTATE, CULTURES = "2524-7", "600-7"


def story(h):
    return [record["event"] for record in h.audit("episode")]


def paths(h):
    return [page.url.path for page in h.pages]


def desaturate(h, name="septic"):
    for minutes in (20, 0):
        h.ehr.add(name, "spo2", 79, h.clock() - minutes * HOUR / 60)
    return h.run(5)


def suggested(card):
    return [each["actions"][0]["resource"]["code"]["text"] for each in card.get("suggestions", ())]


def test_a_warning_is_raised_acknowledged_by_name_and_confirmed(hospital, database):
    h = hospital(septic(), well(), database=database).run()
    (card,) = h.cards("septic", user="Practitioner/nurse")
    assert "Nobody has answered" in card["detail"]
    h.run().respond(card, reason="acknowledged")
    (card,) = h.cards("septic", user="Practitioner/demo")
    assert "Acknowledged by Nurse Linden" in card["detail"]
    assert "acknowledged" not in [reason["code"] for reason in card["overrideReasons"]]
    h.respond(card, reason="suspected_sepsis")
    h.ehr.discharge("septic")
    assert story(h.run(5)) == ["raised", "acknowledged", "confirmed", "ended"]
    assert (h.state("well").episode, verified(h).problems) == (None, [])


def test_silent_mode_opens_no_episode_and_going_silent_holds_back_an_escalation(hospital):
    h = hospital(septic(), mode="silent", paging=SECOND).run(20)
    assert story(h) == []
    for mode in ("live", "silent"):
        h.restart(mode=mode)
        h.run()
    assert (story(h.run(20)), paths(h)) == (["raised"], ["/in"])
    h.restart(mode="live")
    assert paths(h.run()) == ["/in", "/rapid-response"]


def test_an_episode_ends_once_its_warning_has_long_cleared(hospital):
    h = hospital(well("septic"), paging={"episode_hours": 1}).run()
    assert story(desaturate(h).run(65)) == ["raised"]
    assert story(h.run(65)) == ["raised", "ended"]


def test_an_unanswered_warning_escalates_once_across_replicas_and_restarts(hospital, database):
    h = hospital(septic(), database=database, paging=SECOND).run().run(10)
    assert (paths(h), h.gauge("warnings_unanswered")) == (["/in"], 1)
    h.restart()
    h.skip(minutes=5)
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        opening = (
            open_service(h.service.settings, h.clock, httpx.MockTransport(h._route)) for _ in "abc"
        )
        replicas = [stack.enter_context(each) for each in opening]
        list(pool.map(lambda replica: run_once(replica.jobs), replicas))
    h.restart()
    assert (paths(h.run(30)), story(h)) == (["/in", "/rapid-response"], ["raised", "escalated"])
    assert json.loads(h.pages[1].content)["escalation"]


def test_an_answer_stops_the_escalation_and_a_red_flag_needs_another(hospital):
    h = hospital(septic(), paging=SECOND).run()
    reply = h.answer_page(h.pages[0], "acknowledged", name="Ann Lee")
    assert (reply.json()["applied"], paths(h.run(20))) == (True, ["/in"])
    assert "Acknowledged by Ann Lee" in h.cards("septic")[0]["detail"]

    late = desaturate(h).answer_page(h.pages[0], "not_sepsis").json()
    assert (late["applied"], "graver warning has come" in late["note"]) == (False, True)
    assert paths(h.run(15)) == ["/in", "/in", "/rapid-response"]
    assert story(h) == ["raised", "acknowledged", "warned", "unheeded", "escalated"]


def test_an_escalation_that_is_still_unsent_is_dropped_by_an_answer(hospital):
    h = hospital(septic(), paging=SECOND).run()
    h.pager_status = 503
    h.run(15).answer_page(h.pages[0], "acknowledged")
    assert h.run(5).audit("page")[-1]["outcome"] == "answered"


def test_each_unit_has_its_own_destinations_and_headers(hospital, tmp_path):
    for name in ("site", "west"):
        (tmp_path / name).write_text(f"Bearer {name}\n")
    west = {
        "paging": {"url": "https://pager.example/west", "authorization_file": tmp_path / "west"},
        "escalation": {"url": "https://pager.example/west-charge"},
        "escalate_minutes": 5,
    }
    paging = {"authorization_file": tmp_path / "site"}
    h = (
        hospital(septic(), septic("w", unit="West"), paging=paging, units={"west": west})
        .run()
        .run(5)
    )
    assert {page.url.path: page.headers.get("Authorization") for page in h.pages} == {
        "/in": "Bearer site",
        "/west": "Bearer west",
        "/west-charge": None,
    }
    assert "Bearer" not in str(h.service.settings.without_secrets())
    (tmp_path / "west").write_text("Authorization: Bearer west")
    with pytest.raises(InputError, match="only the header's value"):
        h.restart()
    with pytest.raises(ValueError, match=r"needs \[paging\] too"):
        Settings.model_validate(h.table | {"paging": None})


def test_a_pagers_answer_must_be_signed_fresh_and_for_the_open_episode(hospital):
    h = hospital(septic(), paging=True).run()
    (page,) = h.pages
    url = json.loads(page.content)["answer_url"]
    assert h.client.post(url, json={"answer": "not_sepsis"}).status_code == 401
    assert h.client.post(url, content=page.content, headers=page.headers).status_code == 400
    assert h.answer_page(page, "not_sepsis", signed_at=START - HOUR).status_code == 401
    assert h.answer_page(page, "not_sepsis", episode="other").json()["applied"] is False
    assert (page.url, story(h)) == (PAGER_URL, ["raised"])

    h.answer_page(page, "not_sepsis")
    h.skip(minutes=1).answer_page(page, "resume")
    h.skip(minutes=1).answer_page(page, "not_sepsis", signed_at=START)
    assert [(s["user"], s["reason"]) for s in h.audit("snooze")] == [
        ("pager:4711", "not_sepsis"),
        ("pager:4711", "resume"),
    ]


def test_a_dismissal_snoozes_and_a_new_red_flag_opens_another_episode(hospital):
    h = hospital(septic(), paging=SECOND).run()
    h.respond(h.cards("septic")[0], reason="not_sepsis")
    assert (h.run(20).cards("septic"), paths(h)) == ([], ["/in"])
    assert story(desaturate(h)) == ["raised", "dismissed", "raised"]
    assert len({record["id"] for record in h.audit("episode")}) == len(h.pages) == 2


def test_an_answer_to_an_older_card_is_not_dropped_without_a_word(hospital):
    h = hospital(septic()).run()
    (older,) = h.cards("septic")
    (note,) = desaturate(h).respond(older, reason="not_sepsis").json()["notes"]
    assert "still needs an answer" in note
    assert (h.cards("septic")[0]["indicator"], story(h)[-1]) == ("critical", "unheeded")


def test_a_double_click_is_recorded_once(hospital):
    h = hospital(septic()).run()
    (card,) = h.cards("septic")
    for _ in range(2):
        h.skip(seconds=0.3).respond(card, reason="will_reassess")
    assert [len(h.audit(kind)) for kind in ("feedback", "snooze", "episode")] == [1, 1, 2]


def test_an_episode_follows_its_patient_through_a_merge(hospital):
    h = hospital(septic("old"), septic("kept", hours=0, until=0), paging=SECOND).run()
    h.ehr.merge("old", "kept")
    assert h.run(5).answer_page(h.pages[0], "acknowledged").json()["applied"]
    assert (story(h.run(20)), paths(h)) == (
        ["raised", "ended", "continued", "acknowledged"],
        ["/in"],
    )


def test_orders_just_signed_are_not_offered_again_and_answer_the_warning(hospital):
    h = hospital(septic()).run()
    assert suggested(h.cards("septic")[0])[:2] == ["Lactate", "Blood cultures"]
    h.sign("septic", LACTATE, CULTURES)
    assert not {"Lactate", "Blood cultures"} & {
        *suggested(h.cards("septic", user="Practitioner/b")[0])
    }
    assert h.audit("episode")[-1]["via"] == "orders"

    h.ehr.order_lab("septic", CULTURES, "Blood cultures")
    assert list(h.run(5).state("septic").reads.signed) == [f"http://loinc.org|{LACTATE}"]
    offered = suggested(h.run(15).cards("septic")[0])
    assert ("Lactate" in offered, "Blood cultures" in offered) == (True, False)


def test_where_orders_are_withheld_signed_ones_are_remembered_longer(hospital):
    h = hospital(septic())
    h.ehr.faults.withheld.add("ServiceRequest")
    h.run().sign("septic", CULTURES)
    assert "Blood cultures" not in suggested(h.run(30).cards("septic")[0])


def test_a_merge_keeps_an_unanswered_red_flag_and_a_bundle(hospital):
    h = hospital(septic("old"), septic("kept"), paging=SECOND).run()
    for name, answer in (("old", "acknowledged"), ("kept", "suspected_sepsis")):
        h.respond(h.cards(name)[0], reason=answer)
    desaturate(h, "old").ehr.merge("old", "kept")
    episode = h.run(20).state("kept").episode
    assert (episode.acknowledged, bool(episode.bundle), paths(h)[-1]) == (
        None,
        True,
        "/rapid-response",
    )


def test_resuming_on_an_older_notice_does_not_answer_a_red_flag(hospital):
    h = hospital(septic(), paging=SECOND).run()
    h.respond(h.cards("septic")[0], reason="not_sepsis")
    (notice,) = h.cards("septic", user="Practitioner/b")
    desaturate(h).respond(notice, reason="resume")
    assert paths(h.run(15))[-1] == "/rapid-response"


def test_an_older_page_cannot_undo_a_colleagues_confirmation_however_often_it_is_sent(hospital):
    h = hospital(septic(), paging=True).run()
    h.respond(h.skip(minutes=1).cards("septic")[0], reason="suspected_sepsis")
    replies = [h.skip(seconds=s).answer_page(h.pages[0], "not_sepsis").json() for s in (1, 0, 1)]
    assert all("confirmed since" in reply["note"] for reply in replies)
    assert story(h) == ["raised", "confirmed", "unheeded"]


def test_a_page_and_its_escalation_outlast_any_outage_and_go_within_a_minute_of_its_end(hospital):
    h = hospital(septic(), paging=SECOND)
    h.pager_status = 503
    assert story(h.run().run(15).skip(hours=3).run()) == ["raised"]
    h.pager_status = 200
    keys = {page.headers["Idempotency-Key"] for page in h.pages}
    h.pages.clear()
    assert sorted(paths(h.skip(seconds=30).run())) == ["/in", "/rapid-response"]
    assert {page.headers["Idempotency-Key"] for page in h.run(60).pages} == keys
    assert (story(h), len(h.pages)) == (["raised", "escalated"], 2)


def test_suspecting_sepsis_again_ends_a_snooze(hospital):
    h = hospital(septic(), paging=True).run()
    for answer in ("suspected_sepsis", "will_reassess", "suspected_sepsis"):
        h.skip(minutes=1).answer_page(h.pages[0], answer)
    assert h.cards("septic")[0]["indicator"] == "warning"


def test_the_trail_verifies_after_episodes_and_names_are_pruned(hospital):
    h = hospital(septic(), paging=True).run()
    h.answer_page(h.pages[0], "suspected_sepsis", name="Ann Lee")
    h.run().ehr.discharge("septic")
    h.run(5).skip(hours=2).run()
    service, keys, before = h.service, read_keys([h.folder / "audit.key"]), h.skip(days=1).clock()
    while prune(service.database, service.chain, keys, before, before):
        pass
    assert (story(h), h.state("septic"), verified(h).problems) == ([], None, [])
