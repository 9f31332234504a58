"""Makes the second pass over an extract, which reads its results, treatments and diagnoses."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple
from zlib import crc32

from fhir_adapter.codes import NO_SYSTEM, TEXT, is_loinc_code
from fhir_adapter.datatypes import HL7, LOINC, Resource, codes, names
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.results import STAGES, RefusedValueError
from fhir_adapter.specimens import vessel_in
from fhir_adapter.spreadsheet import Rows, from_text
from fhir_adapter.tables import WORDING
from fhir_adapter.treatments import Treatments
from fhir_adapter.values import parse_number, words
from fhir_adapter.vocabulary import Word, usual_meaning
from sepsis_cds.files.entries import Content, Entry
from sepsis_cds.files.extract_times import ExtractTimes
from sepsis_cds.files.headings import WHOSE, is_list_of_diagnoses, is_long, is_wide, variable_named
from sepsis_cds.files.local_tests import LocalTests
from sepsis_cds.files.tables import Table, filled
from sepsis_engine import READABLE, InputError
from sepsis_engine.text import mentions
from sepsis_engine.treatments import CULTURES

_ABNORMAL_FLAG = re.compile(r"(?<=\S)\s*(?:\((?:HH?|LL?|A|!+)\)|[*!]+)$")
_A_DATE = re.compile(r"[A-Za-z]{3}-\d\d|\d+-[A-Za-z]{3}.*|\d+[/.]\d+[/.]\d+.*|\d{4}-\d\d-\d\d.*")
_ICD = re.compile(r"\b(?:[A-Za-z]\d[\dAa]|\d{3})\.?[\dA-Za-z]{0,4}\b")
_OF_BLOOD, _CANCELLED = ("serum", "plasma"), ("canceled", "cancelled")
_PRESSURE_PANEL = "85354-9"
_STATUSES = {"f": "final", "p": "preliminary", "c": "corrected", "x": "cancelled"}
_STATUSES |= {"canceled": "cancelled", "deleted": "cancelled", "edited": "amended"}
_STATUSES |= dict.fromkeys(("auth", "verified", "completed", "complete", "resulted"), "final")
_STATUSES |= {"modified": "corrected", "unauth": "preliminary", "prelim": "preliminary"}
_STATUSES |= {"in error": "entered-in-error", "entered in error": "entered-in-error"}
_STATUSES |= dict.fromkeys(("in progress", "in process", "in lab", "pending"), "registered")
_STATUSES |= dict.fromkeys(("not done", "rejected", "superseded"), "cancelled")

ReadTime = Callable[[str], datetime | str]
"""This function reads a cell's time. It returns text if the cell names no single moment."""


class _Row(NamedTuple):
    """This says whose a row is, and when it happened."""

    encounter: str
    patient: str
    time: datetime | str


class _Measured(NamedTuple):
    """These are the cells of one result, apart from whose it is and when it was measured."""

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
    """This is "arterial" or "venous" if another row says so of the same sample."""


class RowReader:
    """Reads rows by the same codes, units and refusals as Observations."""

    def __init__(
        self,
        reader: ObservationReader,
        tests: LocalTests,
        times: ExtractTimes,
        treatments: Treatments | None,
    ) -> None:
        self._reader, self._tests, self._times, self._treatments = reader, tests, times, treatments
        # The same few values of each test come again and again.
        self._read = lru_cache(maxsize=2**16)(self._read_content)

    def entries(
        self,
        table: Table,
        rows: Rows,
        whose: Callable[[Mapping[str, str]], tuple[str, str]],
        keep: Callable[[Resource], None],
    ) -> Iterator[Entry]:
        """Yields the results in some rows, and gives their treatments and diagnoses to `keep`.

        `whose` finds the Encounter and the patient from a row's ids.
        """
        header, read_time, name = table.header, self._times.read, f"{table.file.name}, row "
        measured_in, when = _results_in(header), self._times.of_row(header)
        facts_of = _other_facts(header, read_time)
        vessels: Mapping[Any, str] = self._tests.vessels
        issued_at = header.index("issued") if "issued" in header else None
        id_places = {fact: header.index(fact) for fact in WHOSE if fact in header}
        ids_in, owners = itemgetter(*id_places.values()), dict[object, tuple[str, str]]()

        for number, cells in rows:
            if (owner := owners.get(ids := ids_in(cells))) is None:
                owner = owners[ids] = whose({fact: cells[n] for fact, n in id_places.items()})
            (encounter, patient), at = owner, when(cells)
            time = at if isinstance(at, datetime) else None
            issued = None if issued_at is None else read_time(cells[issued_at])
            known = issued if isinstance(issued, datetime) else None
            vessel = vessels and vessels.get((encounter or patient, at))
            for measured in measured_in(cells):
                if vessel:
                    measured = _Measured(*measured)._replace(vessel=vessel)
                content, is_treatment = self._read(measured)
                if is_treatment or (content and not time):
                    row = _Row(encounter, patient, at)
                    keep(observation := self._observation(_Measured(*measured), row))
                    content = None if is_treatment else self._refused_for_its_time(observation)
                if content:
                    yield (
                        f"{name}{number}",
                        patient or None,
                        encounter or None,
                        time,
                        known,
                        content,
                    )
            for resource in facts_of(cells, _Row(encounter, patient, at)) if facts_of else ():
                keep(resource)

    def _read_content(self, cells: tuple[str, ...]) -> tuple[Content | None, bool]:
        """Returns what the cells say, if anything, and whether it is a culture or ventilation."""
        measured = _Measured(*cells)
        measurement = self._measurement(measured)
        concept = measurement["code"]
        if not (concept["coding"] or concept["text"]):
            if not filled(measured.value):
                return None, False
            concept["text"] = "(no code or name)"
        kind = self._treatments and self._treatments.kind_of(
            codes(concept), " ".join(names(concept))
        )
        values, refusals = self._reader.read_untimed(measurement)
        if not values and (clash := self._clash(measured)):
            refusals = tuple(each._replace(detail=clash) for each in refusals)
        # A row that a query gave twice has the same source both times, and so counts once.
        return Content(values, refusals, -(crc32(repr(values).encode()) % 2**31)), bool(kind)

    def _refused_for_its_time(self, observation: Resource) -> Content:
        return Content((), self._reader.read(observation).refusals, 0)

    def _observation(self, cells: _Measured, row: _Row) -> Resource:
        return {"resourceType": "Observation"} | self._measurement(cells) | _about(row, "effective")

    def _clash(self, cells: _Measured) -> str:
        """Returns an explanation if the row's local code stands for two tests, and else "".

        Such tests are read by their names.
        """
        code = filled(cells.code)
        names = self._tests.names_of(code, cells.implied_system) if code else []
        both = " and ".join(map(repr, names[:3]))
        return f"the code {code} stands for {both}, so map each by its name" if names[1:] else ""

    def _measurement(self, cells: _Measured) -> Resource:
        code = filled(cells.code)
        if self._clash(cells):
            cells = cells._replace(code="")
        elif code and not (filled(cells.system) or is_loinc_code(code)):
            cells = cells._replace(system=self._tests.system_of(code, cells.implied_system))
        measurement = _measurement(cells)
        # A culture's results are often named only by the order that they belong to.
        if (
            self._treatments
            and cells.panel
            and self._treatments.kind_of((), cells.panel) in CULTURES
        ):
            measurement["code"]["text"] += f" ({cells.panel})"
        return measurement


