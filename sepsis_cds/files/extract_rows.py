"""A row of a warehouse extract, rewritten as FHIR for the one reader."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from fhir_adapter.codes import NO_SYSTEM, TEXT, is_loinc_code
from fhir_adapter.datatypes import HL7, LOINC, Resource, codes, names
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.results import STAGES, RefusedValueError, Result
from fhir_adapter.specimens import vessel_in
from fhir_adapter.spreadsheet import from_text
from fhir_adapter.tables import WORDING
from fhir_adapter.treatments import Treatments
from fhir_adapter.values import parse_number, words
from fhir_adapter.vocabulary import Word, usual_meaning
from sepsis_cds.files.headings import is_list_of_diagnoses, is_long, is_wide, variable_named
from sepsis_cds.files.local_tests import LocalTests
from sepsis_cds.files.tables import filled
from sepsis_engine import READABLE, InputError
from sepsis_engine.text import mentions
from sepsis_engine.treatments import CULTURES

_ABNORMAL_FLAG = re.compile(r"(?<=\S)\s*(?:\((?:HH?|LL?|A|!+)\)|[*!]+)$")
_A_DATE = re.compile(r"[A-Za-z]{3}-\d\d|\d+-[A-Za-z]{3}.*|\d+[/.]\d+[/.]\d+.*|\d{4}-\d\d-\d\d.*")
_ICD = re.compile(r"\b(?:[A-Za-z]\d[\dAa]|\d{3})\.?[\dA-Za-z]{0,4}\b")
_OF_BLOOD, _CANCELLED = ("serum", "plasma"), ("canceled", "cancelled")
_PRESSURE_PANEL = "85354-9"
_ANY_TIME = "2000-01-01T00:00:00Z"
_STATUSES = {"f": "final", "p": "preliminary", "c": "corrected", "x": "cancelled"}
_STATUSES |= {"canceled": "cancelled", "deleted": "cancelled", "edited": "amended"}
_STATUSES |= dict.fromkeys(("auth", "verified", "completed", "complete", "resulted"), "final")
_STATUSES |= {"modified": "corrected", "unauth": "preliminary", "prelim": "preliminary"}
_STATUSES |= {"in error": "entered-in-error", "entered in error": "entered-in-error"}
_STATUSES |= dict.fromkeys(("in progress", "in process", "in lab", "pending"), "registered")
_STATUSES |= dict.fromkeys(("not done", "rejected", "superseded"), "cancelled")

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
    implied_system: str = ""
    panel: str = ""
    alias: str = ""
    order_status: str = ""
    vessel: str = ""
    """What another row says of the same sample."""


class RowReader:
    def __init__(
        self, reader: ObservationReader, tests: LocalTests, treatments: Treatments | None
    ) -> None:
        self._reader, self._tests, self._treatments = reader, tests, treatments
        # The same few values of each test come again and again.
        self._read = lru_cache(maxsize=2**16)(self._read_at_any_time)

    def for_columns(
        self, header: list[str], read_time: ReadTime, keep: Callable[[Resource], None]
    ) -> Callable[[list[str], Row], Iterator[Result]]:
        measured_in = _results_in(header)
        vessels: Mapping[Any, str] = self._tests.vessels
        issued_at = header.index("issued") if "issued" in header else None
        facts_of = _other_facts(header, read_time)

        def results_of(cells: list[str], row: Row) -> Iterator[Result]:
            issued = None if issued_at is None else read_time(cells[issued_at])
            vessel = vessels and vessels.get((row.encounter or row.patient, row.time))
            for measured in measured_in(cells):
                if vessel:
                    measured = _Measured(*measured)._replace(vessel=vessel)
                read, is_treatment = self._read(measured)
                if is_treatment or (read and isinstance(row.time, str)):
                    observation = self._observation(_Measured(*measured)) | _about(row, "effective")
                    keep(observation)
                    read = None if is_treatment else self._reader.read(observation)
                if read:
                    yield Result(
                        *(row.name, row.patient or None, row.encounter or None),
                        row.time if isinstance(row.time, datetime) else None,
                        issued if isinstance(issued, datetime) else None,
                        *(read.values, read.refusals),
                    )
            for resource in facts_of(cells, row) if facts_of else ():
                keep(resource)

        return results_of

    def _read_at_any_time(self, cells: tuple[str, ...]) -> tuple[Result | None, bool]:
        """Also whether it is a culture or ventilation."""
        measured = _Measured(*cells)
        observation: Resource = self._observation(measured)
        observation["effectiveDateTime"] = _ANY_TIME
        concept = observation["code"]
        if not (concept["coding"] or concept["text"]):
            if not filled(measured.value):
                return None, False
            concept["text"] = "(no code or name)"
        kind = self._treatments and self._treatments.kind_of(
            codes(concept), " ".join(names(concept))
        )
        read = self._reader.read(observation)
        if not read.values and (clash := self._clash(measured)):
            refusals = tuple(each._replace(detail=clash) for each in read.refusals)
            read = replace(read, refusals=refusals)
        return read, bool(kind)

    def _clash(self, cells: _Measured) -> str:
        """Says so if the row's local code stands for two tests, which are then read by name."""
        code = filled(cells.code)
        names = self._tests.names_of(code, cells.implied_system) if code else []
        both = " and ".join(map(repr, names[:3]))
        return f"the code {code} stands for {both}, so map each by its name" if names[1:] else ""

    def _observation(self, cells: _Measured) -> Resource:
        code = filled(cells.code)
        if self._clash(cells):
            cells = cells._replace(code="")
        elif code and not (filled(cells.system) or is_loinc_code(code)):
            cells = cells._replace(system=self._tests.system_of(code, cells.implied_system))
        observation = _observation(cells)
        # A culture's results are often named only by the order that they belong to.
        if (
            self._treatments
            and cells.panel
            and self._treatments.kind_of((), cells.panel) in CULTURES
        ):
            observation["code"]["text"] += f" ({cells.panel})"
        return observation


