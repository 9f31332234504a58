"""This module redraws ICU records as other hospitals and wards would have charted them."""

from dataclasses import replace

import numpy as np

from sepsis_engine.grid import BEDSIDE, COLUMN, NAMES, VITALS, Windows, thinned

_ROUNDS = np.array([1, 2, 4, 8])
_ROUND_SHARES = (0.45, 0.1, 0.3, 0.15)
_SEVERITIES = (0.0, 0.1, 0.3)


def as_charted_elsewhere(windows: Windows, random: np.random.Generator) -> Windows:
    """Drop whole variables or the ICU's context, and keep vital signs only every few hours."""
    count = len(windows)
    every = random.choice(_ROUNDS, count, p=_ROUND_SHARES)
    columns = np.where(random.random((count, 1, 1)) < 0.5, BEDSIDE, VITALS)
    sparse = thinned(
        _on_rounds(windows, every, random), random.integers(8, size=count), every, columns
    )

    dropped = random.random((count, len(NAMES))) < random.choice(_SEVERITIES, (count, 1))
    dropped[:, COLUMN["fio2"]] |= random.random(count) < 0.15
    dropped |= ~BEDSIDE & (random.random((count, 1)) < 0.08)
    outside = (random.random((count, 1)) < 0.5) | (random.random((count, 2)) < 0.2)
    icu = np.where(outside, np.array([0, -1], np.float32), windows.icu)
    return replace(sparse.without(dropped[:, None, :]), icu=icu)


def _on_rounds(windows: Windows, every: np.ndarray, random: np.random.Generator) -> Windows:
    """Fill short gaps in half of the windows to be thinned, so that their rounds are complete."""
    values = windows.values.copy()
    rows = np.flatnonzero((every > 1) & (random.random(len(windows)) < 0.5))
    carried = values[rows]
    for _ in range(3):
        gaps = np.isnan(carried[:, 1:]) & BEDSIDE
        carried[:, 1:] = np.where(gaps, carried[:, :-1], carried[:, 1:])
    values[rows] = carried
    return replace(windows, values=values)
