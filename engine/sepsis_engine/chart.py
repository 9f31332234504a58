"""A patient's readings in columns, so that any window of them is two binary searches away."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import pairwise
from math import inf
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.clock import from_seconds
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.variables import CHARTED

CHARTED_NAMES = tuple(CHARTED)
_INDEX = {name: index for index, name in enumerate(CHARTED_NAMES)}
_EDGES = np.arange(len(CHARTED_NAMES) + 1)
# Most moments are shared by several readings.
_seconds = lru_cache(maxsize=1024)(datetime.timestamp)


def in_seconds(times: Iterable[datetime]) -> NDArray[np.float64]:
    return np.fromiter(map(_seconds, times), np.float64)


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
    """Indices into `CHARTED_NAMES`."""
    value: NDArray[np.float64]
    time: NDArray[np.float64]
    """Seconds since the epoch, like `known`."""
    known: NDArray[np.float64]
    derived: NDArray[np.bool_]

    @classmethod
    def of(cls, readings: Iterable[Reading]) -> Self:
        names, values, times, knowns, _, deriveds = (
            list(zip(*with_derived(readings), strict=True)) or [()] * 6
        )
        variable = np.fromiter(map(_INDEX.__getitem__, names), np.int8)
        value, derived = np.fromiter(values, np.float64), np.fromiter(deriveds, np.bool_)
        time, known = in_seconds(times), in_seconds(knowns)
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
        return {CHARTED_NAMES[variable]: self._reading(row) for variable, row in last.items()}

    def newest_first(self, variable: str, at: float, until: float | None = None) -> Iterator[Point]:
        """The values known by `at` and taken by `until`. Both are in seconds since the epoch.

        A derived value yields to a measured one of the same time.
        """
        rows, edges = self._by_variable
        first, end = edges[_INDEX[variable]]
        measured_at = None
        end = bisect_right(rows, (at if until is None else until, inf), first, end)
        for index in range(end - 1, first - 1, -1):
            time, known, _, derived = row = rows[index]
            if known <= at and not (derived and time == measured_at):
                measured_at = measured_at if derived else time
                yield Point._make(row)

    @cached_property
    def _by_variable(self) -> tuple[list[tuple[float, ...]], list[tuple[int, int]]]:
        """The rows, variable by variable, and where each variable's begin and end."""
        order = self.variable.argsort(kind="stable")
        columns = (self.time, self.known, self.value, self.derived)
        edges = self.variable[order].searchsorted(_EDGES).tolist()
        return list(zip(*(c[order].tolist() for c in columns), strict=True)), list(pairwise(edges))

    def _known_by(self, at: datetime) -> NDArray[np.bool_]:
        return np.maximum(self.time, self.known) <= at.timestamp()

    def _reading(self, row: int) -> Reading:
        columns = (self.time, self.known, self.value, self.derived)
        return Point(*(column[row].item() for column in columns)).reading(
            CHARTED_NAMES[self.variable[row]]
        )
