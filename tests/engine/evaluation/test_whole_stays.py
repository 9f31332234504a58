from dataclasses import replace

import numpy as np
import pytest

from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.evaluation.whole_stays import whole_stays
from sepsis_engine.hours import Hours
from sepsis_engine.stays import SepsisLabel
from tests.engine.patients import stay


def test_onsets_and_false_alarms_after_the_second_day_are_counted(model):
    well = stay([], hours=100, sepsis=SepsisLabel(None))
    hours = Hours.of([replace(well, hours=84, sepsis=SepsisLabel(80)), well, well])
    # The first two stays are at even odds from hour 70.
    logits = np.where((hours.hour >= 70) & (hours.stay < 2), 0.0, -30)[:, None].repeat(4, axis=1)
    scored = Scored(hours, np.ones(len(hours), bool), logits)

    found = whole_stays(scored, model.manifest.tiers)
    assert (found.late_stays, found.late_septic) == (3, 1)
    high = found.high
    assert (high.caught, high.false_alarms, high.median_lead_hours) == (1, 0.5, 10)
    assert high.per_100_patient_days == pytest.approx(100 * 2 / (281 / 24))
    assert found.late_calibration.value == pytest.approx(8 / (0.5 * (14 + 30)))
