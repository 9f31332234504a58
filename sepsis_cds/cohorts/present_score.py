"""Reads the score that a hospital uses today from a CSV, so that it can be judged too."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cache
from pathlib import Path

import numpy as np

from fhir_adapter.results import RefusedValueError
from fhir_adapter.spreadsheet import Layout, read_table
from fhir_adapter.values import parse_number, words
from sepsis_cds.cohorts.labels import plain_number
from sepsis_cds.dates import Cells, DateOrder, order_shown_by
from sepsis_cds.files.headings import column_of
from sepsis_cds.files.reader import EncounterFacts
from sepsis_cds.files.tables import filled
from sepsis_engine import HOUR, InputError
from sepsis_engine.evaluation.rivals import PresentScore
from sepsis_engine.stays import Stay

_SCORES = {"score", "risk", "value", "news", "news2", "mews", "qsofa", "sirs", "index"}


def _column(heading: str) -> str:
    said, (column, _, in_utc) = words(heading), column_of(heading)
    if in_utc:
        return ""
    if column in ("encounter", "csn", "time"):
        return column
    if said and said[-1] in ("time", "dttm", "datetime"):
        return "time"
    return "hour" if said == ["hour"] else "score" if said and said[-1] in _SCORES else ""


def _is_header(columns: Collection[str]) -> bool:
    has = set(columns).intersection
    return bool(has({"encounter", "csn"}) and has({"time", "hour"}) and has({"score"}))


_LAYOUT = Layout("present score", "encounter, time and score", _column, _is_header, None)


def check_present_score(path: Path) -> None:
    """Refuses an empty or unreadable file before the stays are loaded, which takes long."""
    if next(read_table(path, _LAYOUT), None) is None:
        raise InputError(f"{path} has no score in it")


def read_present_score(
    path: Path,
    threshold: float | None,
    stays: Sequence[Stay],
    encounters: Mapping[str, EncounterFacts],
    zone: tzinfo | None,
    order: DateOrder | None,
) -> PresentScore:
    """Reads the present score of these stays, passing over the rows of other encounters."""
    by_number = defaultdict(list)
    for stay in stays:
        numbers = encounters[stay.id].numbers if stay.id in encounters else ()
        for name in set(map(plain_number, (stay.id, *numbers))):
            by_number[name].append(stay)
    written = (row.get("time", "") for _, row in read_table(path, _LAYOUT))
    cells = Cells(cache(lambda: order or order_shown_by(written)))
    found: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for number, row in read_table(path, _LAYOUT):
        own = by_number.get(plain_number(row.get("encounter") or row.get("csn", "")), ())
        try:
            for stay in own if filled(row["score"]) else ():
                score = parse_number(row["score"].rstrip(" %"))
                found[stay.id].extend((_hours_into(stay, row, cells, zone), score))
        except (InputError, RefusedValueError) as error:
            raise InputError(f"{path}, row {number}: {getattr(error, 'detail', error)}") from None
    if not found:
        raise InputError(
            f"no row of {path} is of these stays, which have ids such as {stays[0].id}"
        )
    pairs = {name: np.unique(np.reshape(own, (-1, 2)), axis=0) for name, own in found.items()}
    return PresentScore({name: (own[:, 0], own[:, 1]) for name, own in pairs.items()}, threshold)


def _hours_into(stay: Stay, row: Mapping[str, str], cells: Cells, zone: tzinfo | None) -> float:
    if not filled(row.get("time", "")):
        # As in `score`, hour 0 is assessed one hour after admission.
        return parse_number(row.get("hour", "")) + 1
    if not isinstance(at := cells.read(row["time"]), datetime):
        raise InputError(f"{row['time']!r} has no time of day")
    if not (at.tzinfo or zone):
        raise InputError(
            f"{row['time']!r} has no offset; give the site's, as in --zone America/Chicago"
        )
    return (at.replace(tzinfo=at.tzinfo or zone) - stay.admitted) / HOUR
