"""What the early hours leave out. The service goes on scoring for as long as a patient stays."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sepsis_engine.arrays import Flags, probability
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import alerts_at
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.manifest import HORIZONS, Tiers

_RESAMPLES = 1000


def whole_stays(scored: Scored, tiers: Tiers) -> dict[str, Any]:
    hours, risk = scored.hours, scored.risk
    late = scored.assessed & ~hours.early
    label = hours.begun_within(HORIZONS[0])
    auroc, _ = metrics.with_intervals(label[late], risk[late], hours.stay[late])
    endless = hours.whole()
    return {
        "late_hours": int(late.sum()),
        "late_stays": len(np.unique(hours.stay[late])),
        "late_septic": len(np.unique(hours.stay[late & label])),
        "late_auroc": auroc and asdict(auroc),
        "late_calibration": calibration_of(scored, late),
        "high": asdict(alerts_at(endless, scored.assessed, risk, tiers.high)),
        "medium": asdict(alerts_at(endless, scored.assessed, risk, tiers.medium)),
    }


def calibration_of(
    scored: Scored, rows: Flags, horizon: int = HORIZONS[0]
) -> dict[str, float] | None:
    """Observed over expected, with a 95% interval from resampling stays."""
    if not rows.any():
        return None
    risk = probability(scored.logits[rows, HORIZONS.index(horizon)])
    _, stay = np.unique(scored.hours.stay[rows], return_inverse=True)
    observed = np.bincount(stay, scored.hours.begun_within(horizon)[rows])
    expected = np.bincount(stay, risk)
    random = np.random.default_rng(0)
    picks = (random.integers(len(expected), size=len(expected)) for _ in range(_RESAMPLES))
    ratios = [observed[picked].sum() / expected[picked].sum() for picked in picks]
    low, high = np.quantile(ratios, (0.025, 0.975)).tolist()
    return asdict(metrics.Interval(float(observed.sum() / expected.sum()), low, high))
