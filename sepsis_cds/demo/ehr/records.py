"""What the simulated EHR holds, before it is written as FHIR."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from fhir_adapter.datatypes import Resource
from sepsis_cds.demo.ward import Dose, SimulatedPatient
from sepsis_engine import Reading

_TIME = attrgetter("time")
_PRESSURES = ["sys_bp", "dias_bp"]


@dataclass(slots=True)
class ChartedResult:
    """One Observation, which holds one reading or the two readings of a blood pressure."""

    number: int
    time: datetime
    readings: tuple[Reading, ...]
    status: str = "final"


@dataclass
class Admission:
    start: datetime
    places: list[tuple[str, str, datetime]]
    """The unit, bed and arrival time of each place that the patient has been in."""
    end: datetime | None = None
    number: str | None = None
    """A visit number, which the admission keeps if it is moved to another patient's record."""
    died: bool = False


@dataclass(frozen=True)
class PlacedOrder:
    loinc: str
    display: str
    ordered: datetime
    resulted: datetime | None


@dataclass
class PatientRecord:
    number: int
    patient: SimulatedPatient
    admissions: list[Admission] = field(default_factory=list)
    lab_orders: list[PlacedOrder] = field(default_factory=list)
    medications: list[tuple[str, datetime]] = field(default_factory=list)
    doses: list[Dose] = field(default_factory=list)
    cultures: list[datetime] = field(default_factory=list)
    verbatim: list[Resource] = field(default_factory=list)
    """Resources that are served as they were given."""
    replaced_by: str | None = None
    replaces: list[str] = field(default_factory=list)

    def admission(self, now: datetime) -> Admission | None:
        return next((a for a in self.admissions if a.start <= now and a.end is None), None)


class ChartedResults:
    """One patient's Observations in order of time, each with a number unique in the hospital."""

    def __init__(
        self, first_number: int, readings: Iterable[Reading], earlier: Iterable[ChartedResult] = ()
    ) -> None:
        self._next = first_number
        self._unread, self._earlier = readings, earlier

    @cached_property
    def entries(self) -> list[ChartedResult]:
        # The entries are built on first use, so that a large hospital starts at once.
        return sorted(
            (*self._earlier, *map(self._numbered, _observations(self._unread))), key=_TIME
        )

    def add(self, readings: Iterable[Reading]) -> list[ChartedResult]:
        entries = self.entries
        added = [self._numbered(together) for together in _observations(readings)]
        for entry in added:
            insort(entries, entry, key=_TIME)
        return added

    def take_over(self, other: "ChartedResults") -> None:
        self.entries.extend(other.entries)
        self.entries.sort(key=_TIME)
        other.entries.clear()

    def issued(self, now: datetime, since: datetime | None = None) -> list[ChartedResult]:
        first = bisect_left(self.entries, since, key=_TIME) if since else 0
        past = self.entries[first : bisect_right(self.entries, now, key=_TIME)]
        return [entry for entry in past if entry.readings[0].known <= now]

    def _numbered(self, readings: tuple[Reading, ...]) -> ChartedResult:
        self._next += 1
        return ChartedResult(self._next, readings[0].time, readings)


def _observations(readings: Iterable[Reading]) -> Iterator[tuple[Reading, ...]]:
    pressures = defaultdict(list)
    for reading in readings:
        if reading.variable in _PRESSURES:
            pressures[reading.time].append(reading)
        else:
            yield (reading,)
    for together in pressures.values():
        together.sort(key=lambda reading: _PRESSURES.index(reading.variable))
        first, last = together[0], together[-1]
        is_pair = [reading.variable for reading in together] == _PRESSURES
        if is_pair and first.known == last.known and first.value > last.value:
            yield (first, last)
        else:
            yield from ((reading,) for reading in together)
