"""These functions measure discrimination and calibration over rows of hours or of stays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, Indices, probability
from sepsis_engine.uncertainty import Z95

WELL_CALIBRATED = (0.8, 1.25)
"""A model counts as well calibrated if observed over expected lies within these limits."""

_RESAMPLES = 200
_AFTER_NO_EVENT = 3.69
"""This is the upper 95% limit of a Poisson count when no event was seen."""


Bounds = tuple[float, float]
Intervals = Mapping[str, Bounds | None]
"""This maps the name of a figure beside it to the ends of that figure's 95% interval."""


@dataclass(frozen=True)
class Interval:
    """This is a figure with its 95% interval.

    The interval comes from resampling whole stays, because a stay's hours are not independent.
    """

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Curves:
    """These are the points of a ROC curve and of a precision-recall curve."""

    sensitivity: list[float]
    false_positive_rate: list[float]
    precision: list[float]


@dataclass(frozen=True)
class Decile:
    expected: float
    observed: float


class RankedScores:
    """This sorts labelled rows by score once, so that areas and curves only need to count."""

    def __init__(self, label: Flags, score: Doubles) -> None:
        levels, self._level = np.unique(-score, return_inverse=True)
        self._levels, self._label = len(levels), label

    def counts(self) -> tuple[Doubles, Doubles]:
        """Count the positive and the negative rows at each distinct score, highest first."""
        both = np.bincount(2 * self._level + self._label, minlength=2 * self._levels)
        return both[1::2].astype(np.float64), both[::2].astype(np.float64)

    def areas(self) -> tuple[float, float]:
        """Return AUROC and average precision. Both are NaN unless there are rows of both kinds."""
        return _areas(*self.counts())

    def resampled_areas(self, owner: Indices, copies: Doubles) -> list[tuple[float, float]]:
        """Return the areas of each resample.

        `owner` gives each row's stay, and `copies` is [resample, stay]: how often it was drawn.
        """
        # Neither area depends on the order of the negative rows between two positive ones. So
        # each such run becomes one step, and a stay's rows within a step are counted together.
        has_positive = self.counts()[0] > 0
        step = (2 * has_positive.cumsum() - has_positive)[self._level]
        stays, size = copies.shape[1], 2 * (int(step.max()) + 1)
        keys, rows = np.unique((2 * step + self._label) * stays + owner, return_counts=True)
        cell, stay = np.divmod(keys, stays)
        counted = (np.bincount(cell, rows * times[stay], size).astype(float) for times in copies)
        return [_areas(both[1::2], both[::2]) for both in counted]


def _areas(positives: Doubles, negatives: Doubles) -> tuple[float, float]:
    if not (positives.any() and negatives.any()):
        return np.nan, np.nan
    hits, misses = positives.cumsum(), negatives.cumsum()
    auroc = (negatives * (hits - positives / 2)).sum() / (hits[-1] * misses[-1])
    precision = hits / np.maximum(hits + misses, 1e-12)
    return float(auroc), float((positives * precision).sum() / hits[-1])


def auroc(label: Flags, score: Doubles) -> float | None:
    area = RankedScores(label, score).areas()[0]
    return None if np.isnan(area) else area


def with_intervals(label: Flags, score: Doubles, stay: Indices) -> tuple[Interval, Interval]:
    """Return AUROC and AUPRC with their intervals. The labels must be of both kinds."""
    ranking, random = RankedScores(label, score), np.random.default_rng(0)
    stays, owner = np.unique(stay, return_inverse=True)
    copies = random.multinomial(len(stays), np.full(len(stays), 1 / len(stays)), _RESAMPLES)
    resampled = ranking.resampled_areas(owner, copies.astype(np.float64))
    lows, highs = np.nanquantile(resampled, (0.025, 0.975), axis=0).tolist()
    roc, precision = map(Interval, ranking.areas(), lows, highs)
    return roc, precision


def auroc_interval(label: Flags, score: Doubles, stay: Indices) -> Interval | None:
    """Return AUROC with its interval, or None unless the labels are of both kinds."""
    return with_intervals(label, score, stay)[0] if label.any() and not label.all() else None


def share_interval(part: float, whole: float) -> Bounds | None:
    """Return Wilson's 95% interval for a share of stays."""
    if not whole:
        return None
    middle, reach = part + Z95**2 / 2, Z95 * (part * (whole - part) / whole + Z95**2 / 4) ** 0.5
    return max((middle - reach) / (whole + Z95**2), 0), min((middle + reach) / (whole + Z95**2), 1)


def ratio_interval(events: Doubles, exposure: Doubles) -> Bounds | None:
    """Return a 95% interval for total events over total exposure.

    Each entry must be one stay's total, because events cluster within stays.
    """
    if not (total := exposure.sum()):
        return None
    if not (count := events.sum()):
        return 0.0, float(_AFTER_NO_EVENT / total)
    spread = np.sqrt(max(((events - exposure * count / total) ** 2).sum(), count)) / count
    low, high = (float(count / total * np.exp(side * Z95 * spread)) for side in (-1, 1))
    return low, high


def curves(label: Flags, score: Doubles, points: int = 100) -> Curves:
    """Return about this many points of each curve, evenly spaced in sensitivity."""
    hits, misses = (counts.cumsum() for counts in RankedScores(label, score).counts())
    kept = np.unique([*hits.searchsorted(np.linspace(0, hits[-1], points)[1:]), len(hits) - 1])
    return Curves(
        sensitivity=(hits / hits[-1])[kept].tolist(),
        false_positive_rate=(misses / misses[-1])[kept].tolist(),
        precision=(hits / (hits + misses))[kept].tolist(),
    )


def observed_over_expected(label: Flags, risk: Doubles) -> float | None:
    return float(label.sum() / risk.sum()) if len(risk) else None


def by_quantile(values: Doubles, groups: int) -> list[Indices]:
    """Split the row indices into groups of equal size, lowest values first."""
    return [rows for rows in np.array_split(values.argsort(kind="stable"), groups) if len(rows)]


def deciles(label: Flags, risk: Doubles) -> list[Decile]:
    """Return the mean risk and the observed rate in each tenth of the rows, lowest risk first."""
    return [
        Decile(float(risk[rows].mean()), float(label[rows].mean()))
        for rows in by_quantile(risk, 10)
    ]


def is_well_calibrated(ratio: float) -> bool:
    """Judges the ratio as reports print it, so that 1.25 is never said to be over 1.25."""
    return WELL_CALIBRATED[0] <= round(ratio, 2) <= WELL_CALIBRATED[1]


def verdict(ratio: float) -> str:
    """Say in words what this ratio of observed over expected means for the risks."""
    low, high = WELL_CALIBRATED
    if is_well_calibrated(ratio):
        return f"within {low} to {high}"
    wrong = "high" if ratio < low else "low"
    return f"outside {low} to {high}, so on these stays the risks were too {wrong}"


_RIDGE = np.diag([0.01, 0.0])
"""This penalty keeps the slope finite where the logits separate the labels."""
_MOST_STEPS = 200
_SETTLED = 1e-9


class FittedLine(NamedTuple):
    slope: float
    intercept: float


def fitted_line(logits: Doubles, label: Flags) -> FittedLine:
    """Fit a logistic regression by Newton's method. The labels must be of both kinds."""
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
