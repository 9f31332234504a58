import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import alerts_at, threshold_for
from sepsis_engine.evaluation.baselines import BASELINES, latest_values
from sepsis_engine.evaluation.metrics import RankedScores, deciles, verdict, with_intervals
from sepsis_engine.hours import Hours
from sepsis_engine.stays import SepsisLabel
from tests.engine.patients import NORMAL_VITALS, SEPTIC_VITALS, charted, stay


def hours_of(*onsets, length=40):
    return Hours.of([stay([], length, sepsis=SepsisLabel(onset)) for onset in onsets])


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9), st.integers(0, 2)), min_size=2))
def test_areas_with_ties_agree_with_scikit_learn_also_when_stays_are_resampled(rows):
    label, score, owner = map(np.array, zip(*rows, strict=True))
    assume(label.any() and not label.all())
    ranking, copies = RankedScores(label, score), np.array([[1.0, 3, 2]])
    found = (ranking.areas(), *ranking.resampled_areas(owner, copies))
    for areas, weight in zip(found, (None, copies[0, owner]), strict=True):
        oracles = (roc_auc_score, average_precision_score)
        assert areas == pytest.approx([f(label, score, sample_weight=weight) for f in oracles])


def test_repeating_each_stays_hours_does_not_narrow_the_interval():
    random = np.random.default_rng(0)
    label = random.random(200) < 0.3
    columns = label, label + random.normal(size=200), np.arange(200)
    once, _ = with_intervals(*columns)
    repeated, _ = with_intervals(*(np.repeat(column, 20) for column in columns))
    assert once.low < once.value < once.high
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


def test_alerts_count_stays_and_only_warnings_up_to_onset():
    hours, score = hours_of(20, 20, 60, None, None, None), np.zeros((6, 40))
    score[0, 15:] = score[1, 21:] = score[2] = score[3, [2, 4, 30]] = 1
    alerts = alerts_at(hours, np.ones(len(hours), bool), score.ravel(), 1)
    assert (alerts.caught, alerts.false_alarms, alerts.ppv) == (1 / 2, 1 / 3, 1 / 2)
    assert alerts.median_lead_hours == 5
    assert alerts.per_100_patient_days == pytest.approx(100 * 3 / ((21 + 21 + 120) / 24))


@given(st.lists(st.floats(0, 1), min_size=5, max_size=40), st.floats(0.01, 0.9))
def test_a_threshold_spends_its_budget_and_no_more(peaks, budget):
    hours, score = hours_of(*[None] * len(peaks), length=1), np.array(peaks)
    assessed = np.ones(len(hours), bool)
    threshold = threshold_for(hours, assessed, score, budget)
    assert alerts_at(hours, assessed, score, threshold).false_alarms <= budget + 1e-9
    assert alerts_at(hours, assessed, score, threshold - 1.1e-5).false_alarms > budget


def test_stays_never_scored_earn_no_budget_and_are_missed_if_septic():
    hours = hours_of(*[None] * 20, 0, 0, length=1)
    score = np.array([*np.arange(1, 11) / 100, *[0] * 10, 1, 0])
    threshold = threshold_for(hours, score > 0, score, 0.1)
    assert (score[:10] >= threshold).sum() == 1
    alerts = alerts_at(hours, score > 0, score, threshold)
    assert (alerts.false_alarms, alerts.caught) == (0.1, 0.5)


def test_a_stay_first_scored_after_its_early_hours_is_left_out_of_the_false_alarms():
    hours = hours_of(None, None, length=60)
    assessed = (hours.stay == 0) | ~hours.early
    assert alerts_at(hours, assessed, assessed * 1.0, 1).false_alarms == 1


def test_by_onset_includes_the_hour_in_which_onset_fell_and_none_later():
    hours = hours_of(5, 5)
    score = (hours.hour >= 5 + hours.stay) * 1.0
    alerts = alerts_at(hours, np.ones(len(hours), bool), score, 1)
    assert (alerts.caught, alerts.median_lead_hours) == (0.5, 0)


def test_deciles_run_from_the_lowest_risk_to_the_highest():
    risk = np.arange(20)[::-1] / 20
    first, *_, last = deciles(risk > 0.92, risk)
    assert (first.expected, first.observed) == pytest.approx((0.025, 0))
    assert (last.expected, last.observed) == pytest.approx((0.925, 0.5))


@pytest.mark.parametrize(("ratio", "said"), [(0.5, "too high"), (1.252, "within"), (2, "too low")])
def test_the_verdict_says_which_way_the_risks_are_wrong(ratio, said):
    assert said in verdict(ratio)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, [0, 0, 0, 0]),
        (NORMAL_VITALS, [0, 0, 1, 0]),
        (SEPTIC_VITALS | {"wbc": 15, "gcs": 13, "fio2": 40}, [4, 3, 8, 17]),
        ({"temperature": 38, "heart_rate": 90, "resp_rate": 20, "sys_bp": 100}, [0, 1, 2, 2]),
    ],
)
def test_sirs_qsofa_mews_and_news_match_their_charts(values, expected):
    patient = stay(charted(values, [0]), hours=3, sepsis=SepsisLabel(None), hours_before=4)
    latest = latest_values(Hours.of([patient]))
    assert [baseline.score(latest)[-1] for baseline in BASELINES.values()] == [7, *expected]


def test_the_interval_of_a_share_is_wilsons_and_that_of_a_rate_allows_for_clusters():
    assert metrics.share_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    days = np.ones(100)
    spread, clustered = (
        metrics.ratio_interval(e, days) for e in (days, np.r_[[50.0] * 2, [0] * 98])
    )
    assert clustered[0] < spread[0] < 1 < spread[1] < clustered[1]
