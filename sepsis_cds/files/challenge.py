"""Stays in the formats of the PhysioNet challenges: 2019 (`.psv`) and 2012 (`.txt`)."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from fhir_adapter.results import Refusal
from sepsis_cds.files.paths import Tally
from sepsis_engine import HOUR, VARIABLES, InputError, Reading
from sepsis_engine.chart import Chart
from sepsis_engine.stays import Area, IcuKind, SepsisLabel, Sex, Stay, UnitContext

ADMITTED = datetime(2020, 1, 1, tzinfo=UTC)
"""The files hold no dates, so every stay starts here."""

MAX_BYTES = 5_000_000
_MAX_HOURS = 24 * 366
_LABEL_LEAD_HOURS = 6

_IN_BOTH = {
    "hr": "heart_rate",
    "temp": "temperature",
    "map": "mean_bp",
    "fio2": "fio2",
    "hco3": "bicarbonate",
    "ph": "ph",
    "paco2": "paco2",
    "bun": "bun",
    "creatinine": "creatinine",
    "glucose": "glucose",
    "lactate": "lactate",
    "hct": "hematocrit",
    "wbc": "wbc",
    "platelets": "platelets",
}
_COLUMNS_2019 = _IN_BOTH | {
    "o2sat": "spo2",
    "sbp": "sys_bp",
    "dbp": "dias_bp",
    "resp": "resp_rate",
    "chloride": "chloride",
    "magnesium": "magnesium",
    "phosphate": "phosphate",
    "potassium": "potassium",
    "bilirubintotal": "bilirubin_total",
    "hgb": "hemoglobin",
    "ptt": "aptt",
}
_KNOWN_2019 = frozenset(
    {*_COLUMNS_2019, "", "age", "gender", "unit1", "unit2", "hospadmtime", "iculos", "sepsislabel"}
    | {"etco2", "baseexcess", "sao2", "ast", "alkalinephos", "calcium", "bilirubindirect"}
    | {"troponini", "fibrinogen"}
)
# SaO2 is left out in both years: it comes from a blood gas, not from the pulse oximeter.
_PARAMETERS_2012 = _IN_BOTH | {
    "resprate": "resp_rate",
    "sysabp": "sys_bp",
    "diasabp": "dias_bp",
    "nisysabp": "sys_bp",
    "nidiasabp": "dias_bp",
    "nimap": "mean_bp",
    "gcs": "gcs",
    "urine": "urine_output",
    "na": "sodium",
    "k": "potassium",
    "mg": "magnesium",
    "bilirubin": "bilirubin_total",
}
_OTHERS_2012 = frozenset(
    {"", "recordid", "age", "gender", "height", "weight", "icutype", "albumin", "alp", "alt", "ast"}
    | {"cholesterol", "mechvent", "pao2", "sao2", "tropi", "tropt", "troponini", "troponint"}
)
_CUFF = frozenset({"nisysabp", "nidiasabp", "nimap"})
_SEXES: Mapping[float | None, Sex] = {0: "female", 1: "male"}
_HOSPITALS = {"p0": "A", "p1": "B"}

_Row = tuple[int, dict[str, str]]
"""A line's number, and its cells by column name, in lower case and without spaces."""
_Refuse = Callable[[Refusal], None]