def _other_facts(
    header: list[str], read_time: ReadTime
) -> Callable[[list[str], _Row], Iterator[Resource]] | None:
    """Returns a function that reads a row's treatments and diagnoses, if the table has any."""
    if {"medication", "procedure", "diagnosis"}.isdisjoint(header):
        return None
    is_problem_list, diagnosed = is_list_of_diagnoses(header), set[tuple[str, str, str]]()

    def facts_of(cells: list[str], row: _Row) -> Iterator[Resource]:
        named = {name: filled(cell) for name, cell in zip(header, cells, strict=True) if name}
        end, listed = read_time(named.get("end", "")), named.get("diagnosis", "")
        yield from _treatments(named, row, end)
        if listed and is_problem_list:
            abated = {"abatementDateTime": _written(end)} if end else {}
            yield from (each | abated for each in _conditions(listed, row, named.get("status", "")))
        elif listed and (row.encounter, row.patient, listed) not in diagnosed:
            # The row's time and status belong to its result, so the diagnosis gets neither.
            diagnosed.add((row.encounter, row.patient, listed))
            yield from _conditions(listed, row._replace(time=""), "")

    return facts_of


def _results_in(header: list[str]) -> Callable[[list[str]], Sequence[tuple[str, ...]]]:
    """Returns a function that gives the cells of each result in a row.

    A long table may also have columns for some variables, and then gives both kinds.
    """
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


def _measurement(cells: _Measured) -> Resource:
    """Returns a result's cells as the elements that `ObservationReader.read_untimed` takes."""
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
    elements = {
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
        return elements | {"valueQuantity": {"value": value, "unit": unit}}
    has_own_unit = not value[-1:].isdigit() or unit in ("1", "{score}")
    return elements | {"valueString": value if has_own_unit else f"{value} {unit}"}


def _written(at: datetime | str) -> str:
    return at.isoformat() if isinstance(at, datetime) else at


def _diagnoses_in(written: str) -> list[str]:
    """Returns the ICD codes in a text that holds only codes, or else the text's words.

    Words after a code may deny it, as in "N18.6 ruled out", so the code is then dropped.
    """
    first = _ICD.match(written)
    if first and not _ICD.sub("", written).strip(", "):
        return _ICD.findall(written)
    return [written[first.end() :].strip(" -:,") if first else written]


def _about(row: _Row, prefix: str, end: datetime | str = "") -> Resource:
    start, end = map(_written, (row.time, end))
    when = (
        {f"{prefix}Period": {"start": start, "end": end}} if end else {f"{prefix}DateTime": start}
    )
    return when | {"subject": {"reference": f"Patient/{row.patient}"}}


def _conditions(listed: str, row: _Row, status: str) -> Iterator[Resource]:
    """Yields a Condition for each ICD code or name in a cell.

    Any status other than active or confirmed marks the Conditions as refuted.
    """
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


def _treatments(cells: dict[str, str], row: _Row, end: datetime | str) -> Iterator[Resource]:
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
