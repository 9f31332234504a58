from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_hooks.config import Answer, Mode
from cds_hooks.context import ShownCard, Topic
from cds_hooks.episode import Snooze
from cds_hooks.policy import Rule, decide, is_quiet
from cds_hooks.requests import Hook
from sepsis_cds.scoring.findings import result_of
from sepsis_engine.assessment import Declined
from sepsis_engine.finding import Gap
from sepsis_engine.status import Status
from tests.cds_hooks.contexts import SHOCK, VITALS, ago, context, reading, site


def snooze(reason=Answer.NOT_SEPSIS, *, until=-4, **when_snoozed):
    snapshot = context(**when_snoozed).snapshot
    return (Snooze("Practitioner/a", reason, ago(1), ago(until), snapshot),)


def seen(hook=Hook.ORDER_SELECT, user="Practitioner/a", hours_ago=0.1, topic=Topic.HIGH_RISK):
    return (ShownCard(ago(hours_ago), hook, user, topic, context().snapshot),)


@pytest.mark.parametrize("hook", Hook)
def test_a_high_risk_warns_on_every_hook(hook):
    decision = decide(context(0.08, hook=hook), site())
    assert (decision.rule, decision.shown.json["indicator"]) == (Rule.HIGH_RISK, "warning")


def test_a_risk_that_no_result_could_lift_to_high_is_silent():
    decision = decide(context(0.03, uncertainty=0.1), site())
    assert (decision.rule, decision.card) == (Rule.BELOW_HIGH, None)


@given(risk=st.floats(1e-4, 0.2), uncertainty=st.floats(0, 4), chance=st.floats(0.001, 1))
def test_a_stored_result_that_is_quiet_is_one_that_the_policy_is_silent_on(
    risk, uncertainty, chance
):
    here, patient = site(info_chance=chance), context(risk, uncertainty=uncertainty)
    stored = result_of(patient.finding)
    assert (
        not is_quiet(stored.status, stored.rise, False, here)
        or decide(patient, here).rule is Rule.BELOW_HIGH
    )


def test_only_a_status_that_no_test_is_likely_to_raise_is_quiet():
    assert is_quiet(Status.LOW, 0.1, False, site())
    assert not is_quiet(Status.MEDIUM, 0.2, False, site())
    assert not any(is_quiet(s, 0, False, site()) for s in (Status.SCREEN_POSITIVE, Status.UNKNOWN))


def test_a_risk_that_results_could_lift_to_high_gets_an_info_card_with_those_orders():
    card = decide(context(0.03), site()).shown
    assert card.json["indicator"] == "info"
    assert list(card.orders.values()) == ["bmp", "cbc", "lactate"]


def test_the_info_card_goes_once_its_orders_are_drafted():
    drafted = ("24323-8", "58410-2", "2524-7", "24336-0")
    assert decide(context(0.03, hook=Hook.ORDER_SIGN, drafted=drafted), site()).card is None


@pytest.mark.parametrize(
    "state", [{"risk": 0.001}, {"declined": Declined.TOO_LITTLE_DATA}, {"gap": Gap.POLL_FAILED}]
)
def test_a_red_flag_warns_whatever_the_model_says(state):
    card = decide(context(readings=SHOCK, **state), site()).shown
    assert card.json["indicator"] == "critical"
    assert card.json["summary"].startswith("Red-flag rule")
    assert "a fixed rule, not the model" in card.json["detail"]


def test_adult_red_flags_are_not_applied_to_a_child():
    decision = decide(context(readings=SHOCK, declined=Declined.UNDER_18), site())
    assert decision.rule is Rule.NOT_MONITORED
    assert "adults only" in decision.card.json["summary"]


@pytest.mark.parametrize("gap", Gap)
def test_a_gap_in_the_data_is_never_shown_as_low(gap):
    card = decide(context(0.002, gap=gap), site()).shown
    assert card.topic is Topic.NOT_MONITORED
    assert gap.explanation in card.json["summary"]
    assert "0.2%" not in card.json["detail"]


def test_a_high_risk_still_warns_during_a_gap_and_says_that_results_may_be_missing():
    card = decide(context(0.08, gap=Gap.POLL_FAILED), site()).shown
    assert card.topic is Topic.HIGH_RISK
    assert "Newer results may be missing" in card.json["detail"]


def test_lapsed_monitoring_is_not_announced_while_ordering():
    decision = decide(context(declined=Declined.STALE_VITALS, hook=Hook.ORDER_SELECT), site())
    assert (decision.rule, decision.card) == (Rule.NOT_MONITORED_ORDERING, None)


def test_silent_mode_makes_the_card_but_lets_none_leave():
    decision = decide(context(mode=Mode.SILENT), site())
    assert (decision.card.topic, decision.shown) == (Topic.HIGH_RISK, None)


def test_a_unit_that_is_off_gets_nothing_even_for_a_red_flag():
    decision = decide(context(readings=SHOCK, mode=Mode.OFF), site())
    assert (decision.rule, decision.card) == (Rule.UNIT_OFF, None)