def _other_facts(
    header: list[str], read_time: ReadTime
) -> Callable[[list[str], Row], Iterator[Resource]] | None:
    """Reads a row's treatments and diagnoses, if the table has columns for any."""
    if {"medication", "procedure", "diagnosis"}.isdisjoint(header):
        return None
    is_problem_list, diagnosed = is_list_of_diagnoses(header), set[tuple[str, str]]()

    def facts_of(cells: list[str], row: Row) -> Iterator[Resource]:
        named = {name: filled(cell) for name, cell in zip(header, cells, strict=True) if name}
        end, listed = read_time(named.get("end", "")), named.get("diagnosis", "")
        yield from _treatments(named, row, end)
        if listed and is_problem_list:
            abated = {"abatementDateTime": _written(end)} if end else {}
            yield from (each | abated for each in _conditions(listed, row, named.get("status", "")))
        elif listed and (row.encounter, listed) not in diagnosed:
            # Beside a value, the time and the status are the value's.
            diagnosed.add((row.encounter, listed))
            yield from _conditions(listed, row._replace(time=""), "")

    return facts_of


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
    (
        loinc,
        code,
        system,
        test,
        value,
        unit,
        status,
        specimen,
        category,
        _,
        panel,
        alias,
        order,
        vessel,
    ) = map(filled, cells)
    if loinc and not is_loinc_code(loinc) and _A_DATE.fullmatch(loinc):
        raise InputError(
            f"Excel has made a date, {loinc}, of a LOINC code; format the column as Text"
        )
    loinc = loinc if is_loinc_code(loinc) or not code else ""
    codings = [(LOINC, loinc), (system or (LOINC if is_loinc_code(code) else NO_SYSTEM), code)]
    if (loinc or code) and alias.casefold() not in test.casefold():
        test = f"{test} ({alias})" if test else alias
    # Without a specimen, an order such as "Glucose, CSF" is all that says what was sampled.
    if not (specimen or mentions(test, _OF_BLOOD)):
        specimen = mentions(panel, WORDING["specimens"]["not_blood"]) or ""
    status = "cancelled" if mentions(order, _CANCELLED) else status
    if not (loinc or code) and (variable := variable_named(test)):
        codings = [(LOINC, CodeMap.loinc_of(variable) if variable in READABLE else _PRESSURE_PANEL)]
        test = ""
    elif not (loinc or code):
        codings = [(TEXT, test)]
    value = _ABNORMAL_FLAG.sub("", from_text(value).lstrip("'"))
    whole = " ".join(words(status)) or "final"
    said = whole if whole in _STATUSES else whole.partition(" ")[0]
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
        "specimen": {"display": f"{specimen} {vessel} {vessel_in({'text': panel})}".strip()},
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
    action = cells.get("action") or cells.get("status", "")
    is_undone = usual_meaning(Word("action", action)) == "not_given"
    status = (
        "not-done"
        if is_undone or mentions(cells.get("order_status", ""), _CANCELLED)
        else "completed"
    )
    if procedure := cells.get("procedure"):
        named = f"{procedure} {cells.get('specimen', '')}".strip()
        what = {"resourceType": "Procedure", "status": status, "code": {"text": named}}
        yield what | _about(row, "performed", end)
    if medication := cells.get("medication"):
        rate, unit = None, cells.get("dose_unit") or cells.get("unit", "")
        # An infusion's dose is its rate. A column of rates beside a dose is the pump's, in mL/h.
        if cells.get("dose") and "/" in unit:
            number = cells["dose"]
        else:
            number, unit = cells.get("rate", ""), "" if cells.get("dose") else unit
        # A fluid's rate is often a range or in words. Only a vasopressor's is used.
        with suppress(RefusedValueError):
            rate = {"value": parse_number(number), "unit": unit}
        yield {
            "resourceType": "MedicationAdministration",
            "status": "unknown" if action else "completed",
            "statusReason": [{"text": action}],
            "medicationCodeableConcept": {"text": medication},
            "dosage": {"route": {"text": cells.get("route")}, "rateQuantity": rate},
        } | _about(row, "effective", end)
