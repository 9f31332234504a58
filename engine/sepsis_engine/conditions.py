"""A test of one variable's measured values. Red flags and the sepsis screen are made of these."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile
from math import inf, nextafter
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from sepsis_engine.arrays import Doubles
from sepsis_engine.chart import CHARTED_NAMES, Chart, Point
from sepsis_engine.medical_history import Circumstance, EarlierResult, MedicalHistory
from sepsis_engine.tables import Section
from sepsis_engine.variables import VariableName

_HOUR = 3600
_LONGEST_COLLECTION = 12 * _HOUR
"""The longest pause between two amounts over which an hourly rate is worked out.

After a longer pause, an amount cannot be taken for all that was passed since the last.
"""
_USUALLY_WORSE = 1.25
"""The factor by which a value must worsen, where its condition does not say."""
_DECIMALS = 6

Excuse = Circumstance | EarlierResult


class Condition(Section, frozen=True):
    """A limit on one variable's recent values, such as a lactate of at least 4.

    red_flags.toml explains the fields, and screen.toml those that concern a patient's history.
    """

    variable: VariableName
    below: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    above: float | None = None
    within_hours: PositiveFloat
    sustained_minutes: NonNegativeFloat = 0
    or_alone_for_hours: PositiveFloat | None = None
    per_hour_over_hours: PositiveFloat | None = None
    even_if_over: bool = False
    unless: tuple[str, ...] = ()
    only_with: str | None = None
    worse_by: PositiveFloat | None = None
    worse_times: Annotated[float, Field(gt=1)] | None = None

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        if (self.below, self.at_most, self.at_least, self.above).count(None) != 3:
            raise ValueError("give either below or at_least, or else at_most or above")
        if self.worse_by and self.worse_times:
            raise ValueError("give either worse_by or worse_times")
        return self

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value that meet the condition."""
        if self.below is not None:
            return -inf, nextafter(self.below, -inf)
        if self.above is not None:
            return nextafter(self.above, inf), inf
        return (-inf, self.at_most) if self.at_most is not None else (self.at_least or 0, inf)

    @property
    def is_upper(self) -> bool:
        """Whether the condition is met by high values, and not by low ones."""
        return self.limits[1] == inf

    def clearly_worse_than(self, value: float) -> float:
        """Returns the value from which a patient is clearly worse than they were at `value`."""
        if self.worse_by:
            return round(value + self.worse_by * (1 if self.is_upper else -1), _DECIMALS)
        times = self.worse_times or _USUALLY_WORSE
        return round(value * times if self.is_upper else value / times, _DECIMALS)

    def given(self, history: MedicalHistory) -> tuple["Condition | None", Excuse | None]:
        """Returns the condition as it applies to this patient, and what in their history eased it.

        The condition is None if it does not apply to them at all.
        """
        if self.only_with and not history.find(self.only_with):
            return None, None
        if circumstance := history.find(*self.unless):
            return None, circumstance
        baseline = history.baseline(self.variable) if self.worse_by or self.worse_times else None
        if baseline is None or not self.meets(limit := self.clearly_worse_than(baseline.value)):
            return self, None
        others = self.model_dump(exclude={"below", "at_most", "at_least", "above"})
        return Condition(**others, **{"at_least" if self.is_upper else "at_most": limit}), baseline

    def evidence(self, chart: Chart, at: float, until: float | None = None) -> Point | None:
        """Returns the latest value that shows the condition to hold, or None if it does not hold.

        With `until`, the condition is judged as things stood at that time.
        """
        if self.even_if_over and until is None:
            found = (self.evidence(chart, at, point.time) for point in self._recent(chart, at))
            return next(filter(None, found), None)
        latest = chart.last(self.variable, at, until)
        if latest is None or (until or at) - latest.time > self.within_hours * _HOUR:
            return None
        if not self.per_hour_over_hours and not self.meets(latest.value):
            return None
        if not (self.per_hour_over_hours or self.sustained_minutes):
            return latest
        earlier = islice(chart.newest_first(self.variable, at, until), 1, None)
        if not self.per_hour_over_hours:
            return latest if self._has_lasted(latest, earlier) else None
        rate = _hourly_rate(latest, earlier, self.per_hour_over_hours * _HOUR)
        is_met = rate is not None and self.meets(rate)
        return Point(latest.time, latest.known, rate or 0.0, derived=True) if is_met else None

    def latest(self, chart: Chart, at: float) -> Point | None:
        """Returns the variable's latest value if it is recent enough, within the limit or not."""
        point = chart.last(self.variable, at)
        return point if point and at - point.time <= self.within_hours * _HOUR else None

    def has_cleared(self, chart: Chart, at: float) -> bool:
        """Returns whether the variable has been measured, and no recent value meets the limit."""
        latest = chart.last(self.variable, at)
        values = [] if latest is None else [latest, *self._recent(chart, at)]
        is_met = any(self.meets(each.value) for each in values) or self.evidence(chart, at)
        return bool(values) and not is_met

    def _recent(self, chart: Chart, at: float) -> Iterator[Point]:
        since = at - self.within_hours * _HOUR
        return takewhile(lambda point: point.time >= since, chart.newest_first(self.variable, at))

    def meets(self, value: float) -> bool:
        least, most = self.limits
        return least <= value <= most

    def _has_lasted(self, latest: Point, earlier: Iterator[Point]) -> bool:
        since, alone = latest.time, (self.or_alone_for_hours or inf) * _HOUR
        while latest.time - since < self.sustained_minutes * 60:
            point = next(earlier, None)
            if point is None or not self.meets(point.value):
                return alone < inf and (point is None or latest.time - point.time >= alone)
            since = point.time
        return True


