"""Reads a warehouse extract twice: for who was where, and then for what was measured and given."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from fhir_adapter.datatypes import Resource
from fhir_adapter.observations import ObservationReader
from fhir_adapter.patients import US_CORE
from fhir_adapter.results import RefusedValueError
from fhir_adapter.spreadsheet import Rows, from_text, is_rounded
from fhir_adapter.treatments import Treatments
from fhir_adapter.values import parse_number
from sepsis_cds.dates import DateOrder
from sepsis_cds.files.adt_visits import emergency_class
from sepsis_cds.files.entries import Entry
from sepsis_cds.files.extract_rows import RowReader
from sepsis_cds.files.extract_survey import EDGES, OF_A_PATIENT, Sighting, earliest, survey
from sepsis_cds.files.extract_times import ExtractTimes
from sepsis_cds.files.headings import WHOSE
from sepsis_cds.files.local_tests import LocalTests
from sepsis_cds.files.tables import Table, Tables, filled
from sepsis_engine import InputError, from_seconds
from sepsis_engine.units import folded

_Result = TypeVar("_Result")

_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
_EMERGENCY = ("emergency", "emer", "e", "ed", "er", "emergency department", "emergency room")
_OTHER_CLASSES = (
    *("inpatient", "imp", "i", "ip", "acute", "nonac", "ss", "observation", "obsenc", "obs"),
    *("outpatient", "amb", "ambulatory", "o", "op"),
)
_SECOND = timedelta(seconds=1)


@dataclass(slots=True)
class _Visit:
    id: str
    facts: dict[str, Any] = field(default_factory=dict)
    first: datetime | None = None
    last: datetime | None = None
    units: "dict[str, array[float]]" = field(default_factory=dict)
    """This maps each unit to the times at which the patient was there, in epoch seconds."""
    classes: dict[bool, datetime | None] = field(default_factory=dict)
    """This holds when the class was first emergency, under True, and first another, under False."""

    @property
    def patient(self) -> str:
        return str(self.facts.get("patient") or self.facts.get("mrn") or self.id)


class Extracts:
    def __init__(
        self, files: Sequence[Path], reader: ObservationReader, order: DateOrder | None = None
    ) -> None:
        self.tables, self._reader = Tables(files), reader
        readable = self.tables.readable
        self._times, self._tests = (
            ExtractTimes(readable, reader.zone, order),
            LocalTests(reader.codes),
        )
        self._visits: dict[str, _Visit] = {}
        self._spellings: dict[str, str] = {}
        """This maps each unit's name, in any letter case, to its first spelling."""
        self._no_discharges = not any(table.has("discharged") for table in readable)
        self.unknown_classes: dict[str, str] = {}
        """This maps Encounters to any class that is not recognised, and so is not emergency."""
        # Beside a result, a department may be the laboratory's, so a table of moves outranks it.
        has_moves = any("moves" in table.holds for table in readable)
        for table in readable:
            self._survey(table, tells_place="moves" in table.holds or not has_moves)
        _require_distinct(self._visits)
        self.zoneless = self._times.zoneless
        self.ages = {v.id: v.facts["age"] for v in self._visits.values() if "age" in v.facts}
        """This maps each Encounter to the patient's age, if the extract gives one."""

    def resources(self) -> Iterator[Resource]:
        """Yields the Patients and Encounters that the rows describe."""
        people: dict[str, dict[str, Any]] = {}
        for visit in self._visits.values():
            own = {
                name: visit.facts[name] for name in (*OF_A_PATIENT, "mrn") if name in visit.facts
            }
            known = people.setdefault(visit.patient, {})
            if "born" in own and known.get("born", own["born"]) != own["born"]:
                raise InputError(f"the extract gives patient {visit.patient} two birth dates")
            people[visit.patient] = own | known
        for visit in self._visits.values():
            if visit.id:
                yield self._encounter(visit, people[visit.patient].get("died", ""))
        yield from (_patient(name, facts) for name, facts in people.items() if name)

    def map_entries(
        self,
        work: Callable[[Iterator[Entry]], _Result],
        treatments: Treatments | None,
        patient_of: Mapping[str, str],
        keep: Callable[[Resource], None],
    ) -> Iterator[_Result]:
        """Applies `work` to the results in each block of rows, and yields what it returns.

        `keep` is given the treatments and diagnoses. `patient_of` maps Encounters to patients.
        """
        reader = RowReader(self._reader, self._tests, self._times, treatments)

        def whose(cells: Mapping[str, str]) -> tuple[str, str]:
            own = _ids(cells)
            encounter = own.get("encounter") or own.get("csn", "")
            return encounter, patient_of.get(encounter) or _Visit("", own).patient

        def read(table: Table, rows: Rows) -> tuple[_Result, list[Resource]]:
            others: list[Resource] = []
            return work(reader.entries(table, rows, whose, others.append)), others

        for table in self.tables.readable:
            for result, others in table.map(partial(read, table)):
                for resource in others:
                    keep(resource)
                yield result

    def _survey(self, table: Table, tells_place: bool) -> None:
        # A row has no owner if the linked table lacks its id. Such rows are counted in a note.
        may_be_nobodys = table.own.isdisjoint(WHOSE)
        visits: dict[tuple[str, ...], _Visit] = {}
        for block in survey(table, self._times, self._tests, tells_place):
            self._times.note_offsets(block.with_offset)
            self._tests.note_names(block.tests)
            spelt = {unit: self._spellings.setdefault(folded(unit), unit) for unit in block.units}
            for seen in block.sightings:
                if (key := tuple(seen.cells.values())) not in visits:
                    try:
                        visits[key] = self._describe(seen.cells, may_be_nobodys)
                    except (InputError, RefusedValueError) as error:
                        raise table.error_in(seen.row, error) from None
                self._add(visits[key], seen, spelt)

    def _add(self, visit: _Visit, seen: Sighting, spelt: Mapping[str, str]) -> None:
        if seen.first and seen.last:
            visit.first = min(seen.first, visit.first or seen.first)
            visit.last = max(seen.last, visit.last or seen.last)
        for unit, times in seen.units.items():
            visit.units.setdefault(spelt[unit], array("d")).extend(times)
        if seen.undated_unit:
            visit.facts.setdefault("place", spelt[seen.undated_unit])
        for written, at in seen.classes.items():
            if (word := folded(written)) not in (*_EMERGENCY, *_OTHER_CLASSES):
                self.unknown_classes[visit.id] = written
            visit.classes[word in _EMERGENCY] = earliest(visit.classes.get(word in _EMERGENCY), at)
        for taken, written in seen.specimens:
            self._tests.note_specimen((visit.id or visit.patient, taken), written)

    def _describe(self, cells: dict[str, str], may_be_nobodys: bool) -> _Visit:
        facts: dict[str, Any] = {
            name: text for name, cell in cells.items() if (text := filled(cell))
        }
        facts |= _ids(cells)
        if not (facts.keys() & WHOSE or may_be_nobodys):
            raise InputError("the encounter is empty")
        for name, read in (
            ("born", self._birth_date),
            ("age", _age),
            *((edge, self._times.written) for edge in (*EDGES, "died")),
        ):
            if name in facts:
                facts[name] = read(facts[name])
        name = facts.get("encounter") or facts.get("csn", "")
        key = name or f"/{_Visit('', facts).patient}"
        visit = self._visits.setdefault(key, _Visit(name))
        for fact in ("patient", "born", "admitted", "discharged") if name else ():
            if fact in facts and visit.facts.get(fact, facts[fact]) != facts[fact]:
                raise InputError(
                    f"its {fact!r} differs from that in other rows of encounter {name}"
                )
        if "age" in facts:
            visit.facts["age"] = min(facts["age"], visit.facts.get("age", facts["age"]))
        visit.facts = facts | visit.facts
        return visit

    def _birth_date(self, cell: str) -> str:
        """Returns a birth date in ISO 8601, or the year alone, which is all that OMOP may give."""
        return (
            cell if re.fullmatch(r"\d{4}", cell) else self._times.cells.birth_date(cell).isoformat()
        )

    def _encounter(self, visit: _Visit, died: str) -> Resource:
        facts = visit.facts
        # A stay starts at arrival, since most sepsis is found before the patient is admitted.
        began = [facts[name] for name in ("arrived", "admitted") if facts.get(name)]
        start = min(began, key=_in_order, default=visit.first and visit.first.isoformat())
        period: dict[str, Any] = {"start": start, "end": facts.get("discharged")}
        if self._no_discharges and visit.last:
            # A last value that falls exactly on the hour must start one more hour of the stay.
            period["end"] = (visit.last + _SECOND).isoformat()
        has_died = died and start and start[:10] <= died[:10] <= (period["end"] or "")[:10]
        disposition = facts.get("disposition") or ("died" if has_died else None)
        return {
            "resourceType": "Encounter",
            "id": visit.id,
            "identifier": [{"value": facts.get("csn")}],
            "subject": {"reference": f"Patient/{visit.patient}"},
            "period": period,
            "serviceProvider": {"display": facts.get("hospital")},
            "hospitalization": {"dischargeDisposition": {"text": disposition}},
            "location": list(self._locations(visit, period["start"])),
        } | self._class(visit)

    def _class(self, visit: _Visit) -> Resource:
        left = self._times.read(visit.facts.get("left_emergency", ""))
        if isinstance(left, datetime):
            return emergency_class(left)
        return emergency_class(visit.classes.get(False)) if True in visit.classes else {}

    def _locations(self, visit: _Visit, admitted: str | None) -> Iterator[Resource]:
        moves = sorted((at, name) for name, times in visit.units.items() for at in times)
        stays = [
            (from_seconds(next(own)[0]).isoformat(), n) for n, own in groupby(moves, itemgetter(1))
        ]
        stays = stays or [("", name) for name in filter(None, [visit.facts.get("place")])]
        for number, (since, name) in enumerate(stays):
            yield {
                "location": {"display": name},
                "status": "active" if number == len(stays) - 1 else "completed",
                "period": {"start": since if number else admitted},
            }


