"""These figures cover the hours after the early ones, in which the service goes on scoring."""

from dataclasses import dataclass

import numpy as np

from sepsis_engine.arrays import Flags, probability
from sepsis_engine.evaluation.alerts import AlertFigures, alerts_at
from sepsis_engine.evaluation.counting import stay_count
from sepsis_engine.evaluation.metrics import Interval, auroc_interval
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.manifest import HORIZONS, Tiers

_RESAMPLES = 1000


@dataclass(frozen=True)
class WholeStays:
    """The `late_` figures cover only the scored hours after the early ones."""

    late_hours: int
    late_stays: int
    late_septic: int
    late_auroc: Interval | None
    late_calibration: Interval | None
    high: AlertFigures
    medium: AlertFigures
    """`high` and `medium` count each tier's alerts over whole stays."""


def whole_stays(scored: Scored, tiers: Tiers) -> WholeStays:
    hours, risk = scored.hours, scored.risk
    late, label = scored.assessed & ~hours.early, hours.begun_within(HORIZONS[0])
    return WholeStays(
        late_hours=int(late.sum()),
        late_stays=stay_count(hours, late),
        late_septic=stay_count(hours, late & label),
        late_auroc=auroc_interval(label[late], risk[late], hours.stay[late]),
        late_calibration=calibration_of(scored, late) if late.any() else None,
        high=alerts_at(hours.whole(), scored.assessed, risk, tiers.high),
        medium=alerts_at(hours.whole(), scored.assessed, risk, tiers.medium),
    )


def calibration_of(scored: Scored, rows: Flags, horizon: int = HORIZONS[0]) -> Interval:
    """Return observed over expected sepsis in these rows, of which there must be at least one."""
    risk = probability(scored.logits[rows, HORIZONS.index(horizon)])
    _, stay = np.unique(scored.hours.stay[rows], return_inverse=True)
    observed = np.bincount(stay, scored.hours.begun_within(horizon)[rows])
    expected = np.bincount(stay, risk)
    random = np.random.default_rng(0)
    picks = (random.integers(len(expected), size=len(expected)) for _ in range(_RESAMPLES))
    ratios = [observed[picked].sum() / expected[picked].sum() for picked in picks]
    low, high = np.quantile(ratios, (0.025, 0.975)).tolist()
    return Interval(float(observed.sum() / expected.sum()), low, high)
