"""The cases month by month, as control charts, and the test for a real fall in those caught."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, tzinfo
from math import exp, lgamma, log, sqrt
from typing import NamedTuple

import numpy as np

from sepsis_cds.review.cases import Outcome, Reason
from sepsis_cds.store.cases import StoredCase

MONTHS = 24
"""How many months the trend covers, the present one included."""
NO_UNIT = "Unit not known"

_SIGMAS = 3
_LONGEST_FALL = 6
"""The most recent months that are ever compared as a group with the months before them."""
_CHANCE_OVERALL, _CHANCE_OF_UNITS = 0.0003, 0.0001
"""How unlikely a fall must be to be reported, overall and on any one of the units.

The chances are small because the test is repeated many times in a year.
"""

_Parts = tuple[float, float] | None


class Measure(NamedTuple):
    """A charted ratio, to which each stay adds one part of the numerator and the denominator."""

    title: str
    parts: Callable[[StoredCase], _Parts]
    form: str = "{:.0%}"
    most: float = np.inf
    is_logarithm: bool = False


class TrendPoint(NamedTuple):
    month: date
    value: float
    low: float
    high: float
    """The upper control limit. A month within the limits differs from the rest only by chance."""
    stays: int

    @property
    def is_unusual(self) -> bool:
        return not self.low - 1e-9 <= self.value <= self.high + 1e-9


class ControlChart(NamedTuple):
    measure: Measure
    centre: float
    points: list[TrendPoint]


def _caught(case: StoredCase) -> _Parts:
    """Returns a septic case's parts of the share that was caught, or None for any other case.

    A silent unit's cases count by what it would have done, so that going live makes no jump.
    """
    is_caught = case.outcome == Outcome.CAUGHT or case.reason == Reason.SILENT_UNIT
    return (is_caught, 1) if case.onset else None


def _true(case: StoredCase) -> _Parts:
    return (case.onset is not None, 1) if case.first_warning and case.labelled else None


def _timed(minutes: float | None) -> _Parts:
    return None if minutes is None else (log(max(minutes, 1)), 1)


CAUGHT = Measure("Septic stays caught by onset", _caught, most=1)
TO_ANTIBIOTICS = Measure(
    "Minutes from warning to antibiotics",
    lambda c: _timed(c.minutes_to_antibiotics),
    "{:.0f}",
    is_logarithm=True,
)
MEASURES = (
    CAUGHT,
    Measure("Warnings that proved true", _true, most=1),
    Measure(
        "Observed over expected",
        lambda c: (c.observed, c.expected) if c.expected else None,
        "{:.2f}",
    ),
    Measure(
        "Warnings per 100 patient-days",
        lambda c: (c.alerts, c.hours / 2400) if c.live and c.hours else None,
        "{:.0f}",
    ),
    Measure(
        "Minutes to answer", lambda c: _timed(c.minutes_to_answer), "{:.0f}", is_logarithm=True
    ),
    TO_ANTIBIOTICS,
)


def months_until(now: datetime, zone: tzinfo) -> list[datetime]:
    """Returns the start of each month of the trend, and then that of the next month."""
    today = now.astimezone(zone)
    numbers = (12 * today.year + today.month - 1 + back for back in range(1 - MONTHS, 2))
    return [datetime.combine(date(n // 12, n % 12 + 1, 1), time(), zone) for n in numbers]


def by_month(
    cases: Sequence[StoredCase], starts: Sequence[datetime]
) -> dict[date, Sequence[StoredCase]]:
    """Groups the cases by the first day of their month. They must be in order of time."""
    edges = [bisect_left(cases, start, key=lambda case: case.at) for start in starts]
    return {start.date(): cases[a:b] for start, a, b in zip(starts, edges, edges[1:], strict=False)}


def chart(measure: Measure, months: dict[date, Sequence[StoredCase]]) -> ControlChart | None:
    """Returns a measure's control chart, or None if no month has a stay that counts for it.

    The limits come from how much the stays differ, so they are wide in a month with few stays.
    """
    parts = {
        m: np.array(list(filter(None, map(measure.parts, own))), float) for m, own in months.items()
    }
    if not (parts := {month: own for month, own in parts.items() if len(own)}):
        return None
    above, below = np.concatenate(list(parts.values())).T
    centre = above.sum() / below.sum()
    variance = ((above - centre * below) ** 2).sum() / below.sum()

    def shown(value: float) -> float:
        return exp(value) if measure.is_logarithm else min(max(value, 0), measure.most)

    points = []
    for month, own in parts.items():
        total, size = own.sum(axis=0)
        reach = _SIGMAS * sqrt(variance / size)
        value, low, high = map(shown, (total / size, centre - reach, centre + reach))
        points.append(TrendPoint(month, value, low, high, len(own)))
    return ControlChart(measure, shown(centre), points)


def falls(cases: Sequence[StoredCase], starts: Sequence[datetime]) -> dict[str | None, bool]:
    """Returns whether fewer cases are being caught, by unit and, under the key None, overall."""
    septic, of_unit = [each for each in cases if each.onset], defaultdict(list)
    for case in septic:
        of_unit[case.unit or NO_UNIT].append(case)

    def has_fallen(own: Sequence[StoredCase], chance: float) -> bool:
        months = (list(filter(None, map(_caught, each))) for each in by_month(own, starts).values())
        return (
            chance_of_fall([(int(sum(c for c, _ in each)), len(each)) for each in months]) < chance
        )

    overall: dict[str | None, bool] = {None: has_fallen(septic, _CHANCE_OVERALL)}
    return overall | {
        u: has_fallen(own, _CHANCE_OF_UNITS / len(of_unit)) for u, own in of_unit.items()
    }


def chance_of_fall(months: Sequence[tuple[int, int]]) -> float:
    """Returns the chance that the last months caught so few by luck, by Fisher's exact test.

    Each month gives how many it caught, and how many were septic. The last one to six months are
    tested in turn, and the smallest chance is returned.
    """
    recent = ((_total(months[-n:]), _total(months[:-n])) for n in range(1, _LONGEST_FALL + 1))
    return min(chance_of_at_most(*late, *early) for late, early in recent)


def _total(months: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sum(caught for caught, _ in months), sum(septic for _, septic in months)


def chance_of_at_most(caught: int, septic: int, caught_before: int, septic_before: int) -> float:
    """Returns the chance of catching this few or fewer, if nothing had changed since before."""

    def ways(of: int, chosen: int) -> float:
        return lgamma(of + 1) - lgamma(chosen + 1) - lgamma(of - chosen + 1)

    both = caught + caught_before
    every = ways(septic + septic_before, both)
    possible = range(max(both - septic_before, 0), caught + 1)
    return sum(exp(ways(septic, n) + ways(septic_before, both - n) - every) for n in possible)


class Side(NamedTuple):
    """One unit's stays while it was silent, or while it was live."""

    stays: int
    septic: int
    caught: int
    minutes_to_antibiotics: float | None
    """The median minutes to antibiotics, from the first warning that was or would be sent."""


def before_and_after(cases: Iterable[StoredCase]) -> dict[str, tuple[Side, Side]]:
    """Compares the silent time with the live time of each unit that has had both."""
    sides: defaultdict[str, tuple[list[StoredCase], list[StoredCase]]] = defaultdict(
        lambda: ([], [])
    )
    for case in cases:
        if case.hours:
            sides[case.unit or NO_UNIT][case.live].append(case)
    return {unit: (_side(own[0]), _side(own[1])) for unit, own in sorted(sides.items()) if all(own)}


def _side(cases: Sequence[StoredCase]) -> Side:
    caught = [parts[0] for parts in map(_caught, cases) if parts]
    minutes = [c.minutes_to_antibiotics for c in cases if c.minutes_to_antibiotics is not None]
    return Side(
        len(cases), len(caught), int(sum(caught)), float(np.median(minutes)) if minutes else None
    )
