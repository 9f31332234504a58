from dataclasses import replace

import numpy as np
import pytest

from cds_hooks.replay import ReplayedPolicy
from sepsis_engine import HOUR
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.policy import Replay
from sepsis_engine.evaluation.policy_figures import BUDGETS, budget_point, warning_figures
from sepsis_engine.evaluation.rivals import PresentScore, before_treatment, beside_present
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import Tiers
from sepsis_engine.rules import Rules
from sepsis_engine.stays import SepsisLabel
from sepsis_engine.uncertainty import logit
from tests.engine.patients import ADMITTED, NORMAL_VITALS, charted, reading, stay

TIERS = Tiers(
    medium=0.02, high=0.05, medium_budget=0.3, high_budget=0.1, high_ppv=0, high_sensitivity=0
)
RULES = Rules.load()
LOW, HIGH = [0.01], [0.06]


def day(name, onset=None, values=(), **facts):
    whole = stay([*charted(NORMAL_VITALS, range(24)), *values], hours=24)
    return replace(whole, id=name, sepsis=SepsisLabel(onset), **facts)


def replay(stays, risks, screen_warns=lambda *_: False):
    logits = np.array([[logit(risk)] * 4 for own in risks for risk in own])
    scored = Scored(Hours.of(stays), np.ones(len(logits), bool), logits)
    return Replay(scored, TIERS, ReplayedPolicy(lambda _: RULES, 8, screen_warns))


def test_a_lasting_warning_alerts_again_when_its_snooze_ends_or_the_odds_double():
    found = replay([day("a"), day("b")], [HIGH * 24, HIGH * 3 + [0.2] + LOW * 20])
    assert np.flatnonzero(found.now.interrupted).tolist() == [0, 8, 16, 24, 27]
    assert warning_figures(found.scored, found.now).per_100_patient_days == 250


def test_a_red_flag_catches_a_case_that_the_model_calls_low():
    found = replay([day("a", 20, [reading("lactate", 6, 14.5)]), day("b")], [LOW * 24] * 2)
    met = warning_figures(found.scored, found.now)
    assert (met.caught, met.median_lead_hours, met.false_alarms) == (1, 6, 0)


def test_a_positive_screen_warns_only_where_the_unit_says_so():
    ill = [reading("heart_rate", 110, 5.9), reading("wbc", 15, 5.9), reading("creatinine", 3, 5.9)]
    stays = [day(unit, 9, ill, arrivals=[(unit, None)]) for unit in ("ICU", "Ward")]
    found = replay(stays, [LOW * 24] * 2, lambda unit, _: unit == "Ward")
    caught = {
        name: warning_figures(found.scored, found.now, rows).caught
        for name, rows in found.units().items()
    }
    assert caught == {"ICU": 0, "Ward": 1}


def test_a_case_counts_for_the_unit_on_which_it_began():
    moved = day("a", 20, arrivals=[("Ward", ADMITTED), ("ICU", ADMITTED + 12.5 * HOUR)])
    found = replay([moved], [LOW * 18 + HIGH * 6])
    met = {
        name: warning_figures(found.scored, found.now, rows) for name, rows in found.units().items()
    }
    assert [(met[u].septic, met[u].caught) for u in ("Ward", "ICU")] == [(0, None), (1, 1)]


def test_a_warning_after_the_first_antibiotic_is_no_catch_before_treatment():
    stays = [
        day(name, 20, hours_to_treatment=hours)
        for name, hours in (("a", 16), ("b", 15.9), ("c", -1))
    ]
    found = replay(stays, [LOW * 15 + HIGH * 9] * 3)
    label = found.scored.hours.begun_within(6)
    before = before_treatment(found, {"Model": found.scored.risk}, label)
    assert (before.caught, before.hours, before.treated_at_once) == (
        pytest.approx(1 / 3),
        31,
        1,
    )


def test_a_larger_budget_never_catches_fewer():
    random = np.random.default_rng(0)
    stays = [day(str(n), 20 if n % 3 else None) for n in range(90)]
    found = replay(stays, random.uniform(0.001, 0.1, (90, 24)))
    curve = [budget_point(found, budget) for budget in BUDGETS]
    assert all(point.warnings.false_alarms <= point.budget for point in curve)
    assert sorted(caught := [point.warnings.caught for point in curve]) == caught != caught[::-1]


def test_a_replay_at_one_threshold_does_not_change_the_next():
    """The red flag warns in the same hours at both thresholds, but only one makes hour 3 high."""
    stays, risks = [day("a", values=[reading("lactate", 6, 0.5)])], [[0.04] * 3 + HIGH + LOW * 20]
    used, fresh = replay(stays, risks), replay(stays, risks)
    strict, usual = used.warnings(0.5), used.warnings(0.05)
    assert (strict.warned == usual.warned).all()
    assert (
        strict.interrupted.tolist() != usual.interrupted.tolist() == fresh.now.interrupted.tolist()
    )


def test_a_present_score_counts_from_when_it_was_given_and_then_lapses():
    found = replay([day("a", 20), day("b"), day("unscored")], [LOW * 24] * 3)
    given = {"a": ([0.5, 14.2], [1, 7]), "b": ([0.5], [1])}
    present = PresentScore({name: tuple(map(np.array, own)) for name, own in given.items()}, 6)
    hours = found.scored.hours
    np.testing.assert_array_equal(
        present.at(hours)[:24], [1] * 8 + [np.nan] * 6 + [7] * 8 + [np.nan] * 2
    )
    figures = beside_present(found, present, hours.begun_within(6))
    assert (figures.auroc.value, figures.model_auroc.value) == (1, 0.5)
    theirs = figures.at_its_threshold.warnings
    assert (theirs.stays, theirs.caught, theirs.false_alarms) == (2, 1, 0)


def test_race_divides_the_stays_only_where_it_is_given():
    stays = [day("a", race="Asian"), day("b", race="ASIAN"), day("c")]
    groups = {name: members.tolist() for name, members in groups_of(stays).items() if ":" in name}
    assert groups == {"Race: not given": [False, False, True], "Race: Asian": [True, True, False]}