def read_challenge(path: Path, refuse: _Refuse = lambda _: None) -> Stay:
    """One stay. `refuse` hears of each value left out; anything malformed is an `InputError`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB, too large for one stay")
        lines = path.read_text("utf-8-sig").splitlines()
        if path.suffix.lower() == ".psv":
            return _read_2019(path.stem, _rows(lines, "|", ("HR", "Age")), refuse)
        return _read_2012(path.stem, _rows(lines, ",", ("Time", "Parameter", "Value")), refuse)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}. Use the PhysioNet challenge's own format.") from None


def _rows(lines: list[str], separator: str, needed: tuple[str, ...]) -> list[_Row]:
    table = [
        (number, cells)
        for number, cells in enumerate(csv.reader(lines, delimiter=separator), start=1)
        if any(map(str.strip, cells))
    ]
    header = [re.sub(r"[\W_]", "", cell).lower() for cell in table[0][1]] if table else []
    if not all(name.lower() in header for name in needed):
        raise ValueError(
            f"the first line must name the columns, with {', '.join(needed)} among them "
            f"and '{separator}' between them"
        )
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"the column {twice[0]!r} appears twice")
    if len(table) == 1:
        raise ValueError("there are no rows under the header")
    for number, cells in table:
        if len(cells) != len(header):
            raise ValueError(f"line {number} has {len(cells)} cells, not {len(header)}")
    return [(number, dict(zip(header, cells, strict=True))) for number, cells in table[1:]]


def _number(row: _Row, column: str) -> float | None:
    line, cells = row
    text = cells.get(column, "")
    if text == "NaN" or not text.strip():
        return None
    try:
        value = float(text)
    except ValueError:
        raise ValueError(f"line {line} has {text[:20]!r} for {column}, not a number") from None
    return value if math.isfinite(value) else None


def _reading(
    variable: str, value: float | None, time: datetime, refuse: _Refuse, source: str = ""
) -> Iterator[Reading]:
    if value is None:
        return
    if variable == "fio2" and value <= 1:
        value = round(value * 100, 6)
    if VARIABLES[variable].is_plausible(value):
        yield Reading(variable, value, time, time, source)
    else:
        (low, high), unit = VARIABLES[variable].plausible, VARIABLES[variable].unit
        refuse(Refusal("implausible", f"{value:g} is outside {low:g} to {high:g} {unit}", variable))


def _unknown(column: str) -> Refusal:
    return Refusal("unmapped_code", "the challenge has no such column", code=column[:40])


def _read_2019(name: str, rows: list[_Row], refuse: _Refuse) -> Stay:
    readings: list[Reading] = []
    for column in sorted(rows[0][1].keys() - _KNOWN_2019):
        refuse(_unknown(column))
    for hour, row in enumerate(rows):
        time = ADMITTED + (hour + 0.5) * HOUR
        for column, variable in _COLUMNS_2019.items():
            if row[1].get(column) != "NaN":
                readings += _reading(variable, _number(row, column), time, refuse)
    return Stay(
        id=name,
        admitted=ADMITTED,
        hours=len(rows),
        age=_number(rows[0], "age"),
        sex=_SEXES.get(_number(rows[0], "gender")),
        chart=Chart.of(readings),
        hospital=_HOSPITALS.get(name[:2], "") if re.fullmatch(r"p\d{6}", name) else "",
        sepsis=_label(rows),
        hours_before=_hours_before(rows),
        units=((ADMITTED, _icu(rows[0])),),
        dated=False,
    )


def _icu(row: _Row) -> UnitContext:
    """Unit1 is the medical ICU and Unit2 the surgical. HospAdmTime counts back from the ICU."""
    kinds: dict[object, IcuKind] = {(1, 0): "medical", (0, 1): "surgical"}
    admitted = _number(row, "hospadmtime")
    kind = kinds.get((_number(row, "unit1"), _number(row, "unit2")))
    return UnitContext(kind, None if admitted is None else max(-admitted, 0), Area.ICU)


def _label(rows: list[_Row]) -> SepsisLabel | None:
    labels = [_number(row, "sepsislabel") for row in rows]
    if all(label is None for label in labels):
        return None
    for (line, _), label in zip(rows, labels, strict=True):
        if label not in (0, 1):
            raise ValueError(f"line {line} has a SepsisLabel that is neither 0 nor 1")
    return SepsisLabel(labels.index(1) + _LABEL_LEAD_HOURS if 1 in labels else None)


def _hours_before(rows: list[_Row]) -> int:
    """Also makes sure that no row was dropped or moved, since a row's place is its time."""
    hours = [(row[0], _number(row, "iculos")) for row in rows]
    for (_, earlier), (line, later) in pairwise(hours):
        if earlier is not None and later is not None and later != earlier + 1:
            raise ValueError(
                f"ICULOS goes from {earlier:g} to {later:g} on line {line}, "
                "but each row must be one hour after the last"
            )
    return max(int(hours[0][1] or 1) - 1, 0)