class Sieve:
    """Finds in bulk which conditions could be met, so that only those need a full check.

    Few conditions are met at any moment, and ruling the others out together is cheap.
    """

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._variables = np.array([CHARTED_NAMES.index(c.variable) for c in conditions], np.int8)
        self._within = np.array([c.within_hours * _HOUR for c in conditions])
        limits = [(-inf, inf) if c.per_hour_over_hours else c.limits for c in conditions]
        self._outlasts = np.array([c.even_if_over for c in conditions], np.bool_)
        self._outlasting = np.full(len(CHARTED_NAMES), -inf)
        """By variable, the seconds for which a value that is no longer the latest may count."""
        np.maximum.at(
            self._outlasting, self._variables, np.where(self._outlasts, self._within, -inf)
        )
        self._least, self._most = np.array(limits).reshape(-1, 2).T

    def worth_trying(self, chart: Chart, moments: Doubles) -> list[list[int]]:
        """Returns the pairs of a moment and a condition whose latest value could meet it."""
        earliest = moments.min() - self._within.max(initial=0)
        recent = slice(*chart.time.searchsorted((earliest, nextafter(moments.max(), inf))))
        rows = recent.start + chart.variable[recent].argsort(kind="stable")
        variables, times = chart.variable[rows], chart.time[rows]
        # A value is the latest only until the next value of its variable is known.
        replaced, has_next = np.full(len(rows), inf), variables[:-1] == variables[1:]
        np.maximum(times[1:], chart.known[rows[1:]], out=replaced[:-1], where=has_next)
        first = moments.min()
        live = ((replaced > first) | (first - times <= self._outlasting[variables])).nonzero()[0]
        conditions, pairs = (self._variables[:, None] == variables[live]).nonzero()
        live = live[pairs]
        values, times = chart.value[rows[live]], times[live]
        replaced = np.where(self._outlasts[conditions], inf, replaced[live])
        meets = (self._least[conditions] <= values) & (values <= self._most[conditions])
        kept = (meets & (replaced > first)).nonzero()[0]
        ages, conditions = moments[:, None] - times[kept], conditions[kept]
        is_recent = (ages >= 0) & (ages <= self._within[conditions])
        moment, which = (is_recent & (moments[:, None] < replaced[kept])).nonzero()
        worth = np.zeros((len(moments), len(self._within)), np.bool_)
        worth[moment, conditions[which]] = True
        found: list[list[int]] = np.argwhere(worth).tolist()
        return found


def _hourly_rate(latest: Point, earlier: Iterator[Point], span: float) -> float | None:
    """Returns the amount per hour over at least `span` seconds, or None if too little is charted.

    An amount covers the time since the one before it. A derived value is a total for one hour,
    however seldom it is charted.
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
