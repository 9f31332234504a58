import numpy as np
import pytest

from sepsis_engine.retaking import signs_to_retake
from sepsis_engine.uncertainty import Uncertainty
from tests.engine.patients import ADMITTED, NORMAL_VITALS, reading


def retake(model, pulls, hours_old, missing_signs=()):
    """`hours_old` has the signs that were not taken just now, with None for never."""
    uncertainty = Uncertainty(
        -4, 0.01, 0, tuple(pulls), np.eye(len(pulls)), np.array([list(pulls.values())])
    )
    ages = dict.fromkeys(NORMAL_VITALS, 0) | hours_old
    latest = {name: reading(name, 1, -age) for name, age in ages.items() if age is not None}
    manifest = model.manifest.model_copy(update={"missing_signs": dict(missing_signs)})
    return signs_to_retake(uncertainty, latest, ADMITTED, manifest)


def test_stale_signs_are_named_by_how_much_uncertainty_each_would_settle(model):
    pulls = {"heart_rate": 0.3, "temperature": 0.5, "spo2": 0.02, "sys_bp": 0.2, "wbc": 0.3}
    stale = dict.fromkeys(NORMAL_VITALS, 5)
    assert retake(model, pulls, stale) == ["temperature", "heart_rate", "blood_pressure"]


@pytest.mark.parametrize(("lab", "hours_old"), [(2.0, 5), (0.1, 1.5)])
def test_none_is_named_when_labs_cause_the_uncertainty_or_the_sign_is_recent(model, lab, hours_old):
    assert retake(model, {"temperature": 0.5, "wbc": lab}, {"temperature": hours_old}) == []


def test_a_sign_that_is_never_charted_is_named_for_what_its_absence_costs(model):
    pulls, never = {"temperature": 0.01, "wbc": 0.5}, {"temperature": None}
    assert retake(model, pulls, never) == []
    assert retake(model, pulls, never, {"temperature": 0.2}) == ["temperature"]
