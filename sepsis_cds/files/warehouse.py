"""A warehouse extract with a column for each variable, rewritten as FHIR for the one reader."""

import re
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any

from fhir_adapter.codes import TEXT
from fhir_adapter.datatypes import LOINC
from fhir_adapter.mapping import CodeMap
from fhir_adapter.results import RefusedValueError
from fhir_adapter.spreadsheet import Layout, is_rounded, read_table
from fhir_adapter.values import parse_number, words
from sepsis_cds.dates import DateOrder, onset_time, order_shown_by
from sepsis_engine import READABLE, InputError

_FACTS = {
    "encounter": ("encounter", "encounter id", "csn", "stay", "stay id", "visit id"),
    "patient": ("patient", "patient id", "mrn"),
    "time": ("time", "date time", "datetime", "timestamp", "charttime"),
    "age": ("age",),
    "born": ("birth date", "birthdate", "date of birth", "dob"),
    "sex": ("sex", "gender"),
}
_SHORT = {
    "heart_rate": ("hr", "pulse"),
    "resp_rate": ("rr", "resp", "respirations"),
    "temperature": ("temp",),
    "spo2": ("o2sat", "o2 sat"),
    "sys_bp": ("sbp", "systolic"),
    "dias_bp": ("dbp", "diastolic"),
    "mean_bp": ("map",),
    "platelets": ("plt",),
    "hemoglobin": ("hb", "hgb"),
    "hematocrit": ("hct",),
    "bicarbonate": ("hco3",),
    "bilirubin_total": ("bilirubin",),
    "aptt": ("ptt",),
}
_COLUMNS = {heading: name for name, own in (_FACTS | _SHORT).items() for heading in own} | {
    " ".join(words(heading)): name
    for name, variable in READABLE.items()
    for heading in (name, variable.label)
}
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
_EMPTY = ("", "na", "n/a", "nan", "null")
_WITH_UNIT = re.compile(r"(.*?)\s*(?:[(\[](.*)[)\]])?\s*", re.DOTALL)
_ABNORMAL_FLAG = re.compile(r"(?<=\S)\s*(?:\((?:HH?|LL?|A|!+)\)|[*!]+)$")


def _column(heading: str) -> str:
    """A variable's column keeps the unit in its heading, as in `temperature|F`."""
    found = _WITH_UNIT.fullmatch(heading)
    assert found
    name = _COLUMNS.get(" ".join(words(found[1])))
    return name if name in _FACTS else heading.strip() and f"{name or found[1]}|{found[2] or ''}"


def _is_header(columns: Collection[str]) -> bool:
    measured = any(column.partition("|")[0] in READABLE for column in columns)
    return measured and {"encounter", "time"} <= set(columns)


_LAYOUT = Layout("warehouse extract", "encounter, time and a variable", _column, _is_header, 100)


def is_extract(path: Path) -> bool:
    """A folder may also hold a mapping, a list of onsets or scores."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return _is_header(
            [_column(cell.strip('"')) for cell in re.split("[,;\t|]", file.readline(10_000))]
        )


def extract_resources(path: Path, zone: tzinfo | None) -> Iterator[dict[str, Any]]:
    """Without a zone, times are taken as UTC: scores depend only on the time between values."""
    order = order_shown_by(cells.get("time", "") for _, cells in read_table(path, _LAYOUT))
    spans: dict[tuple[str, str], list[datetime]] = {}
    people: dict[str, dict[str, Any]] = {}
    for number, cells in read_table(path, _LAYOUT):
        if not any(cells.values()):
            continue
        try:
            encounter, patient, time = _keys(cells, zone or UTC, order)
            person = people.setdefault(patient, {})
            person |= _facts(cells, time) | person
        except (InputError, RefusedValueError) as error:
            cause = getattr(error, "detail", error)
            raise InputError(f"{path}, row {number}: {cause}") from None
        span = spans.setdefault((encounter, patient), [time, time])
        span[:] = min(span[0], time), max(span[1], time)
        yield from _observations(cells, encounter, patient, time)
    for patient, facts in people.items():
        yield {"resourceType": "Patient", "id": patient, "identifier": [{"value": patient}]} | facts
    for (encounter, patient), (start, end) in spans.items():
        # A value counts in the hour that it begins.
        period = {"start": start.isoformat(), "end": (end + timedelta(seconds=1)).isoformat()}
        subject = {"reference": f"Patient/{patient}"}
        yield {"resourceType": "Encounter", "id": encounter, "subject": subject, "period": period}


def _keys(
    cells: Mapping[str, str], zone: tzinfo, order: DateOrder | None
) -> tuple[str, str, datetime]:
    # pandas writes a column of whole numbers as 900100.0 if one of its cells is empty.
    encounter, patient = (
        re.sub(r"^(\d+)\.0$", r"\1", cells.get(name, "")) for name in ("encounter", "patient")
    )
    patient = patient or encounter
    for name in (encounter, patient):
        if not name or "/" in name or "?" in name:
            raise InputError("the encounter is empty, or an id holds / or ?")
        if is_rounded(name):
            raise InputError(f"Excel has rounded an id to {name}; format the column as Text")
    return encounter, patient, onset_time(cells.get("time", ""), zone, order)


def _facts(cells: Mapping[str, str], time: datetime) -> dict[str, Any]:
    facts = {}
    if sex := _SEXES.get(cells.get("sex", "").casefold()):
        facts["gender"] = sex
    if cells.get("born", "").casefold() not in _EMPTY:
        if not re.match(r"\d{4}-\d\d-\d\d\b", cells["born"]):
            raise InputError("a birth date must be written as 1960-03-14")
        facts["birthDate"] = cells["born"][:10]
    elif cells.get("age", "").casefold() not in _EMPTY:
        # De-identified extracts write "> 89".
        if not 0 <= (age := parse_number(cells["age"].lstrip("> ").rstrip("+"))) <= 130:
            raise InputError(f"{age:g} is not an age in years")
        # A day over, so that 18 is not a few hours short of adult.
        facts["birthDate"] = (time - timedelta(days=age * 365.25 + 1)).date().isoformat()
    return facts


def _observations(
    cells: Mapping[str, str], encounter: str, patient: str, time: datetime
) -> Iterator[dict[str, Any]]:
    for column, flagged in cells.items():
        name, is_value, unit = column.rpartition("|")
        cell = _ABNORMAL_FLAG.sub("", flagged)
        if not is_value or cell.casefold() in _EMPTY:
            continue
        known = name in READABLE
        code = (
            {"system": LOINC, "code": CodeMap.loinc_of(name)}
            if known
            else {"system": TEXT, "code": name}
        )
        has_own_unit = not cell[-1].isdigit()
        unit = "" if has_own_unit else unit or (READABLE[name].unit if known else "")
        yield {
            "resourceType": "Observation",
            "status": "final",
            "code": {"coding": [code]},
            "subject": {"reference": f"Patient/{patient}"},
            "encounter": {"reference": f"Encounter/{encounter}"},
            "effectiveDateTime": time.isoformat(),
            "valueString": f"{cell} {'' if unit == '1' else unit}",
        }
