"""Reads stays in the formats of the PhysioNet challenges: 2019 (`.psv`) and 2012 (`.txt`)."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fhir_adapter.results import Refusal
from sepsis_cds.files.paths import Tally
from sepsis_cds.files.reader import BATCH_SIZE, Batch, Read, Refused
from sepsis_engine import HOUR, READABLE, InputError
from sepsis_engine.arrays import Doubles, Indices
from sepsis_engine.chart import Chart
from sepsis_engine.readings import CODES, NAMED
from sepsis_engine.stays import Area, IcuKind, SepsisLabel, Sex, Stay, UnitContext
from sepsis_engine.units import KindOf

ADMITTED = datetime(2020, 1, 1, tzinfo=UTC)
"""The files hold no dates, so every stay starts here."""

MAX_BYTES = 5_000_000
_MAX_HOURS = 24 * 366
_LABEL_LEAD_HOURS = 6
_MOST_NUMBERS = 2**15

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
_CODES_2019 = np.array([CODES[name] for name in _COLUMNS_2019.values()])
_CODES_2012 = {parameter: CODES[name] for parameter, name in _PARAMETERS_2012.items()}
_LEAST, _MOST = np.array([READABLE[name].plausible for name in NAMED]).T
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d)(?::00)?")
_CUFF = frozenset({"nisysabp", "nidiasabp", "nimap"})
_SEXES: Mapping[float | None, Sex] = {0: "female", 1: "male"}
_HOSPITALS = {"p0": "A", "p1": "B"}

_Refuse = Callable[[Refusal], None]


class _Table(NamedTuple):
    lines: Sequence[int]
    """This holds the number of the line that each row is on."""
    columns: dict[str, Sequence[str]]
    """This maps each heading, in lower case and without spaces, to the cells under it."""

    def numbers(self, *names: str) -> Doubles:
        """Returns [column, row], with NaN for an empty cell or a column that the file lacks."""
        absent = [""] * len(self.lines)
        cells = list(chain.from_iterable(self.columns.get(name, absent) for name in names))
        try:
            found = np.fromiter(map(_NUMBERS.__getitem__, cells), np.float64, len(cells))
        except _NotANumberError as error:
            column, row = divmod(cells.index(text := error.args[0]), len(self.lines))
            where = f"line {self.lines[row]} has {text[:20]!r} for {names[column]}"
            raise ValueError(f"{where}, not a number") from None
        return found.reshape(len(names), -1)


class _NotANumberError(Exception):
    pass


class _Numbers(dict[str, float]):
    """Parses a cell only the first time that it is seen, at half the cost of `lru_cache`."""

    def __missing__(self, cell: str) -> float:
        try:
            value = float(cell.strip() or "nan")
        except ValueError:
            raise _NotANumberError(cell) from None
        if len(self) > _MOST_NUMBERS:
            self.clear()
        return self.setdefault(cell, value if math.isfinite(value) else math.nan)


_NUMBERS = _Numbers()


def read_challenge(path: Path, refuse: _Refuse = lambda _: None) -> Stay:
    """Reads one stay, and calls `refuse` for each value that it leaves out.

    A malformed file is an `InputError`.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB, too large for one stay")
        lines = path.read_text("utf-8-sig").splitlines()
        if path.suffix.lower() == ".psv":
            return _read_2019(path.stem, _table(lines, "|", ("HR", "Age")), refuse)
        return _read_2012(path.stem, _table(lines, ",", ("Time", "Parameter", "Value")), refuse)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}. Use the PhysioNet challenge's own format.") from None


def _table(lines: list[str], separator: str, needed: tuple[str, ...]) -> _Table:
    table = {
        number: cells
        for number, cells in enumerate(csv.reader(lines, delimiter=separator), start=1)
        if any(map(str.strip, cells))
    }
    header = list(map(_plain, table.pop(min(table)))) if table else []
    if not all(name.lower() in header for name in needed):
        raise ValueError(
            f"the first line must name the columns, with {', '.join(needed)} among them "
            f"and '{separator}' between them"
        )
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ValueError(f"the column {twice[0]!r} appears twice")
    if not table:
        raise ValueError("there are no rows under the header")
    for number, cells in table.items():
        if len(cells) != len(header):
            raise ValueError(f"line {number} has {len(cells)} cells, not {len(header)}")
    return _Table(list(table), dict(zip(header, zip(*table.values(), strict=True), strict=True)))


@lru_cache(maxsize=256)
def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _chart(
    variable: Indices, value: Doubles, seconds: Doubles, source: Indices, refuse: _Refuse
) -> Chart:
    """Makes a chart of the plausible values. `seconds` counts from the admission."""
    fractions = (variable == CODES["fio2"]) & (value <= 1)
    value[fractions] = [round(each * 100, 6) for each in value[fractions].tolist()]
    kept = (_LEAST[variable] <= value) & (value <= _MOST[variable])
    for code, refused in zip(variable[~kept].tolist(), value[~kept].tolist(), strict=True):
        own = READABLE[NAMED[code]]
        detail = f"{refused:g} is outside {own.plausible[0]:g} to {own.plausible[1]:g} {own.unit}"
        refuse(Refusal("implausible", detail, own.name))
    time = ADMITTED.timestamp() + seconds[kept]
    return Chart.of_columns(variable[kept], value[kept], time, time, source[kept])


