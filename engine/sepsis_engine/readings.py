"""One measured value, and the values that follow from others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.clock import HOUR
from sepsis_engine.variables import CHARTED, READABLE

NAMED = tuple({**CHARTED, **READABLE})
CODES = {name: code for code, name in enumerate(NAMED)}
"""The number that stands for each variable in an array. The charted variables come first."""


def _mean_pressure(systolic: float, diastolic: float) -> float | None:
    return (systolic + 2 * diastolic) / 3 if systolic > diastolic else None


_FORMULAS: tuple[tuple[str, tuple[str, ...], Callable[..., float | None]], ...] = (
    ("gcs", ("gcs_eye", "gcs_verbal", "gcs_motor"), lambda *parts: sum(parts)),
    ("mean_bp", ("sys_bp", "dias_bp"), _mean_pressure),
)
_INGREDIENTS = frozenset(name for whole, parts, _ in _FORMULAS for name in (whole, *parts))
DERIVED_FROM = _INGREDIENTS | {"urine_hourly", "urine_output"}
"""No other variable bears on a derived value."""
_KNOWN = attrgetter("known")
_by_variable: Callable[[], defaultdict[str, list["Reading"]]] = partial(defaultdict, list)


class Reading(NamedTuple):
    """A plausible value in its variable's unit. A tuple, because training holds millions."""

    variable: str
    value: float
    time: datetime
    """When it was measured, or its specimen taken."""
    known: datetime
    """When it could first be seen: its time of issue, else `time`."""
    source: str = ""
    """The id of the record that carried it."""
    derived: bool = False
    """Computed from other readings. A measured value of the same time outranks it."""


def with_derived(readings: Iterable[Reading]) -> list[Reading]:
    """The readings that a chart holds, with parts replaced by what they add up to.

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
        for variable, names, combine in _FORMULAS:
            if names[0] not in together:
                continue
            measured = together.get(variable)
            if measured and measured[0].known <= min(map(_KNOWN, together[names[0]])):
                continue
            for parts in _sets([together[name] for name in names]):
                known = max(map(_KNOWN, parts))
                if measured and min(map(_KNOWN, measured)) <= known:
                    continue
                if (value := combine(*[part.value for part in parts])) is not None:
                    time, source = parts[0].time, parts[0].source
                    derived.append(Reading(variable, value, time, known, source, derived=True))
    return whole + derived


def may_give_derived(variable: NDArray[np.integer], time: Doubles, known: Doubles) -> Flags:
    """Marks the readings that `with_derived` must see in order to find every derived value.

    Most readings need no look, since a value that was measured and known at once is not derived.
    """
    needed = np.zeros(len(variable), np.bool_)
    for whole, parts, _ in _FORMULAS:
        first = variable == CODES[parts[0]]
        settled = set(time[(variable == CODES[whole]) & (known <= time)].tolist())
        unsettled = set(time[first].tolist()) - settled
        if unsettled := unsettled.union(time[first & (known < time)].tolist()):
            rows = _is_among(variable, (whole, *parts)).nonzero()[0]
            needed[rows] = list(map(unsettled.__contains__, time[rows].tolist()))
    if (variable == CODES["urine_hourly"]).any():
        needed |= _is_among(variable, ("urine_hourly", "urine_output"))
    return needed


def _is_among(variable: NDArray[np.integer], names: Iterable[str]) -> Flags:
    wanted = np.zeros(len(CODES), np.bool_)
    wanted[[CODES[name] for name in names]] = True
    return wanted.take(variable)


def _sets(parts: list[list[Reading]]) -> list[list[Reading]]:
    """Complete sets of parts: those known first, or each record's own where that is ambiguous."""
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
    """One-hour totals count only for hours in which no single amounts were charted."""
    amounts = [r for r in whole if r.variable == "urine_output"] if totals else []
    for total in totals:
        if not any(
            total.time - HOUR < r.time <= total.time and r.known <= total.known for r in amounts
        ):
            yield total._replace(variable="urine_output", derived=True)
