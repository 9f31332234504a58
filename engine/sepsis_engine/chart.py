"""A patient's readings in columns, so that any window of them is two binary searches away."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cache, cached_property
from math import inf
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.clock import from_seconds
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.variables import VARIABLES

NAMES = tuple(VARIABLES)
_INDEX = {name: index for index, name in enumerate(NAMES)}


class Point(NamedTuple):
    """One variable's value, with its times in seconds since the epoch."""

    time: float
    known: float
    value: float
    derived: bool

    def reading(self, variable: str) -> Reading:
        time, known = from_seconds(self.time), from_seconds(self.known)
        return Reading(variable, self.value, time, known, derived=self.derived)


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

    def without(self, hidden: NDArray[np.bool_]) -> Self:
        kept = ~hidden
        return type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))

    def readings(self) -> list[Reading]:
        return [self._reading(row) for row in range(len(self.value))]

    def latest(self, at: datetime) -> dict[str, Reading]:
        """Each variable's last value that was known by then."""
        rows = np.flatnonzero(self._known_by(at))
        last = dict(zip(self.variable[rows].tolist(), rows.tolist(), strict=True))
        return {NAMES[variable]: self._reading(row) for variable, row in last.items()}

    def newest_first(self, variable: str, at: float, until: float | None = None) -> Iterator[Point]:
        """The values known by `at` and taken by `until`. Both are in seconds since the epoch.

        A derived value yields to a measured one of the same time.
        """
        points = self._points.get(_INDEX[variable], ())
        measured_at = None
        for index in range(bisect_right(points, (at if until is None else until, inf)), 0, -1):
            point = points[index - 1]
            if point.known <= at and not (point.derived and point.time == measured_at):
                measured_at = measured_at if point.derived else point.time
                yield point

    @cached_property
    def _points(self) -> dict[int, list[Point]]:
        found = defaultdict(list)
        columns = (self.time, self.known, self.value, self.derived)
        rows = map(Point._make, zip(*(column.tolist() for column in columns), strict=True))
        for variable, point in zip(self.variable.tolist(), rows, strict=True):
            found[variable].append(point)
        return found

    def _known_by(self, at: datetime) -> NDArray[np.bool_]:
        return np.maximum(self.time, self.known) <= at.timestamp()

    def _reading(self, row: int) -> Reading:
        columns = (self.time, self.known, self.value, self.derived)
        return Point(*(column[row].item() for column in columns)).reading(NAMES[self.variable[row]])