def _read_2019(name: str, table: _Table, refuse: _Refuse) -> Stay:
    for column in sorted(table.columns.keys() - _KNOWN_2019):
        refuse(Refusal("unmapped_code", "the challenge has no such column", code=column[:40]))
    values = table.numbers(*_COLUMNS_2019).T
    hours, columns = (~np.isnan(values)).nonzero()
    seconds, source = (hours + 0.5) * HOUR.total_seconds(), np.zeros_like(hours)
    facts = table.numbers("age", "gender", "unit1", "unit2", "hospadmtime")[:, 0].tolist()
    age, gender, *unit = (None if math.isnan(each) else each for each in facts)
    return Stay(
        id=name,
        admitted=ADMITTED,
        hours=len(table.lines),
        age=age,
        sex=_SEXES.get(gender),
        chart=_chart(_CODES_2019[columns], values[hours, columns], seconds, source, refuse),
        hospital=_HOSPITALS.get(name[:2], "") if re.fullmatch(r"p\d{6}", name) else "",
        sepsis=_label(table),
        hours_before=_hours_before(table),
        units=((ADMITTED, _icu(*unit)),),
        dated=False,
    )


def _icu(medical: float | None, surgical: float | None, admitted: float | None) -> UnitContext:
    """Reads Unit1, Unit2 and HospAdmTime, which counts back from the arrival in the ICU."""
    kinds: dict[object, IcuKind] = {(1, 0): "medical", (0, 1): "surgical"}
    hours_before = None if admitted is None else max(-admitted, 0)
    return UnitContext(kinds.get((medical, surgical)), hours_before, Area.ICU)


def _label(table: _Table) -> SepsisLabel | None:
    labels = table.numbers("sepsislabel")[0].tolist()
    if all(map(math.isnan, labels)):
        return None
    for line, label in zip(table.lines, labels, strict=True):
        if label not in (0, 1):
            raise ValueError(f"line {line} has a SepsisLabel that is neither 0 nor 1")
    return SepsisLabel(labels.index(1) + _LABEL_LEAD_HOURS if 1 in labels else None)


def _hours_before(table: _Table) -> int:
    """Returns the hours in the ICU before the first row, and checks that no row is out of place.

    A row's place is its time, so a dropped or moved row would shift every later value.
    """
    hours = table.numbers("iculos")[0].tolist()
    for (earlier, later), line in zip(pairwise(hours), table.lines[1:], strict=True):
        if later != earlier + 1 and not math.isnan(later - earlier):
            raise ValueError(
                f"ICULOS goes from {earlier:g} to {later:g} on line {line}, "
                "but each row must be one hour after the last"
            )
    return 0 if math.isnan(hours[0]) else max(int(hours[0]) - 1, 0)


def _read_2012(name: str, table: _Table, refuse: _Refuse) -> Stay:
    parameters = [each.strip().lower() for each in table.columns["parameter"]]
    seconds = np.array(list(map(_elapsed, table.lines, table.columns["time"])), np.float64)
    values = table.numbers("value")[0]
    general: dict[str, float | None] = {}
    for line, parameter, value in zip(table.lines, parameters, values.tolist(), strict=True):
        if value == -1 or parameter in _PARAMETERS_2012:
            continue
        if parameter not in _OTHERS_2012:
            raise ValueError(f"line {line} has the unknown parameter {parameter[:20]!r}")
        general.setdefault(parameter, None if math.isnan(value) else value)
    codes = np.array([_CODES_2012.get(each, -1) for each in parameters])
    by_cuff = np.array([each in _CUFF for each in parameters], np.intp)
    rows = (codes >= 0) & (values != -1) & ~np.isnan(values)
    return Stay(
        id=name,
        admitted=ADMITTED,
        hours=max(math.ceil(seconds.max() / HOUR.total_seconds()), 1),
        age=general.get("age"),
        sex=_SEXES.get(general.get("gender")),
        chart=_chart(codes[rows], values[rows], seconds[rows], by_cuff[rows], refuse),
        dated=False,
    )


def _elapsed(line: int, cell: str) -> int:
    """Returns the seconds since admission."""
    found = _CLOCK.fullmatch(cell.strip())
    if not found or int(found[1]) > _MAX_HOURS:
        raise ValueError(f"line {line} has the time {cell[:20]!r}, not hours:minutes")
    return int(found[1]) * 3600 + int(found[2]) * 60


class ChallengeReader:
    """This reader gives one stay for each file, in the order of the files."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files, self._deaths_near = files, cache(_deaths_near)

    def batches(self) -> list[Batch]:
        starts = range(0, len(self._files), BATCH_SIZE)
        return [partial(self._records, self._files[start : start + BATCH_SIZE]) for start in starts]

    def listing(self) -> Iterator[Read | Refused]:
        for file in self._files:
            refusals: list[Refusal] = []
            stay = read_challenge(file, refusals.append)
            yield from (Refused(stay.id, None, refusal) for refusal in refusals)
            yield from (Read(r._replace(source=stay.id)) for r in stay.chart.readings())

    def _records(self, files: Sequence[Path], tally: Tally) -> list["_ChallengeRecord"]:
        return [_ChallengeRecord(file, tally, self._deaths_near) for file in files]


class _ChallengeRecord(NamedTuple):
    file: Path
    tally: Tally
    deaths_near: Callable[[Path], dict[str, bool]]

    def stay(self, kind_of: KindOf) -> Stay:
        stay = read_challenge(self.file, partial(_count, self.tally, self.file))
        if self.file.suffix.lower() == ".txt":
            return replace(stay, died=self.deaths_near(self.file.parent).get(stay.id))
        return stay

    def history(self) -> None:
        return None

    def facts(self) -> None:
        return None


def _count(tally: Tally, file: Path, refusal: Refusal) -> None:
    if refusal.variable:
        tally.refuse(refusal, file)
    else:
        tally.note(f"files with the unknown column {refusal.code!r}", file)


def _deaths_near(folder: Path) -> dict[str, bool]:
    """Returns whether each stay ended in death, from the Outcomes files in or beside a folder."""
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
