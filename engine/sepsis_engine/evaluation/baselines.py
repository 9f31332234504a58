"""This module computes the bedside scores that a model is compared with.

Each score reads each variable's latest value in the window. A variable that was never charted
earns no points, as at the bedside.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles
from sepsis_engine.grid import COLUMN, batches
from sepsis_engine.hours import Hours

Latest = Mapping[str, Doubles]


class Baseline(NamedTuple):
    score: Callable[[Latest], Doubles]
    threshold: float
    """The score customarily warns from this value."""


def _points(values: Doubles, up_to: Sequence[float], points: Sequence[int]) -> Doubles:
    """Give `points[i]` to values up to and including `up_to[i]`, and the last to any above."""
    return np.where(np.isnan(values), 0, np.take(points, np.searchsorted(up_to, values)))


def _count(*criteria: NDArray[np.bool_]) -> Doubles:
    return np.asarray(np.sum(criteria, axis=0), np.float64)


def _sirs(v: Latest) -> Doubles:
    return _count(
        (v["temperature"] > 38) | (v["temperature"] < 36),
        v["heart_rate"] > 90,
        (v["resp_rate"] > 20) | (v["paco2"] < 32),
        (v["wbc"] > 12) | (v["wbc"] < 4) | (v["bands"] > 10),
    )


def _qsofa(v: Latest) -> Doubles:
    return _count(v["resp_rate"] >= 22, v["sys_bp"] <= 100, v["gcs"] < 15)


def _mews(v: Latest) -> Doubles:
    return (
        _points(v["sys_bp"], (70, 80, 100, 199), (3, 2, 1, 0, 2))
        + _points(v["heart_rate"], (40, 50, 100, 110, 129), (2, 1, 0, 1, 2, 3))
        + _points(v["resp_rate"], (8, 14, 20, 29), (2, 0, 1, 2, 3))
        + _points(v["temperature"].round(1), (34.9, 38.4), (2, 0, 2))
        # The coma score stands in for alert, voice, pain, unresponsive.
        + _points(v["gcs"], (3, 9, 13), (3, 2, 1, 0))
    )


def _news(v: Latest) -> Doubles:
    return (
        _points(v["resp_rate"], (8, 11, 20, 24), (3, 1, 0, 2, 3))
        + _points(v["spo2"], (91, 93, 95), (3, 2, 1, 0))
        + _points(v["fio2"], (21,), (0, 2))
        + _points(v["temperature"].round(1), (35, 36, 38, 39), (3, 1, 0, 1, 2))
        + _points(v["sys_bp"], (90, 100, 110, 219), (3, 2, 1, 0, 3))
        + _points(v["heart_rate"], (40, 50, 90, 110, 130), (3, 1, 0, 1, 2, 3))
        + _points(v["gcs"], (14,), (3, 0))
    )


BASELINES: Mapping[str, Baseline] = {
    "Clock only": Baseline(lambda v: v["clock"], 53),
    "SIRS": Baseline(_sirs, 2),
    "qSOFA": Baseline(_qsofa, 2),
    "MEWS": Baseline(_mews, 5),
    "NEWS": Baseline(_news, 5),
}


def latest_values(hours: Hours) -> dict[str, Doubles]:
    """Return each variable's latest value in each hour, and under `clock` the hours in the unit."""
    values = np.concatenate([windows.latest() for windows in batches(hours.moments())])
    # In single precision a charted 38.4 lies just over a limit of 38.4, so round it back.
    exact = values.astype(np.float64).round(4)
    return {name: exact[:, column] for name, column in COLUMN.items()} | {
        "clock": hours.clock.astype(np.float64)
    }
