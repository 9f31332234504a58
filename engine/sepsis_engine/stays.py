"""What the engine is asked about: one moment of one patient, or a whole recorded stay."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from sepsis_engine.arrays import Doubles
from sepsis_engine.chart import Chart
from sepsis_engine.clock import HOUR
from sepsis_engine.medical_history import NO_HISTORY, MedicalHistory

Sex = Literal["female", "male"]
IcuKind = Literal["medical", "surgical"]

LOOK_BACK = timedelta(days=7)
"""How far before admission a stay's chart begins. It must cover any model's window."""


def age_on(day: date, birth: date) -> float:
    """Years, to the two decimals of the training data."""
    return round((day - birth).days / 365.25, 2)


class Area(StrEnum):
    """The part of the hospital that a patient is in."""

    ICU = "icu"
    WARD = "ward"
    """Any unit that is not known to be one of the other two counts as a ward."""
    EMERGENCY = "emergency"


class UnitContext(NamedTuple):
    """What the engine is told of a patient's unit. None of it changes while they stay there."""

    kind: IcuKind | None = None
    hours_before: float | None = None
    """Hours in hospital before they came to intensive care."""
    area: Area = Area.WARD


ON_A_WARD, IN_EMERGENCY = UnitContext(), UnitContext(area=Area.EMERGENCY)

_Value = TypeVar("_Value")
Changes = Sequence[tuple[datetime | None, _Value]]
"""Each value with the time from which it holds, if that is known, oldest first."""


def value_at(changes: Changes[_Value], at: datetime, default: _Value) -> _Value:
    for since, value in reversed(changes):
        if not since or since <= at:
            return value
    return default


@dataclass(frozen=True)
class Case:
    """All that an assessment depends on, besides the model."""

    chart: Chart
    at: datetime
    age: float | None
    """At admission, so that a birthday does not move the score."""
    sex: Sex | None
    unit: UnitContext = ON_A_WARD
    history: MedicalHistory = NO_HISTORY


def by_chart(cases: Sequence[Case]) -> Iterator[tuple[Chart, slice, Doubles]]:
    """Each run of cases that share a chart: its place among them, and its moments in seconds."""
    start = 0
    for chart, run in groupby(cases, attrgetter("chart")):
        moments = np.array([case.at.timestamp() for case in run])
        yield chart, slice(start, start := start + len(moments)), moments


@dataclass(frozen=True)
class SepsisLabel:
    onset_hour: int | None
    """The hour of the stay in which Sepsis-3 onset fell, or None if there was no sepsis.

    It is 0 for sepsis that was present on arrival, and may lie past the end of an emergency visit.
    """
    at: datetime | None = field(default=None, compare=False)
    """The onset to the minute, where that is known."""


@dataclass(frozen=True)
class Stay:
    id: str
    admitted: datetime
    hours: int
    age: float | None
    sex: Sex | None
    chart: Chart
    hospital: str = ""
    sepsis: SepsisLabel | None = None
    """None where nobody recorded whether there was sepsis."""
    died: bool | None = None
    hours_before: int = 0
    """Hours already spent in the unit when the record starts. No model sees this."""
    units: Changes[UnitContext] = ()
    histories: Changes[MedicalHistory] = ()
    arrivals: Sequence[tuple[str, datetime | None]] = ()
    """Each unit's name, and when the patient came to it if that is known, oldest first."""
    patient: str | None = None
    race: str | None = None
    ethnicity: str | None = None
    hours_to_treatment: float | None = None
    """Until the first antimicrobial or culture, if that is known. Infinite without either."""
    first_antimicrobial: datetime | None = None
    dated: bool = True
    """False if its times count from a made-up admission."""

    @property
    def emergency_hours(self) -> int:
        """How many of its first hours are an emergency visit. The shortest visit counts as one."""
        first = (value_at(self.units, self.admitted + n * HOUR, ON_A_WARD) for n in (0, 1))
        if IN_EMERGENCY not in first:
            return 0
        later = (
            at for at, unit in self.units if at and at > self.admitted and unit != IN_EMERGENCY
        )
        left = next(later, None)
        hours = math.ceil((left - self.admitted) / HOUR) - 1 if left else self.hours
        return min(max(hours, 1), self.hours)

    def unit_at(self, at: datetime) -> str | None:
        for name, since in reversed(self.arrivals):
            if not since or since <= at:
                return name
        return None

    def case(self, hour: int) -> Case:
        """Hour 0 is assessed one hour after admission."""
        return self.case_at(self.admitted + (hour + 1) * HOUR)

    def case_at(self, at: datetime) -> Case:
        unit, history = (
            value_at(self.units, at, ON_A_WARD),
            value_at(self.histories, at, NO_HISTORY),
        )
        return Case(self.chart, at, self.age, self.sex, unit, history)


@dataclass(frozen=True)
class StaySet:
    """Stays from one source, under the name by which manifests and reports know it."""

    name: str
    stays: Sequence[Stay]
