"""Makes the first pass over an extract, which finds who was where and when in each block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from typing import Any

from fhir_adapter.spreadsheet import Rows
from sepsis_cds.files.extract_times import ExtractTimes
from sepsis_cds.files.headings import WHOSE, is_list_of_diagnoses, is_long
from sepsis_cds.files.local_tests import LocalTests, NamedTest
from sepsis_cds.files.tables import Table, filled
from sepsis_engine.text import mentions

OF_A_PATIENT = ("born", "died", "sex", "race", "ethnicity")
EDGES = ("arrived", "admitted", "left_emergency", "discharged")
_DESCRIBING = (*WHOSE, *OF_A_PATIENT, "age", *EDGES, "disposition", "hospital")
_NO_ARRIVAL = ("out", "discharge", "canceled", "cancelled")
"""An ADT event with one of these words brings the patient to no unit."""


@dataclass(slots=True)
class Sighting:
    """This sums up the rows of one block that describe a patient and a visit in the same words."""

    row: int
    """This is the number of the first of these rows."""
    cells: dict[str, str]
    """These are the cells that the rows share, by the fact that each gives."""
    first: datetime | None = None
    last: datetime | None = None
    units: dict[str, set[float]] = field(default_factory=dict)
    """This maps each unit to the times at which the patient was there, in epoch seconds."""
    undated_unit: str = ""
    classes: dict[str, datetime | None] = field(default_factory=dict)
    """This maps each patient class to the time at which it was first seen."""
    specimens: list[tuple[datetime, str]] = field(default_factory=list)
    """These are the time and the value of each row that names a type of specimen."""

    def add_class(self, written: str, at: datetime | str) -> None:
        moment = at if isinstance(at, datetime) else None
        self.classes[written] = earliest(self.classes.get(written), moment)

    def add_time(self, at: datetime, unit: str) -> None:
        if not self.first or at < self.first:
            self.first = at
        if not self.last or at > self.last:
            self.last = at
        if unit:
            self.units.setdefault(unit, set()).add(at.timestamp())


@dataclass(frozen=True)
class Survey:
    """This is all that the first pass learns from one block of rows."""

    sightings: list[Sighting]
    tests: set[NamedTest]
    units: list[str]
    """These are the spellings of units, in the order of the rows."""
    with_offset: set[bool]


def earliest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def survey(
    table: Table, times: ExtractTimes, tests: LocalTests, tells_place: bool
) -> Iterator[Survey]:
    """Yields the survey of each block. A table's units are read only if `tells_place` is set."""
    return table.map(_Surveyor(table.header, times, tests, tells_place).survey)


class _Surveyor:
    def __init__(
        self, header: list[str], times: ExtractTimes, tests: LocalTests, tells_place: bool
    ) -> None:
        self._header, self._times = header, times
        self._names = [name for name in _DESCRIBING if name in header]
        self._when = times.of_row(header)
        self._test_in = tests.for_columns(header) if is_long(header) else None
        self._place = header.index("place") if tells_place and "place" in header else None
        self._class = header.index("class") if "class" in header else None
        self._events = [header.index(name) for name in ("event", "event_status") if name in header]
        # A diagnosis may be dated years before the stay, and so says nothing of when that began.
        self._dates_stay = not is_list_of_diagnoses(header)

    def survey(self, rows: Rows) -> Survey:
        header, names, events, test_in = self._header, self._names, self._events, self._test_in
        described: Callable[[list[str]], Any] = itemgetter(*map(header.index, names))
        sightings: dict[object, Sighting] = {}
        tests, units = set[NamedTest](), dict[str, None]()
        for number, cells in rows:
            if (seen := sightings.get(key := described(cells))) is None:
                shared = dict(zip(names, key if names[1:] else [key], strict=True))
                seen = sightings[key] = Sighting(number, shared)
            if events and any(mentions(cells[each], _NO_ARRIVAL) for each in events):
                continue
            at = self._when(cells)
            if test_in:
                tests.add(test := test_in(cells))
                if test.names_specimen and isinstance(at, datetime):
                    seen.specimens.append((at, cells[header.index("value")]))
            if self._class is not None and (written := filled(cells[self._class])):
                seen.add_class(written, at)
            unit = "" if self._place is None else filled(cells[self._place])
            if isinstance(at, datetime) and self._dates_stay:
                seen.add_time(at, unit)
                units[unit] = None
            elif isinstance(at, str) and "time" not in header:
                seen.undated_unit = seen.undated_unit or unit
                units[unit] = None
        return Survey([*sightings.values()], tests, [*filter(None, units)], self._times.with_offset)
