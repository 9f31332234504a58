from dataclasses import replace

import pytest

from sepsis_engine import InputError
from sepsis_engine.arrays import probability
from sepsis_engine.evaluation.alerts import alerts_at
from sepsis_engine.evaluation.calibration import calibrated
from sepsis_engine.evaluation.scored import score
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import GRAPH_FILE, HORIZONS, Calibration, sealed
from sepsis_engine.model import Model
from sepsis_engine.stays import StaySet
from tests.engine.patients import cohort


def test_calibration_meets_the_observed_rates_and_the_budget_without_touching_the_graph(model):
    data = StaySet("site", cohort(range(90)))
    local = calibrated(model, data, high_budget=0.1, medium_budget=0.5)
    assert local.files[GRAPH_FILE] == model.files[GRAPH_FILE]
    assert local.manifest.content_hash != model.manifest.content_hash
    assert [d.name for d in local.manifest.data if d.role == "calibration"] == ["site"]

    scored = score(local, Hours.of(data.stays))
    observed = [scored.hours.begun_within(h)[scored.assessed].sum() for h in HORIZONS]
    assert probability(scored.logits[scored.assessed]).sum(0) == pytest.approx(observed, rel=0.01)
    high = alerts_at(scored.hours, scored.assessed, scored.risk, local.manifest.tiers.high)
    assert high.false_alarms == pytest.approx(0.1)
    assert high.caught == pytest.approx(local.manifest.tiers.high_sensitivity, abs=1e-3)


def test_stays_that_the_model_cannot_score_are_refused(model):
    children = [replace(stay, age=9) for stay in cohort(range(30))]
    with pytest.raises(InputError, match="cannot be calibrated"):
        calibrated(model, StaySet("children", children))


def test_far_less_sepsis_than_the_model_expects_is_refused_with_the_likely_cause(model):
    raised = model.manifest.calibration.then(Calibration(intercept=12))
    manifest = model.manifest.model_copy(update={"calibration": raised})
    alarmist = Model(sealed(manifest, model.files[GRAPH_FILE]))
    with pytest.raises(InputError, match="septic stays are missing"):
        calibrated(alarmist, StaySet("site", cohort(range(45))), any_rate=False)


def test_a_rate_near_what_the_model_expects_needs_no_confirming(model):
    data = StaySet("site", cohort(range(45)))
    local = calibrated(model, data)
    again = calibrated(local, data, any_rate=False)
    assert again.manifest.usual_risk == pytest.approx(local.manifest.usual_risk, rel=0.01)


def test_budgets_in_the_wrong_order_are_refused(model):
    with pytest.raises(InputError, match="budgets"):
        calibrated(model, StaySet("site", []), high_budget=0.4, medium_budget=0.2)
