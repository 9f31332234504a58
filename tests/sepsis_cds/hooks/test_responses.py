from dataclasses import replace
from datetime import timedelta

import pytest

from sepsis_engine import HOUR
from tests.sepsis_cds.harness import START, septic


@pytest.fixture
def warned(hospital, database):
    h = hospital(septic(), database=database, polling={"history_hours": 0}).run()
    return h, h.cards("septic")[0]


def test_feedback_is_tied_to_its_card_user_and_orders_and_counts_once(warned):
    h, card = warned
    accepted = [{"id": card["suggestions"][0]["uuid"]}]
    for _ in range(2):
        assert h.respond(card, "accepted", acceptedSuggestions=accepted).status_code == 200
    (record,) = h.audit("feedback")
    assert (record["uuid"], record["user"]) == (card["uuid"], "Practitioner/a")
    assert record["orders"] == ["lactate"]


def test_an_override_snoozes_for_its_set_time_even_across_a_restart(warned):
    h, card = warned
    h.respond(card, reason="will_reassess")
    h.restart()
    assert h.skip(minutes=115).run().cards("septic") == []
    assert h.run(10).cards("septic")[0]["indicator"] == "warning"


def test_a_dismissal_without_a_known_reason_snoozes_nothing(warned):
    h, card = warned
    h.respond(card, reason="other")
    assert len(h.cards("septic")) == 1


@pytest.mark.parametrize("given", [START, START - 99 * HOUR])
def test_late_feedback_snoozes_from_when_it_was_given(warned, given):
    h, card = warned
    h.skip(hours=3).run().respond(card, reason="will_reassess", at=given)
    assert len(h.cards("septic")) == 1


def test_a_timestamp_in_the_future_cannot_lengthen_a_snooze(warned):
    h, card = warned
    h.respond(card, reason="will_reassess", at=START + 99 * HOUR)
    assert h.audit("snooze")[0]["until"] == (START + 2 * HOUR).isoformat()


def test_a_colleague_can_undo_a_snooze_and_repeated_feedback_does_not_bring_it_back(warned):
    h, card = warned
    h.respond(card, reason="comfort_care", at=START)
    (notice,) = h.skip(minutes=1).cards("septic", user="Practitioner/b")
    h.respond(notice, reason="resume")
    h.respond(card, reason="comfort_care", at=START)
    assert h.cards("septic")[0]["indicator"] == "warning"
    assert [r["user"] for r in h.audit("snooze")] == ["Practitioner/a", "Practitioner/b"]


def test_an_unknown_card_does_not_sink_its_batch_and_comments_are_kept_as_typed(warned):
    h, card = warned
    item = {"outcome": "overridden", "outcomeTimestamp": START.isoformat()}
    epic = {"overrideReasons": {"reason": {"code": "not_sepsis"}, "userComment": "=1+1 \0 é"}}
    batch = [item | {"card": "nobody's"}, item | {"card": card["uuid"]} | epic]
    assert h.post("/cds-services/order-sign/feedback", {"feedback": batch}).status_code == 200
    unknown, known = h.audit("feedback")
    assert (unknown["unknown_card"], known["comment"]) == (True, "=1+1 \0 é")
    assert h.cards("septic") == []


def test_a_faulty_item_is_named_and_the_rest_of_its_batch_counts(warned):
    h, card = warned
    good = {"card": card["uuid"], "outcome": "accepted", "outcomeTimestamp": START.isoformat()}
    batch = [good | {"outcomeTimestamp": "2026-03-01T12:00:00"}, good]
    reply = h.post("/cds-services/order-sign/feedback", {"feedback": batch})
    assert (reply.status_code, "feedback.0" in reply.text, len(h.audit("feedback"))) == (
        400,
        True,
        1,
    )


def test_even_comfort_care_ends_with_the_stay(warned):
    h, card = warned
    h.respond(card, reason="comfort_care")
    h.ehr.discharge("septic")
    h.run(5).ehr.admit(replace(septic(), admitted=h.clock(), readings=()))
    assert h.run(5).cards("septic")[0]["indicator"] == "warning"


def test_a_red_flag_that_clears_and_returns_breaks_its_snooze(hospital):
    h = hospital(septic())

    def desaturate():
        for minutes in (20, 0):
            h.ehr.add("septic", "spo2", 80, h.clock() - timedelta(minutes=minutes))
        return h.run(5).cards("septic")

    h.respond(desaturate()[0], reason="already_treating")
    assert h.cards("septic") == []
    h.skip(hours=4).run()
    assert desaturate()[0]["indicator"] == "critical"
