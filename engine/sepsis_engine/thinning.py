"""Sparser charting than an intensive care unit's, for training on it and for judging under it."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.chart import NAMES
from sepsis_engine.grid import VITALS, Windows


def thinned(
    windows: Windows,
    hour: NDArray[np.intp],
    every: int | NDArray[np.intp],
    columns: NDArray[np.bool_] = VITALS,
) -> Windows:
    """Keeps these columns' values only from hours 0, `every`, 2 × `every`... of the stay.

    `hour` is the hour of the stay at which each window ends.
    """
    length = windows.values.shape[1]
    hours = hour[:, None] + np.arange(1 - length, 1)
    between_rounds = hours % np.reshape(every, (-1, 1)) != 0
    return windows.without(between_rounds[:, :, None] & columns)


def lacking(windows: Windows, variables: Collection[str]) -> Windows:
    """As at a site that never sends these variables."""
    return windows.without(np.array([name in variables for name in NAMES]))