def _read_2012(name: str, rows: list[_Row], refuse: _Refuse) -> Stay:
    readings: list[Reading] = []
    general: dict[str, float | None] = {}
    end = timedelta()
    for row in rows:
        parameter = row[1]["parameter"].strip().lower()
        elapsed = _elapsed(row)
        end = max(end, elapsed)
        value = _number(row, "value")
        if value == -1:
            continue
        if variable := _PARAMETERS_2012.get(parameter):
            source = "cuff" if parameter in _CUFF else ""
            readings += _reading(variable, value, ADMITTED + elapsed, refuse, source)
        elif parameter in _OTHERS_2012:
            general.setdefault(parameter, value)
        else:
            raise ValueError(f"line {row[0]} has the unknown parameter {parameter[:20]!r}")
    return Stay(
        id=name,
        admitted=ADMITTED,
        hours=max(math.ceil(end / HOUR), 1),
        age=general.get("age"),
        sex=_SEXES.get(general.get("gender")),
        chart=Chart.of(readings),
        dated=False,
    )


def _elapsed(row: _Row) -> timedelta:
    line, cells = row
    found = re.fullmatch(r"(\d{1,4}):([0-5]\d)(?::00)?", cells["time"].strip())
    if not found or int(found[1]) > _MAX_HOURS:
        raise ValueError(f"line {line} has the time {cells['time'][:20]!r}, not hours:minutes")
    return timedelta(hours=int(found[1]), minutes=int(found[2]))


def challenge_stays(files: Iterable[Path], tally: Tally) -> Iterator[Stay]:
    deaths_near = cache(_deaths_near)
    for file in files:
        stay = read_challenge(file, partial(_count, tally, file))
        if file.suffix.lower() == ".txt":
            stay = replace(stay, died=deaths_near(file.parent).get(stay.id))
        yield stay


def _count(tally: Tally, file: Path, refusal: Refusal) -> None:
    if refusal.variable:
        tally.refuse(refusal, file)
    else:
        tally.note(f"files with the unknown column {refusal.code!r}", file)


def _deaths_near(folder: Path) -> dict[str, bool]:
    """From the Outcomes files in the folder and beside it."""
    deaths: dict[str, bool] = {}
    for place in (folder, folder.resolve().parent):
        for file in sorted(place.glob("[Oo]utcomes*.txt")):
            for line, record, died in _outcomes(file):
                if deaths.setdefault(record, died) != died:
                    raise InputError(
                        f"{file}, line {line}: a second outcome for {record}; keep one"
                    )
    return deaths


def _outcomes(file: Path) -> Iterator[tuple[int, str, bool]]:
    remedy = "restore the challenge's own file, or move this one away"
    try:
        lines = file.read_text("utf-8-sig").lower().splitlines()
        rows = csv.DictReader(lines, restval="", skipinitialspace=True)
        if not {"recordid", "in-hospital_death"} <= set(rows.fieldnames or ()):
            raise InputError(f"{file} lacks RecordID or In-hospital_death; {remedy}")
        for row in rows:
            record, died = row["recordid"].strip(), row["in-hospital_death"].strip()
            if died in ("0", "1"):
                yield rows.line_num, record, died == "1"
            elif died not in ("", "-1"):
                raise InputError(f"{file}, line {rows.line_num}: death is not 0 or 1; {remedy}")
    except (csv.Error, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not valid CSV ({error}); {remedy}") from None
