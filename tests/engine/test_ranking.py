import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsis_engine.orders import ORDERS, Order, rank_by_chance, rank_by_variance
from sepsis_engine.prediction import given as conditioned
from sepsis_engine.ranking import greedy, greedy_singly, members_of, removed_by_each
from sepsis_engine.uncertainty import Uncertainty

NAMES = ("bun", "creatinine", "wbc", "platelets", "lactate", "ph", "bicarbonate", "temperature")
seeds = st.integers(0, 10_000)


def random_uncertainty(seed):
    random = np.random.default_rng(seed)
    root = random.normal(size=(len(NAMES), len(NAMES) + 2))
    return Uncertainty(
        -4, 0.02, 0.1, NAMES, root @ root.T / 10, random.normal(0, 0.2, (3, len(NAMES)))
    )


def simple_uncertainty(gradients, correlation=0.0):
    covariance = np.eye(len(gradients))
    covariance[0, 1] = covariance[1, 0] = correlation
    return Uncertainty(
        -4, 0.02, 0.1, tuple(gradients), covariance, np.array([[*gradients.values()]])
    )


def keys(ranked):
    return [choice.key for choice in ranked]


@given(seeds, st.sets(st.sampled_from(NAMES)))
def test_what_is_removed_and_what_is_left_after_conditioning_add_up(seed, measured):
    uncertainty = random_uncertainty(seed)
    left = conditioned(uncertainty.covariance, np.isin(NAMES, list(measured)))
    remaining = np.mean([g @ left @ g for g in uncertainty.gradients])
    assert uncertainty.removed_by(measured) + remaining == pytest.approx(uncertainty.propagated)


@given(seeds)
def test_each_order_is_the_best_buy_given_those_before_it(seed):
    uncertainty, covered = random_uncertainty(seed), set()
    for choice in rank_by_variance(uncertainty, ORDERS.values()):
        settled = uncertainty.removed_by(covered)
        gains = {
            o: uncertainty.removed_by(covered | {*o.yields}) - settled for o in ORDERS.values()
        }
        best = max(gain / order.cost for order, gain in gains.items())
        assert gains[choice] / choice.cost == pytest.approx(best, abs=1e-5)
        covered |= {*choice.yields}


@given(seeds)
def test_a_batch_gives_each_group_the_variance_that_it_would_remove_alone(seed):
    uncertainty, groups = random_uncertainty(seed), [order.yields for order in ORDERS.values()]
    arrays = (uncertainty.covariance[None], uncertainty.gradients[None], members_of(groups, NAMES))
    alone = [uncertainty.removed_by(group) for group in groups]
    np.testing.assert_allclose(removed_by_each(*arrays)[0], alone, atol=1e-7)


@given(seeds)
def test_the_fast_ranking_of_single_labs_agrees_with_the_general_one(seed):
    uncertainties = [random_uncertainty(seed + i) for i in range(3)]
    arrays = (
        np.array([d.covariance for d in uncertainties]),
        np.array([d.gradients for d in uncertainties]),
    )
    labs = NAMES[:-1]
    general, _ = greedy(*arrays, members_of([(lab,) for lab in labs], NAMES), [1] * 7, 7)
    np.testing.assert_array_equal(greedy_singly(*arrays, np.isin(NAMES, labs), 7), general)


def test_a_test_that_mostly_repeats_a_chosen_one_drops_down_the_list():
    uncertainty = simple_uncertainty(
        {"lactate": 0.5, "magnesium": 0.4, "wbc": 0.3}, correlation=0.95
    )
    assert keys(rank_by_variance(uncertainty, ORDERS.values())) == ["lactate", "cbc", "magnesium"]


def test_a_lab_that_cannot_move_the_risk_is_never_listed():
    assert keys(
        rank_by_variance(simple_uncertainty({"lactate": 0.5, "crp": 0.0}), ORDERS.values())
    ) == ["lactate"]


def test_a_lab_that_the_risk_does_not_read_is_listed_if_it_tells_of_one_that_it_does():
    uncertainty = simple_uncertainty({"temperature": 0.5, "crp": 0.0}, correlation=0.5)
    assert keys(rank_by_variance(uncertainty, ORDERS.values())) == ["crp"]


def test_orders_rank_by_chance_per_cost_and_a_count_stands_for_one_with_a_differential():
    chances = {
        "blood_gas": 0.4,
        "cbc": 0.25,
        "manual_differential": 0.45,
        "lactate": 0.2,
        "crp": 0.01,
    }
    ranked = rank_by_chance([ORDERS[key] for key in chances], chances.values())
    assert keys(ranked) == ["cbc", "lactate", "blood_gas"]


def test_the_cheaper_of_two_equal_orders_wins_and_a_tie_goes_to_the_first():
    def offered(*costs):
        return [
            Order(key=str(i), label="", loinc="", yields=("wbc",), cost=cost)
            for i, cost in enumerate(costs)
        ]

    uncertainty = simple_uncertainty({"lactate": 0.5, "wbc": 0.3})
    assert keys(rank_by_variance(uncertainty, offered(2, 1, 1))) == ["1"]
    assert rank_by_variance(uncertainty, offered()) == []


def test_measuring_everything_leaves_only_the_models_own_uncertainty():
    uncertainty = random_uncertainty(1)
    assert uncertainty.band_after(NAMES) == pytest.approx(
        1 / (1 + np.exp(4 + 1.96 * np.sqrt(0.02) * np.array([1, -1])))
    )
