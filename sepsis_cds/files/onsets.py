"""Reads the sepsis coordinator's list of encounters and onset times, as Excel saves it."""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, time, tzinfo
from pathlib import Path
from typing import NamedTuple

from fhir_adapter.spreadsheet import Layout, is_rounded, read_table, refuse_rows
from fhir_adapter.values import words
from sepsis_cds.dates import DateOrder, onset_time, order_shown_by
from sepsis_engine import InputError

_ENCOUNTER = {"encounter", "enc", "visit", "stay"}
_NUMBER = {"csn", "fin"}
_OF_AN_ID = {"id", "identifier", "number", "num", "no", "fhir", "pat", "patient"}
_OF_A_TIME = {"sepsis", "severe", "3", "of", "and", "at", "local", "utc", "date", "time"}
_OF_A_TIME |= {"presentation", "datetime", "timestamp", "dt", "dttm", "onset", "zero", "t0"}
_YES = {"yes", "y", "true", "1", "sepsis", "septic"}
_NO = {"no", "n", "false", "0", "none", "no sepsis", "not septic"}
_UNKNOWN = {"unknown", "unsure", "uncertain"}
_EMPTY = {"", "na", "n a", "nan", "nat", "null"}
_OFF_UTC = re.compile(r":\d\d ?[+-](?!00:?00)\d\d:?\d\d$")
_MIDNIGHTS_BY_CHANCE = 3


class Onset(NamedTuple):
    row: int
    encounter: str
    at: datetime | None
    """This is the time of onset, or None if the row says that there was no sepsis."""
    by_patient: bool = False
    """If this is true, `encounter` is an MRN and stands for the stay in which the onset falls."""
    unknown: bool = False
    off_utc: bool = False
    """This is true if the onset was written with an offset other than zero."""
    on_arrival: bool = False
    """This is true if the row gives no onset for an emergency visit, so that arrival is taken."""
    reviewed: bool = False
    """This is true if a reviewer has judged this very stay."""


def _column(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    named = set(words(spaced.partition("(")[0]))
    if named & (_ENCOUNTER | _NUMBER) and named <= _ENCOUNTER | _NUMBER | _OF_AN_ID:
        return "encounter number" if named & _NUMBER else "encounter"
    if "mrn" in named or named >= {"record", "number"}:
        return "patient number"
    if named in ({"sepsis"}, {"septic"}, {"sepsis", "3"}, {"has", "sepsis"}):
        return "sepsis"
    if named & {"onset", "zero", "t0", "sepsis"} and named <= _OF_A_TIME:
        column = "onset date" if named & {"date", "time"} == {"date"} else "onset time"
        return f"{column} in UTC" if "utc" in words(heading) else column
    return ""


def _is_header(columns: Collection[str]) -> bool:
    kinds = {column.partition(" ")[0] for column in columns}
    return bool(kinds & {"onset", "sepsis"}) and not kinds.isdisjoint({"encounter", "patient"})


_LAYOUT = Layout("list of onsets", "encounter (or MRN) and onset", _column, _is_header)


def read_onsets(path: Path, zone: tzinfo | None, order: DateOrder | None = None) -> list[Onset]:
    """Reads a list of onsets, and refuses the whole file if any row is bad.

    Skipping the row instead would pass a septic stay off as one without sepsis.
    """
    rows = [(number, cells) for number, cells in read_table(path, _LAYOUT) if any(cells.values())]
    order = order or order_shown_by(_written_onset(cells) for _, cells in rows)
    onsets, problems = [], []
    for number, cells in rows:
        try:
            by_patient = not any(column.startswith("encounter") for column in cells)
            name = _name(
                cells, ["patient number"] if by_patient else ["encounter", "encounter number"]
            )
            unknown = " ".join(words(cells.get("sepsis", ""))) in _UNKNOWN
            is_timed = any(column.startswith("onset") for column in cells)
            on_arrival = not is_timed and " ".join(words(cells["sepsis"])) in _YES
            if not (is_timed or cells["sepsis"]):
                raise InputError("sepsis is empty; write yes, no or unknown")
            at = None if unknown or on_arrival else _onset(cells, zone, order)
            off_utc = bool(_OFF_UTC.search(_written_onset(cells)))
            onsets.append(Onset(number, name, at, by_patient, unknown, off_utc, on_arrival))
        except InputError as error:
            problems.append(f"row {number}: {error}")
    refuse_rows(path, problems)
    if not any(onset.on_arrival for onset in onsets):
        _require_times(path, [onset.at for onset in onsets if onset.at], zone)
    return onsets


def _name(cells: Mapping[str, str], columns: Sequence[str]) -> str:
    name = next(filter(None, map(cells.get, columns)), None)
    if not name:
        raise InputError(f"the {columns[0]} is empty")
    if is_rounded(name):
        raise InputError(
            f"Excel has rounded the {columns[0]} to {name}; format the column as Text and "
            "fill it again"
        )
    return name.rpartition("Encounter/")[2]


def _written_onset(cells: Mapping[str, str]) -> str:
    """Returns a row's onset as written, joining its date and time if they have a column each."""
    parts = (cells[column] for column in sorted(cells) if column.startswith("onset"))
    return " ".join(part for part in parts if " ".join(words(part)) not in _EMPTY or "?" in part)


def _onset(
    cells: Mapping[str, str], zone: tzinfo | None, order: DateOrder | None
) -> datetime | None:
    written, verdict = _written_onset(cells), cells.get("sepsis", "")
    said = " ".join(words(verdict))
    if verdict and said not in _YES | _NO:
        raise InputError(f"sepsis is {verdict[:30]!r}; write yes, no or unknown")
    if not written or " ".join(words(written)) in _NO:
        if said in _YES:
            raise InputError("it has sepsis but no onset; add the date and time")
        return None
    if said in _NO:
        raise InputError("it has an onset but no sepsis; clear one of the two")
    return onset_time(written, UTC if any(c.endswith("UTC") for c in cells) else zone, order)


def _require_times(path: Path, times: Sequence[datetime], zone: tzinfo | None) -> None:
    if not times:
        raise InputError(f"{path} has no onset in it; add a row for each septic encounter")
    clocks = {moment.astimezone(zone or UTC).time() for moment in times}
    if len(times) > _MIDNIGHTS_BY_CHANCE and clocks == {time()}:
        raise InputError(
            f"every onset in {path} is at midnight, so the times of day were lost; add them"
        )