def _in_order(written: str) -> float:
    """Returns a sort key for a stay's start, which puts a bare date after any date with a time."""
    return datetime.fromisoformat(written).timestamp() if "T" in written else float("inf")


def _ids(cells: Mapping[str, str]) -> dict[str, str]:
    # pandas writes a column of whole numbers as 900100.0 if one of its cells is empty.
    found = {n: re.sub(r"^(\d+)\.0$", r"\1", from_text(filled(cells.get(n, "")))) for n in WHOSE}
    for name in found.values():
        if "/" in name or "?" in name:
            raise InputError("an id holds / or ?")
        if is_rounded(name):
            raise InputError(f"Excel has rounded an id to {name}; format the column as Text")
    return {column: name for column, name in found.items() if name}


def _require_distinct(encounters: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in encounters:
        if (other := seen.setdefault(name.lstrip("0"), name)) != name:
            raise InputError(
                f"the encounters {other} and {name} differ only in leading zeros, which Excel "
                "drops; write them alike in every file"
            )


def _age(cell: str) -> float:
    # De-identified extracts write "> 89".
    if not 0 <= (age := parse_number(cell.lstrip("> ").rstrip("+"))) <= 130:
        raise InputError(f"{age:g} is not an age in years")
    return age


def _patient(name: str, facts: Mapping[str, Any]) -> Resource:
    return {
        "resourceType": "Patient",
        "id": name,
        "identifier": [{"value": value} for value in {name, facts.get("mrn", name)}],
        "gender": _SEXES.get(facts.get("sex", "").casefold()),
        "birthDate": facts.get("born"),
        "extension": [
            {"url": f"{US_CORE}-{kind}", "extension": [{"url": "text", "valueString": facts[kind]}]}
            for kind in ("race", "ethnicity")
            if kind in facts
        ],
    }
