"""Reads the times in a warehouse extract's cells."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, tzinfo
from functools import cache, lru_cache, partial
from itertools import chain

from fhir_adapter.datatypes import instant
from fhir_adapter.spreadsheet import Rows
from sepsis_cds.dates import Cells, DateOrder, order_shown_by
from sepsis_cds.files.tables import Table, filled
from sepsis_engine import InputError

_DATED = {"date", "time", "issued", "start", "end", "born", "died"}
_DATED |= {"arrived", "admitted", "left_emergency", "discharged"}
_HAS_DATE = re.compile(r"\d[/.-]\w+[/.-]\d|\d[A-Za-z]{3}\d")
_DAY = re.compile(r"\S+?(?=[ T]0?0:00)|.*")
# SQL Server, Excel, Access and Unix each put a time of day on a zero date of their own.
_ZERO_DATE = re.compile(
    r"(1899-12-3[01]|1900-01-0[01]|1970-01-01"
    r"|(12/3[01]|3[01][/.]12)[/.]1899|0?[01][/.]0?[01][/.]1900)[ T]+"
)


class ExtractTimes:
    """This reads all of one extract's times, with one zone and one order of day and month.

    Without a zone, times are taken as UTC. Scores depend only on the time between values.
    """

    def __init__(
        self, tables: Iterable[Table], zone: tzinfo | None, order: DateOrder | None
    ) -> None:
        self._zone = zone
        self.cells = Cells(cache(lambda: order or order_shown_by(_dates(tables))))
        self.read = lru_cache(maxsize=2**14)(self._read)
        self.with_offset: set[bool] = set()
        """This holds True once a time with an offset was read, and False once one without was."""

    @property
    def zoneless(self) -> bool:
        """Says whether some time without an offset has been taken as UTC."""
        return self._zone is None and False in self.with_offset

    def note_offsets(self, with_offset: Iterable[bool]) -> None:
        """Adds to `with_offset`, and refuses a mix of both kinds of time if there is no zone."""
        self.with_offset.update(with_offset)
        if len(self.with_offset) > 1 and not self._zone:
            raise InputError("some times have an offset and some do not; give --zone for those")

    def of_row(self, header: list[str]) -> Callable[[list[str]], datetime | str]:
        """Returns a function that reads a row's time from a column of times, of dates, or both."""
        parts = [header.index(name) for name in ("date", "time") if name in header]
        if len(parts) < 2:
            return (lambda cells: self.read(cells[parts[0]])) if parts else lambda _: ""
        joined = lru_cache(maxsize=2**14)(self._joined)
        return lambda cells: joined(cells[parts[0]], cells[parts[1]])

    def written(self, cell: str) -> str:
        """Returns a cell's time in ISO 8601, or its date alone if that is all that it has."""
        return at.isoformat() if isinstance(at := self.read(cell), datetime) else at

    def _joined(self, date: str, time: str) -> datetime | str:
        time = filled(time)
        if zero := _ZERO_DATE.match(time):
            time = time[zero.end() :]
        if _HAS_DATE.search(time):
            return self.read(time)
        day = _DAY.match(filled(date))
        return self.read(f"{day[0]} {time}" if time and day else date)

    def _read(self, cell: str) -> datetime | str:
        """Returns a cell's time, or text that is later refused if it names no single moment."""
        if not (text := filled(cell)):
            return ""
        if zero := _ZERO_DATE.match(text):
            return text[zero.end() :]
        moment = self.cells.read(text)
        if not isinstance(moment, datetime):
            return moment.isoformat()
        self.note_offsets([bool(moment.tzinfo)])
        if moment.tzinfo or not self._zone:
            return moment.replace(tzinfo=moment.tzinfo or UTC)
        return instant(moment.isoformat(), self._zone) or moment.isoformat()


def _dates(tables: Iterable[Table]) -> Iterator[str]:
    for table in tables:
        if dated := [place for place, name in enumerate(table.header) if name in _DATED]:
            yield from chain.from_iterable(table.map(partial(_distinct, dated)))


def _distinct(places: list[int], rows: Rows) -> set[str]:
    return {cells[place] for _, cells in rows for place in places}
