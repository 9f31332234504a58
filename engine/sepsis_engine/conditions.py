"""A test of one variable's measured values. Red flags and the sepsis screen are made of these."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import inf, nextafter
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from sepsis_engine.arrays import Doubles
from sepsis_engine.chart import NAMES, Chart, Point
from sepsis_engine.tables import Section
from sepsis_engine.variables import VariableName

_HOUR = 3600
_LONGEST_COLLECTION = 12 * _HOUR
"""After a longer pause, an amount cannot be taken for all that was passed since the last."""


class Condition(Section, frozen=True):
    """red_flags.toml explains the fields."""

    variable: VariableName
    below: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    above: float | None = None
    within_hours: PositiveFloat
    sustained_minutes: NonNegativeFloat = 0
    or_alone_for_hours: PositiveFloat | None = None
    per_hour_over_hours: PositiveFloat | None = None

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        if (self.below, self.at_most, self.at_least, self.above).count(None) != 3:
            raise ValueError("give either below or at_least, or else at_most or above")
        return self

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and the most value that meet it."""
        if self.below is not None:
            return -inf, nextafter(self.below, -inf)
        if self.above is not None:
            return nextafter(self.above, inf), inf
        return (-inf, self.at_most) if self.at_most is not None else (self.at_least or 0, inf)

    def evidence(self, chart: Chart, at: float, until: float | None = None) -> Point | None:
        """The latest value, if the condition holds. With `until`, as things stood at that time."""
        points = chart.newest_first(self.variable, at, until)
        latest = next(points, None)
        if latest is None or (until or at) - latest.time > self.within_hours * _HOUR:
            return None
        if self.per_hour_over_hours:
            rate = _hourly_rate(latest, points, self.per_hour_over_hours * _HOUR)
            return (
                latest._replace(value=rate, derived=True)
                if rate is not None and self.meets(rate)
                else None
            )
        return latest if self.meets(latest.value) and self._has_lasted(latest, points) else None

    def meets(self, value: float) -> bool:
        return self.limits[0] <= value <= self.limits[1]

    def _has_lasted(self, latest: Point, earlier: Iterator[Point]) -> bool:
        since, alone = latest.time, (self.or_alone_for_hours or inf) * _HOUR
        while latest.time - since < self.sustained_minutes * 60:
            point = next(earlier, None)
            if point is None or not self.meets(point.value):
                return alone < inf and (point is None or latest.time - point.time >= alone)
            since = point.time
        return True


class Sieve:
    """Few conditions are met at any moment, and ruling the others out in bulk is cheap."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._variables = np.array([NAMES.index(c.variable) for c in conditions], np.int8)
        self._within = np.array([c.within_hours * _HOUR for c in conditions])
        limits = [(-inf, inf) if c.per_hour_over_hours else c.limits for c in conditions]
        self._least, self._most = np.array(limits).reshape(-1, 2).T

    def worth_trying(self, chart: Chart, moments: Doubles) -> list[list[int]]:
        """Pairs of a moment and a condition, where some value that is recent enough meets it."""
        earliest = moments.min() - self._within.max(initial=0)
        recent = slice(*chart.time.searchsorted((earliest, nextafter(moments.max(), inf))))
        rows, conditions = (chart.variable[recent, None] == self._variables).nonzero()
        values = chart.value[recent][rows]
        meets = (self._least[conditions] <= values) & (values <= self._most[conditions])
        ages, conditions = moments[:, None] - chart.time[recent][rows[meets]], conditions[meets]
        moment, which = ((ages >= 0) & (ages <= self._within[conditions])).nonzero()
        worth = np.zeros((len(moments), len(self._within)), np.bool_)
        worth[moment, conditions[which]] = True
        pairs: list[list[int]] = np.argwhere(worth).tolist()
        return pairs


def _hourly_rate(latest: Point, earlier: Iterator[Point], span: float) -> float | None:
    """Over at least that many seconds. An amount covers the time since the one before it.

    A derived value is a total for one hour, however seldom it is charted.
    """
    amount = covered = 0.0
    point: Point | None = latest
    while point and covered < span:
        before = next(earlier, None)
        pause = point.time - before.time if before else inf
        if pause > _LONGEST_COLLECTION and not point.derived:
            return None
        if pause or not point.derived:
            amount += point.value * (min(pause, _HOUR) / _HOUR if point.derived else 1)
            covered += min(pause, _HOUR) if point.derived else pause
        point = before if pause <= _LONGEST_COLLECTION else None
    return amount * _HOUR / covered if covered >= span else None
