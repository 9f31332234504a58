"""A patient's readings in columns, so that any window of them is two binary searches away."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from engine.clock import from_seconds
from engine.readings import Reading, with_derived
from engine.variables import VARIABLES

NAMES = tuple(VARIABLES)
_INDEX = {name: index for index, name in enumerate(NAMES)}


@dataclass(frozen=True, eq=False)
class Chart:
    """Sorted by time, with ties in a fixed order: how readings arrived cannot matter."""

    variable: NDArray[np.int8]
    """Indices into `NAMES`."""
    value: NDArray[np.float64]
    time: NDArray[np.float64]
    """Seconds since the epoch, like `known`."""
    known: NDArray[np.float64]
    derived: NDArray[np.bool_]

    @classmethod
    def of(cls, readings: Iterable[Reading]) -> Self:
        rows = with_derived(readings)
        variable = np.array([_INDEX[r.variable] for r in rows], np.int8)
        value = np.array([r.value for r in rows], np.float64)
        seconds = cache(datetime.timestamp)  # Most moments are shared by several readings.
        time = np.array([seconds(r.time) for r in rows], np.float64)
        known = np.array([seconds(r.known) for r in rows], np.float64)
        derived = np.array([r.derived for r in rows], np.bool_)
        order = np.lexsort((known, value, ~derived, variable, time))
        return cls(variable[order], value[order], time[order], known[order], derived[order])

    def readings(self) -> list[Reading]:
        columns = (self.variable, self.value, self.time, self.known, self.derived)
        return [
            Reading(
                NAMES[variable], value, from_seconds(time), from_seconds(known), derived=derived
            )
            for variable, value, time, known, derived in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]
