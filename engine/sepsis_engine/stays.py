"""What the engine is asked about: one moment of one patient, or a whole recorded stay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from sepsis_engine.arrays import Doubles
from sepsis_engine.chart import Chart
from sepsis_engine.clock import HOUR

Sex = Literal["female", "male"]
IcuKind = Literal["medical", "surgical"]

LOOK_BACK = timedelta(days=7)
"""How far before admission a stay's chart begins. It must cover any model's window."""


def age_on(day: date, birth: date) -> float:
    """Years, to the two decimals of the training data."""
    return round((day - birth).days / 365.25, 2)


class IcuContext(NamedTuple):
    """Two optional inputs. Neither changes while the patient stays in one intensive care unit."""

    kind: IcuKind | None = None
    hours_before: float | None = None
    """Hours in hospital before they came to it."""


NO_ICU = IcuContext()
Units = Sequence[tuple[datetime | None, IcuContext]]
"""When a patient came to each unit, if that is known, oldest first."""


def icu_at(units: Units, at: datetime) -> IcuContext:
    return next((icu for since, icu in reversed(units) if not since or since <= at), NO_ICU)


@dataclass(frozen=True)
class Case:
    """All that an assessment depends on, besides the model."""

    chart: Chart
    at: datetime
    age: float | None
    """At admission, so that a birthday does not move the score."""
    sex: Sex | None
    icu: IcuContext = NO_ICU


def by_chart(cases: Sequence[Case]) -> Iterator[tuple[Chart, slice, Doubles]]:
    """Each run of cases that share a chart: its place among them, and its moments in seconds."""
    start = 0
    for chart, run in groupby(cases, attrgetter("chart")):
        moments = np.array([case.at.timestamp() for case in run])
        yield chart, slice(start, start := start + len(moments)), moments


@dataclass(frozen=True)
class SepsisLabel:
    onset_hour: int | None
    """The hour of the stay in which Sepsis-3 onset fell, or None if there was no sepsis."""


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
    units: Units = ()
    arrivals: Sequence[tuple[str, datetime | None]] = ()
    """Each unit's name, and when the patient came to it if that is known, oldest first."""
    patient: str | None = None
    race: str | None = None
    ethnicity: str | None = None
    hours_to_treatment: float | None = None
    """Until the first antimicrobial or culture, if that is known. Infinite without either."""
    dated: bool = True
    """False if its times count from a made-up admission."""

    def unit_at(self, at: datetime) -> str | None:
        for name, since in reversed(self.arrivals):
            if not since or since <= at:
                return name
        return None

    def case(self, hour: int) -> Case:
        """Hour 0 is assessed one hour after admission."""
        at = self.admitted + (hour + 1) * HOUR
        return Case(self.chart, at, self.age, self.sex, icu_at(self.units, at))


@dataclass(frozen=True)
class StaySet:
    """Stays from one source, under the name by which manifests and reports know it."""

    name: str
    stays: Sequence[Stay]
