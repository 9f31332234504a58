"""A patient's readings in columns, so that any window of them is two binary searches away."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.clock import from_seconds
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.variables import VARIABLES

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
        return [self._reading(row) for row in range(len(self.value))]

    def latest(self, at: datetime) -> dict[str, Reading]:
        """Each variable's last value that was known by then."""
        rows = np.flatnonzero(self._known_by(at))
        last = dict(zip(self.variable[rows].tolist(), rows.tolist(), strict=True))
        return {NAMES[variable]: self._reading(row) for variable, row in last.items()}

    def newest_first(self, variable: str, at: datetime) -> Iterator[Reading]:
        """The values known by then. A derived one yields to a measured one of the same time."""
        rows = np.flatnonzero((self.variable == _INDEX[variable]) & self._known_by(at))
        measured_at = None
        for row in rows[::-1].tolist():
            if not self.derived[row]:
                measured_at = self.time[row]
            elif self.time[row] == measured_at:
                continue
            yield self._reading(row)

    def _known_by(self, at: datetime) -> NDArray[np.bool_]:
        return np.maximum(self.time, self.known) <= at.timestamp()

    def _reading(self, row: int) -> Reading:
        time, known = from_seconds(self.time[row]), from_seconds(self.known[row])
        name, value = NAMES[self.variable[row]], float(self.value[row])
        return Reading(name, value, time, known, derived=bool(self.derived[row]))
