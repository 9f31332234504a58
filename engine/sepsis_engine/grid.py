"""The hourly grid: all that a model sees of a patient, in training and in service alike."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.chart import Chart
from sepsis_engine.stays import Area, Case, Stay, by_chart
from sepsis_engine.variables import VARIABLES

WINDOW_HOURS = 48

NAMES = tuple(VARIABLES)
COLUMN = {name: column for column, name in enumerate(NAMES)}
BEDSIDE = np.array([VARIABLES[name].bedside for name in NAMES])
VITALS = BEDSIDE & ~np.isin(NAMES, ("fio2", "gcs", "urine_output"))

_SECONDS_PER_HOUR = 3600
_URINE = COLUMN["urine_output"]
_ICU = {"medical": 1, "surgical": -1, None: 0}
_MALE = {"female": 0.0, "male": 1.0, None: 0.5}


@dataclass(frozen=True, eq=False)
class Windows:
    """A batch of cases on the hourly grid. Bins are counted back from each case's own moment."""

    values: NDArray[np.float32]
    """[case, hour, variable]: the values, oldest hour first, and NaN where nothing was measured."""
    age: NDArray[np.float32]
    """Each age in whole years, because sources differ in the decimals. It is NaN if unknown."""
    male: NDArray[np.float32]
    """Each patient's sex: 1 if male, 0 if female, and a half if unknown."""
    icu: NDArray[np.float32]
    """[case, 2]: the kind of ICU, and the hours in hospital before it.

    The kind is 1 if medical, -1 if surgical, and otherwise 0. The hours are -1 if unknown.
    """
    emergency: NDArray[np.bool_]
    """Whether the patient is in the emergency department."""

    @classmethod
    def of(cls, cases: Sequence[Case], hours: int = WINDOW_HOURS) -> Self:
        values = np.full((len(cases), hours, len(NAMES)), np.nan, np.float32)
        for chart, own, moments in by_chart(cases):
            _fill(values[own], chart, moments)
        age = [math.nan if case.age is None else case.age for case in cases]
        male = [_MALE[case.sex] for case in cases]
        units = [case.unit for case in cases]
        icu = [(_ICU[kind], -1 if wait is None else wait) for kind, wait, _ in units]
        return cls(
            values,
            np.floor(age).astype(np.float32),
            np.array(male, np.float32),
            np.array(icu, np.float32).reshape(-1, 2),
            np.array([unit.area is Area.EMERGENCY for unit in units], np.bool_),
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Windows":
        return Windows(*(getattr(self, field.name)[rows] for field in fields(self)))

    def latest(self) -> NDArray[np.float32]:
        """[case, variable]: the last value in the window, NaN if there is none."""
        newest_first = self.values[:, ::-1]
        ago = np.isnan(newest_first).argmin(axis=1, keepdims=True)
        return np.take_along_axis(newest_first, ago, axis=1)[:, 0]

    def carried_forward(self) -> NDArray[np.float32]:
        """[case, hour, variable]: the last value by each hour."""
        hour = np.arange(self.values.shape[1])[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(self.values), 0, hour), axis=1)
        return np.take_along_axis(self.values, latest, axis=1)

    def without(self, hidden: NDArray[np.bool_]) -> Self:
        """Returns these windows as if the values marked in `hidden` had never been measured.

        `hidden` is broadcast over the values.
        """
        return replace(self, values=np.where(hidden, np.float32("nan"), self.values))


def batches(
    moments: Sequence[tuple[Stay, int]], hours: int = WINDOW_HOURS, size: int = 256
) -> Iterator[Windows]:
    """Yields the windows of these hours of these stays, in batches that fit in the CPU's cache."""
    for start in range(0, len(moments), size):
        yield Windows.of([stay.case(hour) for stay, hour in moments[start : start + size]], hours)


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
    """Returns the windows as they would be at a site that never sends these variables."""
    return windows.without(np.array([name in variables for name in NAMES]))


def _fill(windows: NDArray[np.float32], chart: Chart, moments: NDArray[np.float64]) -> None:
    """Writes a chart's readings into the hourly bins of the windows that end at `moments`.

    A reading counts if a model can read it, and it lies in a window and was known by its end.
    """
    _, hours, variables = windows.shape
    firsts = chart.time.searchsorted(moments - hours * _SECONDS_PER_HOUR, "right")
    counts = chart.time.searchsorted(moments, "right") - firsts
    rows = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
    at, last_bins = np.repeat(moments, counts), np.repeat(np.arange(len(counts)) + 1, counts)
    bins = last_bins * hours - 1 - ((at - chart.time[rows]) / _SECONDS_PER_HOUR).astype(np.intp)
    if not (counted := (chart.known[rows] <= at) & (chart.variable[rows] < variables)).all():
        rows, bins = rows[counted], bins[counted]
    variable, value, cells = chart.variable[rows], chart.value[rows], windows.reshape(-1)
    # The chart is in order, so the latest value of each bin is the one that stays.
    cells[bins * variables + variable] = value

    # Amounts of urine add up. Hourly totals do not: they may overlap, or repeat the amounts.
    urine = variable == _URINE
    if urine.any():
        amounts = urine & ~chart.derived[rows]
        totals = np.bincount(bins[amounts], value[amounts])
        cells[bins[amounts] * variables + _URINE] = totals[bins[amounts]]
