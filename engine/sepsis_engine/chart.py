"""A patient's readings in columns, so that two binary searches find any window of them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Indices
from sepsis_engine.clock import from_seconds
from sepsis_engine.readings import CODES, NAMED, Reading, may_give_derived, with_derived
from sepsis_engine.variables import CHARTED

CHARTED_NAMES = tuple(CHARTED)

# These conversions are cached because most moments are shared by several readings.
_seconds = lru_cache(maxsize=1024)(datetime.timestamp)
_moment = lru_cache(maxsize=1024)(from_seconds)


def in_seconds(times: Iterable[datetime]) -> Doubles:
    return np.fromiter(map(_seconds, times), np.float64)


def readings_of(
    variable: NDArray[np.integer], value: Doubles, time: Doubles, known: Doubles, source: Indices
) -> list[Reading]:
    """Makes a Reading of each row of some columns. `Chart.of_columns` explains the columns."""
    names = map(NAMED.__getitem__, variable.tolist())
    times, knowns = map(_moment, time.tolist()), map(_moment, known.tolist())
    return list(map(Reading, names, value.tolist(), times, knowns, map(str, source.tolist())))


class Point(NamedTuple):
    """One variable's value, with its times in seconds since the epoch."""

    time: float
    known: float
    value: float
    derived: bool

    def reading(self, variable: str) -> Reading:
        time, known = _moment(self.time), _moment(self.known)
        return Reading(variable, self.value, time, known, "", self.derived)


# This makes a Point from a row three times as fast as `Point._make`.
_point = partial(tuple.__new__, Point)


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
        return cls._sorted(*_columns(with_derived(readings)))

    @classmethod
    def of_columns(
        cls,
        variable: NDArray[np.integer],
        value: Doubles,
        time: Doubles,
        known: Doubles,
        source: Indices,
    ) -> Self:
        """Makes the same chart as `of`, without making an object for each reading.

        `variable` holds `CODES`, the times are seconds since the epoch, and the readings of one
        record share a `source`.
        """
        parts = may_give_derived(variable, time, known)
        found = readings_of(variable[parts], value[parts], time[parts], known[parts], source[parts])
        derived = _columns([each for each in with_derived(found) if each.derived])
        charted = variable < len(CHARTED)
        no = np.zeros(len(time), np.bool_)
        measured: list[NDArray[Any]] = [variable.astype(np.int8), value, time, known, no]
        pairs = zip(measured, derived, strict=True)
        return cls._sorted(*(np.concatenate([own[charted], more]) for own, more in pairs))

    @classmethod
    def _sorted(cls, *columns: NDArray[Any]) -> Self:
        variable, value, time, known, derived = columns
        order = np.lexsort((known, value, ~derived, variable, time))
        return cls(*(column[order] for column in columns))

    def without(self, hidden: NDArray[np.bool_]) -> Self:
        kept = ~hidden
        return type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))

    def readings(self) -> list[Reading]:
        return self._readings(np.arange(len(self.value)))

    def latest(self, at: datetime) -> dict[str, Reading]:
        """Returns each variable's last value that was known by then."""
        rows = np.flatnonzero(np.maximum(self.time, self.known) <= at.timestamp())
        last = dict(zip(self.variable[rows].tolist(), rows.tolist(), strict=True))
        found = self._readings(np.fromiter(last.values(), np.intp))
        return {reading.variable: reading for reading in found}

    def last(self, variable: str, at: float, until: float | None = None) -> Point | None:
        """Returns the first value that `newest_first` would give, at less cost."""
        times, points = self._series.get(variable) or self._new_series(variable)
        index = bisect_right(times, at if until is None else until) - 1
        while index >= 0 and points[index].known > at:
            index -= 1
        return points[index] if index >= 0 else None

    def newest_first(self, variable: str, at: float, until: float | None = None) -> Iterator[Point]:
        """Yields the values known by `at` and taken by `until`, both in seconds since the epoch.

        A derived value is skipped if there is a measured one of the same time.
        """
        times, points = self._series.get(variable) or self._new_series(variable)
        measured_at = None
        for index in range(bisect_right(times, at if until is None else until) - 1, -1, -1):
            time, known, _, derived = point = points[index]
            if known <= at and not (derived and time == measured_at):
                measured_at = measured_at if derived else time
                yield point

    @cached_property
    def _series(self) -> dict[str, tuple[list[float], list[Point]]]:
        """The times and the points of each variable that has been asked for so far."""
        return {}

    def _new_series(self, variable: str) -> tuple[list[float], list[Point]]:
        points = self._points((self.variable == CODES[variable]).nonzero()[0])
        return self._series.setdefault(variable, ([point[0] for point in points], points))

    def _points(self, rows: Indices) -> list[Point]:
        columns = [c[rows].tolist() for c in (self.time, self.known, self.value, self.derived)]
        return list(map(_point, zip(*columns, strict=True)))

    def _readings(self, rows: Indices) -> list[Reading]:
        names = map(NAMED.__getitem__, self.variable[rows].tolist())
        return list(map(Point.reading, self._points(rows), names))


def _columns(readings: Sequence[Reading]) -> tuple[NDArray[Any], ...]:
    names, values, times, knowns, _, derived = list(zip(*readings, strict=True)) or [()] * 6
    return (
        np.fromiter(map(CODES.__getitem__, names), np.int8),
        np.fromiter(values, np.float64),
        in_seconds(times),
        in_seconds(knowns),
        np.fromiter(derived, np.bool_),
    )
