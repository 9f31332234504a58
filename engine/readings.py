"""One measured value, and the values that follow from others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from engine.clock import HOUR
from engine.variables import VARIABLES

_GCS_PARTS = ("gcs_eye", "gcs_verbal", "gcs_motor")
_PRESSURES = ("sys_bp", "dias_bp")
_INGREDIENTS = frozenset({*_GCS_PARTS, *_PRESSURES, "gcs", "mean_bp"})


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
    """The readings of model variables, with parts replaced by what they add up to.

    A derived value is known when its last part is, and is left out only if the measured one was
    known by then. So a later result never changes what was known earlier.
    """
    whole: list[Reading] = []
    hourly_urine: list[Reading] = []
    by_time: defaultdict[datetime, list[Reading]] = defaultdict(list)
    for reading in readings:
        if reading.variable in VARIABLES:
            whole.append(reading)
        elif reading.variable == "urine_hourly":
            hourly_urine.append(reading)
        if reading.variable in _INGREDIENTS:
            by_time[reading.time].append(reading)

    derived = list(_urine_not_yet_counted(hourly_urine, whole))
    for together in by_time.values():
        derived += (
            value
            for value in _derive(together)
            if not any(r.variable == value.variable and r.known <= value.known for r in together)
        )
    return whole + derived


def _derive(together: list[Reading]) -> Iterator[Reading]:
    for eye, verbal, motor in _sets(together, _GCS_PARTS):
        yield _from_parts("gcs", eye.value + verbal.value + motor.value, eye, verbal, motor)
    for systolic, diastolic in _sets(together, _PRESSURES):
        if systolic.value > diastolic.value:
            mean = (systolic.value + 2 * diastolic.value) / 3
            yield _from_parts("mean_bp", mean, systolic, diastolic)


def _sets(together: list[Reading], names: tuple[str, ...]) -> Iterator[list[Reading]]:
    """Complete sets of parts: those known first, or each record's own where that is ambiguous."""
    parts = [[r for r in together if r.variable == name] for name in names]
    if not all(parts):
        return
    complete = max(min(r.known for r in choices) for choices in parts)
    first = [[r for r in choices if r.known <= complete] for choices in parts]
    if all(len(choices) == 1 for choices in first):
        yield [choices[0] for choices in first]
        return
    # A cuff's systolic must not be paired with an arterial line's diastolic.
    for source in sorted({r.source for r in parts[0]}):
        own = [[r for r in choices if r.source == source] for choices in parts]
        if all(len(choices) == 1 for choices in own):
            yield [choices[0] for choices in own]


def _from_parts(variable: str, value: float, *parts: Reading) -> Reading:
    known = max(part.known for part in parts)
    return Reading(variable, value, parts[0].time, known, parts[0].source, derived=True)


def _urine_not_yet_counted(totals: list[Reading], whole: list[Reading]) -> Iterator[Reading]:
    """One-hour totals count only for hours in which no single amounts were charted."""
    amounts = [r for r in whole if r.variable == "urine_output"] if totals else []
    for total in totals:
        if not any(
            total.time - HOUR < r.time <= total.time and r.known <= total.known for r in amounts
        ):
            yield total._replace(variable="urine_output", derived=True)
