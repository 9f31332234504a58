"""A patient's readings in columns, so that two binary searches find any window of them."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property, lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Indices
from sepsis_engine.clock import from_seconds
from sepsis_engine.readings import CODES, NAMED, Reading, plainly_derived, with_derived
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


# These functions make a Point or a Reading from a row three times as fast as its class does.
_point, _reading = partial(tuple.__new__, Point), partial(tuple.__new__, Reading)


@dataclass(frozen=True, eq=False)
class Chart:
    """One patient's readings, held as columns.

    Rows are sorted by time, with ties in a fixed order, so the order of arrival cannot matter.
    """

    variable: NDArray[np.int8]
    """Each reading's variable, as an index into `CHARTED_NAMES`."""
    value: NDArray[np.float64]
    time: NDArray[np.float64]
    """When each reading was measured, in seconds since the epoch, as `known` is too."""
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
        plain, left = plainly_derived(variable, value, time, known)
        own = variable < len(CHARTED)
        parts: list[Sequence[NDArray[Any]]] = [
            [column[own] for column in (variable.astype(np.int8), value, time, known, ~own)]
        ]
        for code, *more in plain:
            count = len(more[0])
            parts.append([np.full(count, code, np.int8), *more, np.ones(count, np.bool_)])
        if left.any():
            rest = readings_of(variable[left], value[left], time[left], known[left], source[left])
            parts.append(_columns([each for each in with_derived(rest) if each.derived]))
        return cls._sorted(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def _sorted(cls, *columns: NDArray[Any]) -> Self:
        variable, value, time, known, derived = columns
        order = np.lexsort((variable, time))
        # Each further key costs a whole sort, so those keys are applied only to the few ties.
        times, variables = time[order], variable[order]
        ties = ((times[1:] == times[:-1]) & (variables[1:] == variables[:-1])).nonzero()[0]
        if len(ties):
            tied = order[places := np.union1d(ties, ties + 1)]
            keys = (known[tied], value[tied], ~derived[tied], variable[tied], time[tied])
            order[places] = tied[np.lexsort(keys)]
        return cls(*(column[order] for column in columns))

    def without(self, hidden: NDArray[np.bool_]) -> Self:
        kept = ~hidden
        return type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))

    def readings(self) -> list[Reading]:
        return self._readings(np.arange(len(self.value)))

    def latest(self, at: datetime) -> dict[str, Reading]:
        """Returns each variable's last value that was known by then."""
        rows = np.flatnonzero(np.maximum(self.time, self.known) <= at.timestamp())
        last = np.full(len(CHARTED), -1)
        last[self.variable[rows]] = rows
        return {reading.variable: reading for reading in self._readings(last[last >= 0])}

    def last(self, variable: str, at: float, until: float | None = None) -> Point | None:
        """Returns the first value that `newest_first` would give, at less cost."""
        times, knowns, values, derived = self._series.get(variable) or self._new_series(variable)
        row = bisect_right(times, at if until is None else until) - 1
        while row >= 0 and knowns[row] > at:
            row -= 1
        return _point((times[row], knowns[row], values[row], derived[row])) if row >= 0 else None

    def newest_first(self, variable: str, at: float, until: float | None = None) -> Iterator[Point]:
        """Yields the values known by `at` and taken by `until`, both in seconds since the epoch.

        A derived value is skipped if there is a measured one of the same time.
        """
        times, knowns, values, derived = self._series.get(variable) or self._new_series(variable)
        measured_at = None
        for row in range(bisect_right(times, at if until is None else until) - 1, -1, -1):
            if knowns[row] <= at and not (derived[row] and times[row] == measured_at):
                measured_at = measured_at if derived[row] else times[row]
                yield _point((times[row], knowns[row], values[row], derived[row]))

    @cached_property
    def _series(self) -> dict[str, list[Sequence[Any]]]:
        """The columns of each variable that has been asked for so far, in a Point's order."""
        return {}

    def _new_series(self, variable: str) -> list[Sequence[Any]]:
        """Extracts one variable's columns, and keeps them for later searches.

        They are plain arrays, which are as quick to search as lists and far quicker to make.
        """
        rows = (self.variable == CODES[variable]).nonzero()[0]
        numbers = (array("d", each[rows].tobytes()) for each in (self.time, self.known, self.value))
        return self._series.setdefault(variable, [*numbers, self.derived[rows].tolist()])

    def _readings(self, rows: Indices) -> list[Reading]:
        columns = (self.time, self.known, self.value, self.derived)
        times, knowns, values, derived = (each[rows].tolist() for each in columns)
        names = map(NAMED.__getitem__, self.variable[rows].tolist())
        moments = map(_moment, times), map(_moment, knowns)
        return list(map(_reading, zip(names, values, *moments, repeat(""), derived)))


def _columns(readings: Sequence[Reading]) -> tuple[NDArray[Any], ...]:
    names, values, times, knowns, _, derived = list(zip(*readings, strict=True)) or [()] * 6
    return (
        np.fromiter(map(CODES.__getitem__, names), np.int8),
        np.fromiter(values, np.float64),
        in_seconds(times),
        in_seconds(knowns),
        np.fromiter(derived, np.bool_),
    )