@pytest.mark.parametrize("hook", [Hook.ORDER_SELECT, Hook.ORDER_SIGN])
def test_a_clinician_entering_orders_sees_the_card_once(hook):
    assert decide(context(hook=hook, shown=seen()), site()).rule is Rule.ALREADY_SEEN


@pytest.mark.parametrize(
    "change",
    [
        {"shown": seen(user="Practitioner/b")},
        {"shown": seen(hours_ago=1.1)},
        {"shown": seen(hook=Hook.PATIENT_VIEW)},
        {"shown": seen(topic=Topic.UNCERTAIN)},
        {"risk": 0.2},
    ],
)
def test_the_card_returns_for_someone_else_or_later_or_when_things_are_worse(change):
    asked = {"hook": Hook.ORDER_SELECT, "shown": seen()} | change
    assert decide(context(**asked), site()).rule is Rule.HIGH_RISK


def test_a_snooze_keeps_the_card_back_until_it_runs_out():
    held = decide(context(0.12, snoozes=snooze()), site())
    assert (held.rule, held.card, held.suppressed.topic) == (Rule.SNOOZED, None, Topic.HIGH_RISK)
    assert decide(context(snoozes=snooze(until=0)), site()).rule is Rule.HIGH_RISK


@pytest.mark.parametrize(
    ("before", "now", "why"),
    [
        ({"risk": 0.035}, {"risk": 0.045}, "higher_tier"),
        ({"risk": 0.08}, {"risk": 0.15}, "doubled_odds"),
        ({}, {"readings": SHOCK}, "new_red_flag"),
        ({}, {"unit": "4 West"}, "transfer"),
    ],
)
def test_a_change_for_the_worse_breaks_any_snooze_but_comfort_care(before, now, why):
    decision = decide(context(snoozes=snooze(**before), **now), site())
    assert (decision.shown.interrupts, decision.snooze_broken_by) == (True, why)
    comfort = snooze(Answer.COMFORT_CARE, **before)
    assert decide(context(snoozes=comfort, **now), site()).card is None


def test_a_snooze_does_not_hide_that_monitoring_has_lapsed():
    decision = decide(context(declined=Declined.STALE_VITALS, snoozes=snooze()), site())
    assert decision.rule is Rule.NOT_MONITORED


def test_a_colleague_is_told_once_who_snoozed_and_can_undo_it():
    colleague = context(user="Practitioner/b", snoozes=snooze())
    card = decide(colleague, site()).shown
    assert "Practitioner/a" in card.json["detail"]
    assert [reason["code"] for reason in card.json["overrideReasons"]] == ["resume"]
    told = seen(Hook.PATIENT_VIEW, "Practitioner/b", topic=Topic.SNOOZED)
    assert decide(replace(colleague, shown=told), site()).card is None


def test_the_same_situation_gives_the_same_decision():
    asked = context(readings=(*VITALS, reading("wbc", 15, 30)))
    assert decide(asked, site()) == decide(asked, site())


def test_every_rule_has_an_explanation():
    assert all(rule.explanation for rule in Rule)


SCREENED = (*VITALS, reading("creatinine", 2.6, 3))


@pytest.mark.parametrize(
    "state", [{}, {"gap": Gap.POLL_FAILED}, {"declined": Declined.AGE_UNKNOWN}]
)
def test_a_positive_screen_gives_an_info_card_that_names_its_criteria(state):
    decision = decide(context(0.002, readings=SCREENED, **state), site())
    card = decision.shown.json
    assert (decision.rule, card["indicator"]) == (Rule.SCREEN_POSITIVE, "info")
    assert card["summary"] == "Sepsis screen positive: 2 signs of infection with raised creatinine."
    assert "Signs of infection: Temperature 39.1 °C at 11:45 (over 38.3), Heart" in card["detail"]
    assert "Organ dysfunction: Creatinine 2.60 mg/dL at 09:00 (over 2)." in card["detail"]
    assert "is low" not in card["detail"]


def test_where_the_screen_warns_its_card_interrupts_and_offers_the_protocol():
    card = decide(context(0.002, readings=SCREENED, screen_warns=True), site()).shown
    assert card.json["indicator"] == "warning"
    assert list(card.orders.values())[:2] == ["lactate", "blood_cultures"]


def test_a_screen_that_turns_positive_breaks_a_snooze():
    decision = decide(context(readings=SCREENED, snoozes=snooze()), site())
    assert (decision.rule, decision.snooze_broken_by) == (Rule.HIGH_RISK, "positive_screen")


def test_signs_of_infection_without_labs_get_a_card_for_the_test_that_could_show_an_organ():
    patient = context(
        0.002, uncertainty=0, expected={"lactate": 1.76}, spread=0.5, screen_warns=True
    )
    first = decide(patient, site()).shown.json["suggestions"][0]
    assert first["label"] == "Lactate: about 1 in 3 that this shows organ dysfunction"
