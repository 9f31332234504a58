"""Discrimination, calibration and the 2019 challenge's utility, over rows of hours."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.uncertainty import Z95

WELL_CALIBRATED = (0.8, 1.25)
"""The limits of observed over expected."""

_RESAMPLES = 200
_AFTER_NO_EVENT = 3.69
"""The upper 95% limit of a Poisson count when none was seen."""


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    """The 95% interval from resampling whole stays, since a stay's hours are not independent."""


class Ranking:
    """Rows sorted once, so that each resample costs two weighted counts."""

    def __init__(self, label: Flags, score: Doubles) -> None:
        levels, self._level = np.unique(-score, return_inverse=True)
        self._levels, self._label = len(levels), label

    def counts(self, weight: Doubles | None = None) -> tuple[Doubles, Doubles]:
        """Positives and negatives at each distinct score, highest first."""
        both = np.bincount(2 * self._level + self._label, weight, 2 * self._levels)
        return both[1::2].astype(np.float64), both[::2].astype(np.float64)

    def areas(self, weight: Doubles | None = None) -> tuple[float, float]:
        """AUROC and average precision; NaN without both kinds of row."""
        positives, negatives = self.counts(weight)
        if not (positives.any() and negatives.any()):
            return np.nan, np.nan
        hits, misses = positives.cumsum(), negatives.cumsum()
        auroc = negatives @ (hits - positives / 2) / (hits[-1] * misses[-1])
        precision = hits / np.maximum(hits + misses, 1e-12)
        return float(auroc), float(positives @ precision / hits[-1])


def auroc(label: Flags, score: Doubles) -> float | None:
    area = Ranking(label, score).areas()[0]
    return None if np.isnan(area) else area


def with_intervals(
    label: Flags, score: Doubles, stay: NDArray[np.intp]
) -> tuple[Interval, Interval] | tuple[None, None]:
    """AUROC and AUPRC."""
    if label.all() or not label.any():
        return None, None
    ranking, random = Ranking(label, score), np.random.default_rng(0)
    stays, owner = np.unique(stay, return_inverse=True)
    copies = random.multinomial(len(stays), np.full(len(stays), 1 / len(stays)), _RESAMPLES)
    resampled = [ranking.areas(times[owner]) for times in copies.astype(np.float64)]
    lows, highs = np.nanquantile(resampled, (0.025, 0.975), axis=0).tolist()
    roc, precision = map(Interval, ranking.areas(), lows, highs)
    return roc, precision


def share_interval(part: float, whole: float) -> tuple[float, float] | None:
    """Wilson's 95% interval for a share of stays."""
    if not whole:
        return None
    middle, reach = part + Z95**2 / 2, Z95 * (part * (whole - part) / whole + Z95**2 / 4) ** 0.5
    return max((middle - reach) / (whole + Z95**2), 0), min((middle + reach) / (whole + Z95**2), 1)


def ratio_interval(events: Doubles, exposure: Doubles) -> tuple[float, float] | None:
    """A 95% interval for events over exposure. Each entry is a stay's, since events cluster."""
    if not (total := exposure.sum()):
        return None
    if not (count := events.sum()):
        return 0.0, float(_AFTER_NO_EVENT / total)
    spread = np.sqrt(max(((events - exposure * count / total) ** 2).sum(), count)) / count
    low, high = (float(count / total * np.exp(side * Z95 * spread)) for side in (-1, 1))
    return low, high


def curves(label: Flags, score: Doubles, points: int = 100) -> dict[str, list[float]]:
    """Points of the ROC and precision-recall curves, about evenly spaced in sensitivity."""
    hits, misses = (counts.cumsum() for counts in Ranking(label, score).counts())
    kept = np.unique([*hits.searchsorted(np.linspace(0, hits[-1], points)[1:]), len(hits) - 1])
    return {
        "sensitivity": (hits / hits[-1])[kept].tolist(),
        "false_positive_rate": (misses / misses[-1])[kept].tolist(),
        "precision": (hits / (hits + misses))[kept].tolist(),
    }


def observed_over_expected(label: Flags, risk: Doubles) -> float | None:
    return float(label.sum() / risk.sum()) if len(risk) else None


def by_quantile(values: Doubles, groups: int) -> list[NDArray[np.intp]]:
    """Row indices in groups of equal size, lowest values first."""
    return [rows for rows in np.array_split(values.argsort(kind="stable"), groups) if len(rows)]


def deciles(label: Flags, risk: Doubles) -> list[dict[str, float]]:
    """The mean risk and the observed rate in each tenth of the rows, lowest risk first."""
    return [
        {"expected": risk[rows].mean(), "observed": label[rows].mean()}
        for rows in by_quantile(risk, 10)
    ]


def is_well_calibrated(ratio: float) -> bool:
    return WELL_CALIBRATED[0] <= ratio <= WELL_CALIBRATED[1]


def verdict(ratio: float) -> str:
    """What observed over expected says of the risks."""
    low, high = WELL_CALIBRATED
    if is_well_calibrated(ratio):
        return f"within {low} to {high}"
    return f"outside {low} to {high}, so the risks are too {'high' if ratio < low else 'low'}"


def utility(to_onset: Doubles, warned: Flags) -> float | None:
    """The score of Reyna et al.: 1 for warning from 12 hours before onset, 0 for never warning."""
    since = -to_onset
    if_warned = np.interp(since, (-12.3, -6, 3), (-0.05, 1, 0))
    if_silent = np.interp(since, (-6, 3), (0, -2))
    gain = np.where(since <= 3, if_warned - if_silent, 0)
    best = gain.clip(0).sum()
    return float(gain[warned].sum() / best) if best else None


_RIDGE = np.diag([0.01, 0.0])
"""Keeps the slope finite where the logits separate the labels."""
_MOST_STEPS = 200
_SETTLED = 1e-9


class FittedLine(NamedTuple):
    slope: float
    intercept: float


def fitted_line(logits: Doubles, label: Flags) -> FittedLine:
    """Logistic regression by Newton's method. The labels must be of both kinds."""
    x = np.column_stack([logits, np.ones(len(logits))])

    def loss(line: Doubles) -> float:
        return float(np.logaddexp(0, x @ line).sum() - label @ x @ line + line @ _RIDGE @ line / 2)

    line = np.zeros(2)
    for _ in range(_MOST_STEPS):
        risk = probability(x @ line)
        curvature = (x.T * risk * (1 - risk)) @ x + _RIDGE
        step = np.linalg.solve(curvature, x.T @ (risk - label) + _RIDGE @ line)
        while loss(line - step) > loss(line):
            step /= 2
        line -= step
        if np.abs(step).max() < _SETTLED:
            break
    return FittedLine(*line.tolist())
