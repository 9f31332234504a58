"""One measured value, and the values that follow from others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from operator import attrgetter, gt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.clock import HOUR
from sepsis_engine.variables import CHARTED, READABLE

NAMED = tuple({**CHARTED, **READABLE})
CODES = {name: code for code, name in enumerate(NAMED)}
"""The number that stands for each variable in an array. The charted variables come first."""


class _Formula(NamedTuple):
    """How one variable follows from others. Its functions take numbers or whole arrays."""

    whole: str
    parts: tuple[str, ...]
    combine: Callable[..., Any]
    is_sound: Callable[..., Any] = lambda *_: True


_FORMULAS = (
    _Formula("gcs", ("gcs_eye", "gcs_verbal", "gcs_motor"), lambda *parts: sum(parts)),
    _Formula("mean_bp", ("sys_bp", "dias_bp"), lambda high, low: (high + 2 * low) / 3, gt),
)
_INGREDIENTS = frozenset(name for each in _FORMULAS for name in (each.whole, *each.parts))
DERIVED_FROM = _INGREDIENTS | {"urine_hourly", "urine_output"}
"""The only variables that bear on any derived value."""
_URINE_HOURLY = CODES["urine_hourly"]
_KNOWN = attrgetter("known")
_by_variable: Callable[[], defaultdict[str, list["Reading"]]] = partial(defaultdict, list)


class Reading(NamedTuple):
    """One plausible value in its variable's unit. It is a tuple, since training holds millions."""

    variable: str
    value: float
    time: datetime
    """When the value was measured, or its specimen taken."""
    known: datetime
    """When the value could first be seen: its time of issue, or else `time`."""
    source: str = ""
    """The id of the record that carried the value."""
    derived: bool = False
    """Whether the value was computed from others. A measured value of the same time outranks it."""


def with_derived(readings: Iterable[Reading]) -> list[Reading]:
    """Returns the readings that a chart holds, with parts replaced by what they add up to.

    A derived value is known when its last part is, and is left out only if the measured one was
    known by then. So a later result never changes what was known earlier.
    """
    given = list(readings)
    whole = [reading for reading in given if reading.variable in CHARTED]
    hourly_urine = [reading for reading in given if reading.variable == "urine_hourly"]
    derived = list(_urine_not_yet_counted(hourly_urine, whole))
    by_time: defaultdict[datetime, defaultdict[str, list[Reading]]] = defaultdict(_by_variable)
    for reading in given:
        if reading.variable in _INGREDIENTS:
            by_time[reading.time][reading.variable].append(reading)

    for together in by_time.values():
        for variable, names, combine, is_sound in _FORMULAS:
            if names[0] not in together:
                continue
            measured = together.get(variable)
            if measured and measured[0].known <= min(map(_KNOWN, together[names[0]])):
                continue
            for parts in _sets([together[name] for name in names]):
                known = max(map(_KNOWN, parts))
                if measured and min(map(_KNOWN, measured)) <= known:
                    continue
                if is_sound(*(values := [part.value for part in parts])):
                    value, time, source = combine(*values), parts[0].time, parts[0].source
                    derived.append(Reading(variable, value, time, known, source, derived=True))
    return whole + derived


def plainly_derived(
    variable: NDArray[np.integer], value: Doubles, time: Doubles, known: Doubles
) -> tuple[list[tuple[int, Doubles, Doubles, Doubles]], Flags]:
    """Works out in bulk what `with_derived` gives for times at which no variable has two values.

    It returns each derived variable with its values, times and times known, and then marks the
    readings that only `with_derived` can judge.
    """
    found, counts = [], np.bincount(variable, minlength=len(CODES))
    left = _is_among(variable, ("urine_hourly", "urine_output") * bool(counts[_URINE_HOURLY]))
    for whole, parts, combine, is_sound in _FORMULAS:
        if not all(counts[CODES[part]] for part in parts):
            continue
        place = np.full(len(CODES), -1)
        place[[CODES[name] for name in (whole, *parts)]] = range(1 + len(parts))
        rows = (place.take(variable) >= 0).nonzero()[0]
        rows = rows[time[rows].argsort(kind="stable")]
        own, times, is_first = place.take(variable[rows]), time[rows], np.ones(len(rows), np.bool_)
        np.not_equal(times[1:], times[:-1], out=is_first[1:])
        times, moment = times[is_first], is_first.cumsum() - 1
        # These arrays are indexed by [whole or part, time]. An absent value is marked as known at
        # infinity, which is never.
        cells, (values, knowns) = (own, moment), np.full((2, 1 + len(parts), len(times)), np.inf)
        values[cells], knowns[cells] = value[rows], known[rows]
        is_plain = np.bincount(moment) == (knowns < np.inf).sum(axis=0)
        left[rows] = ~is_plain[moment]
        complete = knowns[1:].max(axis=0)
        kept = is_plain & (complete < knowns[0]) & is_sound(*values[1:])
        found.append((CODES[whole], combine(*values[1:, kept]), times[kept], complete[kept]))
    return found, left


def _is_among(variable: NDArray[np.integer], names: Iterable[str]) -> Flags:
    wanted = np.zeros(len(CODES), np.bool_)
    wanted[[CODES[name] for name in names]] = True
    return wanted.take(variable)


def _sets(parts: list[list[Reading]]) -> list[list[Reading]]:
    """Returns the complete sets of parts from which to derive a value at one time.

    The parts that were known first are used or, where that is ambiguous, each record's own.
    """
    if not all(parts):
        return []
    if sum(map(len, parts)) == len(parts):
        return [[choices[0] for choices in parts]]
    complete = max(min(r.known for r in choices) for choices in parts)
    first = [[r for r in choices if r.known <= complete] for choices in parts]
    if all(len(choices) == 1 for choices in first):
        return [[choices[0] for choices in first]]
    # A cuff's systolic must not be paired with an arterial line's diastolic.
    found = []
    for source in sorted({r.source for r in parts[0]}):
        own = [[r for r in choices if r.source == source] for choices in parts]
        if all(len(choices) == 1 for choices in own):
            found.append([choices[0] for choices in own])
    return found


def _urine_not_yet_counted(totals: list[Reading], whole: list[Reading]) -> Iterator[Reading]:
    """Yields one-hour urine totals as urine output, for hours with no single amounts charted."""
    amounts = [r for r in whole if r.variable == "urine_output"] if totals else []
    for total in totals:
        if not any(
            total.time - HOUR < r.time <= total.time and r.known <= total.known for r in amounts
        ):
            yield total._replace(variable="urine_output", derived=True)
