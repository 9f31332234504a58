"""A row of a warehouse extract, rewritten as FHIR for the one reader."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from fhir_adapter.codes import NO_SYSTEM, TEXT, is_loinc_code
from fhir_adapter.datatypes import HL7, LOINC, Resource, codes, names
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.results import STAGES, RefusedValueError, Result
from fhir_adapter.spreadsheet import from_text
from fhir_adapter.treatments import Treatments
from fhir_adapter.values import parse_number, words
from sepsis_cds.files.headings import is_list_of_diagnoses, is_long, is_wide, variable_named
from sepsis_engine import READABLE, InputError
from sepsis_engine.text import mentions

_EMPTY = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "\\n", "-"})
_ABNORMAL_FLAG = re.compile(r"(?<=\S)\s*(?:\((?:HH?|LL?|A|!+)\)|[*!]+)$")
_A_DATE = re.compile(r"[A-Za-z]{3}-\d\d|\d+-[A-Za-z]{3}.*|\d+[/.]\d+[/.]\d+.*|\d{4}-\d\d-\d\d.*")
_ICD = re.compile(r"\b(?:[A-Za-z]\d[\dAa]|\d{3})\.?[\dA-Za-z]{0,4}\b")
_PRESSURE_PANEL = "85354-9"
_ANY_TIME = "2000-01-01T00:00:00Z"
_STATUSES = {"f": "final", "p": "preliminary", "c": "corrected", "x": "cancelled"}
_STATUSES |= {"canceled": "cancelled", "deleted": "cancelled", "edited": "amended"}
_NOT_GIVEN = (
    "not",
    "held",
    "hold",
    "missed",
    "refused",
    "canceled",
    "cancelled",
    "due",
    "error",
    "notgiven",
    "omitted",
    "declined",
    "skipped",
    "withheld",
    "pending",
    "scheduled",
)

ReadTime = Callable[[str], datetime | str]
"""Gives the text itself where that names no one moment."""


class Row(NamedTuple):
    name: str
    encounter: str
    patient: str
    time: datetime | str


class _Measured(NamedTuple):
    """The cells of one result, apart from whose it is and when."""

    loinc: str = ""
    code: str = ""
    system: str = ""
    test: str = ""
    value: str = ""
    unit: str = ""
    status: str = ""
    specimen: str = ""
    category: str = ""


def filled(cell: str) -> str:
    """Nothing, if the cell is one of the ways to write that."""
    text = cell.strip()
    return "" if text.casefold() in _EMPTY else text


class RowReader:
    def __init__(self, reader: ObservationReader, treatments: Treatments | None) -> None:
        self._reader, self._treatments = reader, treatments
        # The same few values of each test come again and again.
        self._read = lru_cache(maxsize=2**16)(self._read_at_any_time)

    def for_columns(
        self, header: list[str], read_time: ReadTime, keep: Callable[[Resource], None]
    ) -> Callable[[list[str], Row], Iterator[Result]]:
        measured_in = _results_in(header)
        issued_at = header.index("issued") if "issued" in header else None
        has_treatments = not {"medication", "procedure"}.isdisjoint(header)
        diagnosis_at = header.index("diagnosis") if "diagnosis" in header else None
        is_problem_list, diagnosed = is_list_of_diagnoses(header), set[tuple[str, str]]()

        def results_of(cells: list[str], row: Row) -> Iterator[Result]:
            issued = None if issued_at is None else read_time(cells[issued_at])
            for measured in measured_in(cells):
                read, is_treatment = self._read(measured)
                if is_treatment or (read and isinstance(row.time, str)):
                    observation = _observation(_Measured(*measured)) | _about(row, "effective")
                    keep(observation)
                    read = None if is_treatment else self._reader.read(observation)
                if read:
                    yield Result(
                        *(row.name, row.patient or None, row.encounter or None),
                        row.time if isinstance(row.time, datetime) else None,
                        issued if isinstance(issued, datetime) else None,
                        *(read.values, read.refusals),
                    )
            if has_treatments:
                named = dict(zip(header, map(filled, cells), strict=True))
                for resource in _treatments(named, row, read_time(named.get("end", ""))):
                    keep(resource)
            if diagnosis_at is None or not (listed := filled(cells[diagnosis_at])):
                return
            if is_problem_list:
                named = dict(zip(header, map(filled, cells), strict=True))
                end = read_time(named.get("end", ""))
                for resource in _conditions(listed, row, named.get("status", "")):
                    keep(resource | ({"abatementDateTime": _written(end)} if end else {}))
            elif (row.encounter, listed) not in diagnosed:
                # Beside a value, the time and the status are the value's.
                diagnosed.add((row.encounter, listed))
                for resource in _conditions(listed, row._replace(time=""), ""):
                    keep(resource)

        return results_of

    def _read_at_any_time(self, cells: tuple[str, ...]) -> tuple[Result | None, bool]:
        """Also whether it is a culture or ventilation."""
        measured = _Measured(*cells)
        observation: Resource = _observation(measured)
        observation["effectiveDateTime"] = _ANY_TIME
        concept = observation["code"]
        if not (concept["coding"] or concept["text"]):
            if not filled(measured.value):
                return None, False
            concept["text"] = "(no code or name)"
        kind = self._treatments and self._treatments.kind_of(
            codes(concept), " ".join(names(concept))
        )
        return self._reader.read(observation), bool(kind)


def _results_in(header: list[str]) -> Callable[[list[str]], Sequence[tuple[str, ...]]]:
    """A long file may have columns for some variables too."""
    if not is_long(header):
        return _wide(header)
    beside = [column if is_wide([column]) else "" for column in header]
    long, wide = _long(header), _wide(beside)
    return (lambda cells: [*long(cells), *wide(cells)]) if any(beside) else long


def _long(header: list[str]) -> Callable[[list[str]], Sequence[tuple[str, ...]]]:
    # A column that the file lacks is read from an empty cell after its last.
    pick = itemgetter(*(header.index(name) if name in header else -1 for name in _Measured._fields))
    return lambda cells: [pick([*cells, ""])]


def _wide(header: list[str]) -> Callable[[list[str]], Sequence[tuple[str, ...]]]:
    columns = []
    for place, column in enumerate(header if is_wide(header) else ()):
        name, is_value, unit = column.rpartition("|")
        unit = unit or (READABLE[name].unit if name in READABLE else "")
        if is_value:
            columns.append(
                (place, ("", name, "", "") if is_loinc_code(name) else ("", "", "", name), unit)
            )
    return lambda cells: [(*what, cells[n], unit) for n, what, unit in columns if filled(cells[n])]


def _observation(cells: _Measured) -> Resource:
    loinc, code, system, test, value, unit, status, specimen, category = map(filled, cells)
    if loinc and not is_loinc_code(loinc) and _A_DATE.fullmatch(loinc):
        raise InputError(
            f"Excel has made a date, {loinc}, of a LOINC code; format the column as Text"
        )
    codings = [(LOINC, loinc), (system or (LOINC if is_loinc_code(code) else NO_SYSTEM), code)]
    if not (loinc or code) and (variable := variable_named(test)):
        codings = [(LOINC, CodeMap.loinc_of(variable) if variable in READABLE else _PRESSURE_PANEL)]
        test = ""
    elif not (loinc or code):
        codings = [(TEXT, test)]
    value = _ABNORMAL_FLAG.sub("", from_text(value).lstrip("'"))
    said = next(iter(words(status)), "final")
    resource = {
        "resourceType": "Observation",
        "status": _STATUSES.get(said) or (said if said in STAGES else status),
        "category": [
            {
                "coding": [
                    {"system": f"{HL7}/observation-category", "code": "-".join(words(category))}
                ]
            }
        ],
        "code": {"coding": [{"system": s, "code": c} for s, c in codings if c], "text": test},
        "specimen": {"display": specimen},
    }
    if re.fullmatch(r"[\d.,]+", value):
        return resource | {"valueQuantity": {"value": value, "unit": unit}}
    has_own_unit = not value[-1:].isdigit() or unit in ("1", "{score}")
    return resource | {"valueString": value if has_own_unit else f"{value} {unit}"}


def _written(at: datetime | str) -> str:
    return at.isoformat() if isinstance(at, datetime) else at


def _diagnoses_in(written: str) -> list[str]:
    """Words after a code may deny it, as in "N18.6 ruled out", so then only the words count."""
    first = _ICD.match(written)
    if first and not _ICD.sub("", written).strip(", "):
        return _ICD.findall(written)
    return [written[first.end() :].strip(" -:,") if first else written]


def _about(row: Row, prefix: str, end: datetime | str = "") -> Resource:
    start, end = map(_written, (row.time, end))
    when = (
        {f"{prefix}Period": {"start": start, "end": end}} if end else {f"{prefix}DateTime": start}
    )
    return when | {"subject": {"reference": f"Patient/{row.patient}"}}


def _conditions(listed: str, row: Row, status: str) -> Iterator[Resource]:
    """A cell holds ICD codes or names. Any status but active or confirmed leaves them unproven."""
    is_sure = status.casefold() in ("", "active", "confirmed")
    parts = [part.strip() for part in re.split("[;|]", listed)]
    for part in (each for written in parts for each in _diagnoses_in(written)):
        yield {
            "resourceType": "Condition",
            "clinicalStatus": {"coding": [{"code": "active"}]},
            "verificationStatus": {"coding": [{"code": "confirmed" if is_sure else "refuted"}]},
            "code": {"coding": [{"code": part}]} if _ICD.fullmatch(part) else {"text": part},
            "subject": {"reference": f"Patient/{row.patient}"},
            "encounter": {"reference": f"Encounter/{row.encounter}"},
            "recordedDate": _written(row.time),
        }


def _treatments(cells: dict[str, str], row: Row, end: datetime | str) -> Iterator[Resource]:
    status = "not-done" if mentions(cells.get("status", ""), _NOT_GIVEN) else "completed"
    if procedure := cells.get("procedure"):
        what = {"resourceType": "Procedure", "status": status, "code": {"text": procedure}}
        yield what | _about(row, "performed", end)
    if medication := cells.get("medication"):
        rate = None
        # A fluid's rate is often a range or in words. Only a vasopressor's is used.
        with suppress(RefusedValueError):
            rate = {"value": parse_number(cells.get("rate", "")), "unit": cells.get("unit")}
        yield {
            "resourceType": "MedicationAdministration",
            "status": status,
            "medicationCodeableConcept": {"text": medication},
            "dosage": {"route": {"text": cells.get("route")}, "rateQuantity": rate},
        } | _about(row, "effective", end)
