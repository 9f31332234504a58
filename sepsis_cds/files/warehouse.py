"""Warehouse extracts, read twice: for who was where, and then for what was measured and given."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from fhir_adapter.datatypes import Resource, instant
from fhir_adapter.patients import US_CORE
from fhir_adapter.results import RefusedValueError, Result
from fhir_adapter.spreadsheet import from_text, is_rounded, open_table
from fhir_adapter.values import parse_number
from sepsis_cds.dates import Cells, DateOrder, order_shown_by
from sepsis_cds.files.adt_visits import emergency_class
from sepsis_cds.files.extract_rows import Row, RowReader, filled
from sepsis_cds.files.headings import IN_UTC, LAYOUT, is_list_of_diagnoses, is_long
from sepsis_engine import InputError, from_seconds
from sepsis_engine.units import folded

_IDS = ("encounter", "csn", "patient", "mrn")
_OF_A_PATIENT = ("born", "sex", "race", "ethnicity")
_OF_A_VISIT = ("age", "admitted", "discharged", "disposition", "class")
_DATED = ("date", "time", "issued", "start", "end", "born", "admitted", "discharged")
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
_WITHOUT_OFFSET = re.compile(r"(?i)(^|[ T])(\d\d?:[\d:.]+( ?[AP]M)?|\d{4})\s*$")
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
    moves: "array[float]" = field(default_factory=lambda: array("d"))
    """Pairs of a time and the number of the unit that the patient was then on."""
    classes: dict[bool, datetime | None] = field(default_factory=dict)
    """When the visit first had the class emergency, under True, and any other, under False."""

    @property
    def patient(self) -> str:
        return str(self.facts.get("patient") or self.facts.get("mrn") or self.id)


class Extracts:
    """Without a zone, times are taken as UTC: scores depend only on the time between values."""

    def __init__(
        self, files: Sequence[Path], zone: tzinfo | None, order: DateOrder | None = None
    ) -> None:
        self._files, self._zone = files, zone
        self._cells = Cells(cache(lambda: order or order_shown_by(self._dates())))
        self._time = lru_cache(maxsize=2**14)(self._read_time)
        self._with_offset: set[bool] = set()
        self._visits: dict[str, _Visit] = {}
        self._places: dict[str, int] = {}
        self._no_discharges = True
        self.unknown_classes: dict[str, str] = {}
        """By Encounter: a class that is not recognised, and so is not taken for emergency."""
        for file in files:
            with self._rows(file) as (header, rows):
                self._survey(header, rows)
        _require_distinct(self._visits)
        self.zoneless = zone is None and False in self._with_offset
        self.ages = {v.id: v.facts["age"] for v in self._visits.values() if "age" in v.facts}
        """By Encounter, where it is given in place of a birth date."""

    def resources(self) -> Iterator[Resource]:
        """The Patients and Encounters that the rows describe."""
        people: dict[str, dict[str, Any]] = {}
        for visit in self._visits.values():
            own = {
                name: visit.facts[name] for name in (*_OF_A_PATIENT, "mrn") if name in visit.facts
            }
            known = people.setdefault(visit.patient, {})
            if "born" in own and known.get("born", own["born"]) != own["born"]:
                raise InputError(f"the extract gives patient {visit.patient} two birth dates")
            people[visit.patient] = own | known
            if visit.id:
                yield self._encounter(visit)
        yield from (_patient(name, facts) for name, facts in people.items() if name)

    def results(
        self, reader: RowReader, patient_of: Mapping[str, str], keep: Callable[[Resource], None]
    ) -> Iterator[Result]:
        """`keep` is given the treatments. `patient_of` is by Encounter."""
        for file in self._files:
            with self._rows(file) as (header, rows):
                results_of, when = reader.for_columns(header, self._time, keep), self._when(header)
                ids = itemgetter(*(header.index(name) for name in _IDS if name in header))

                @cache
                def whose(cells: Any, names: tuple[str, ...] = tuple(header)) -> tuple[str, str]:
                    given = [name for name in _IDS if name in names]
                    own = _ids(dict(zip(given, cells if given[1:] else [cells], strict=True)))
                    encounter = own.get("encounter") or own.get("csn", "")
                    return encounter, patient_of.get(encounter) or _Visit("", own).patient

                for number, cells in rows:
                    name = f"{file.name}, row {number}"
                    yield from results_of(cells, Row(name, *whose(ids(cells)), when(cells)))

    @contextmanager
    def _rows(self, file: Path) -> Iterator[tuple[list[str], Iterator[tuple[int, list[str]]]]]:
        """Without blank rows, rules and footers. An error names its row."""
        number = 0

        def data(rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
            nonlocal number
            for at, cells in rows:
                if cells[-1].strip(" -") or "".join(cells[1:]).strip(" -"):
                    number = at
                    for place in in_utc:
                        cells[place] += "+00:00" if _WITHOUT_OFFSET.search(cells[place]) else ""
                    yield number, cells
                    number = 0

        with open_table(file, LAYOUT) as (header, rows):
            in_utc = [place for place, name in enumerate(header) if name.endswith(IN_UTC)]
            header = [name.removesuffix(IN_UTC) for name in header]
            if not is_long(header) and "place" not in header and "medication" not in header:
                header = ["place" if name == "unit" else name for name in header]
            if "time" not in header:
                header = ["time" if name == "start" else name for name in header]
            try:
                yield header, data(rows)
            except (InputError, RefusedValueError) as error:
                if not number:
                    raise
                raise InputError(
                    f"{file}, row {number}: {getattr(error, 'detail', error)}"
                ) from None

    def _survey(self, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> None:
        names = [name for name in (*_IDS, *_OF_A_PATIENT, *_OF_A_VISIT) if name in header]
        described, when = itemgetter(*map(header.index, names)), self._when(header)
        place = header.index("place") if "place" in header else None
        self._no_discharges &= "discharged" not in header
        # A diagnosis may be dated years before the stay, and so says nothing of when that began.
        is_problem_list = is_list_of_diagnoses(header)
        kind = header.index("class") if "class" in header else None
        seen: dict[object, _Visit] = {}
        for _, cells in rows:
            if (visit := seen.get(key := described(cells))) is None:
                facts = dict(zip(names, key if names[1:] else [key], strict=True))
                visit = seen[key] = self._describe(facts)
            at = when(cells)
            if kind is not None and (written := filled(cells[kind])):
                self._note_class(visit, written, at if isinstance(at, datetime) else None)
            unit = filled(cells[place]) if place is not None else ""
            if not isinstance(at, datetime):
                if unit and "time" not in header:
                    visit.facts.setdefault("place", unit)
                continue
            if is_problem_list:
                continue
            visit.first, visit.last = min(at, visit.first or at), max(at, visit.last or at)
            if unit:
                move = [at.timestamp(), self._places.setdefault(unit, len(self._places))]
                if visit.moves[-2:].tolist() != move:
                    visit.moves.extend(move)

    def _note_class(self, visit: _Visit, written: str, at: datetime | None) -> None:
        if (word := folded(written)) not in (*_EMERGENCY, *_OTHER_CLASSES):
            self.unknown_classes[visit.id] = written
        times = (visit.classes.get(word in _EMERGENCY), at)
        visit.classes[word in _EMERGENCY] = min(filter(None, times), default=None)

    def _describe(self, cells: dict[str, str]) -> _Visit:
        facts: dict[str, Any] = {
            name: text for name, cell in cells.items() if (text := filled(cell))
        }
        facts |= _ids(cells)
        if not facts.keys() & _IDS:
            raise InputError("the encounter is empty")
        for name, read in (
            ("born", self._cells.birth_date),
            ("age", _age),
            ("admitted", self._edge),
            ("discharged", self._edge),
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

    def _when(self, header: list[str]) -> Callable[[list[str]], datetime | str]:
        parts = [header.index(name) for name in ("date", "time") if name in header]
        if len(parts) == 1:
            return lambda cells: self._time(cells[parts[0]])

        def joined(cells: list[str]) -> datetime | str:
            given = [filled(cells[part]) for part in parts]
            # Beside a date, the time may be only the hour and minute, or have the date again.
            whole = (
                given[-1]
                if given and re.search(r"\d[/.-]\w+[/.-]\d", given[-1])
                else " ".join(given)
            )
            return self._time(whole)

        return joined

    def _read_time(self, cell: str) -> datetime | str:
        """As written, for the reader to refuse, if it is absent or the clocks changed then."""
        if not (text := filled(cell)):
            return ""
        moment = self._cells.read(text)
        if not isinstance(moment, datetime):
            return moment.isoformat()
        self._with_offset.add(bool(moment.tzinfo))
        if len(self._with_offset) > 1 and not self._zone:
            raise InputError("some times have an offset and some do not; give --zone for those")
        if moment.tzinfo or not self._zone:
            return moment.replace(tzinfo=moment.tzinfo or UTC)
        return instant(moment.isoformat(), self._zone) or moment.isoformat()

    def _edge(self, cell: str) -> str:
        return at.isoformat() if isinstance(at := self._time(cell), datetime) else at

    def _dates(self) -> Iterator[str]:
        for file in self._files:
            with open_table(file, LAYOUT) as (header, rows):
                dated = [
                    place
                    for place, name in enumerate(header)
                    if name.removesuffix(IN_UTC) in _DATED
                ]
                yield from (cells[place] for _, cells in rows for place in dated)

    def _encounter(self, visit: _Visit) -> Resource:
        facts = visit.facts
        period: dict[str, Any] = {
            "start": facts.get("admitted") or (visit.first and visit.first.isoformat()),
            "end": facts.get("discharged"),
        }
        if self._no_discharges and visit.last:
            # A value counts in the hour that it begins.
            period["end"] = (visit.last + _SECOND).isoformat()
        return {
            "resourceType": "Encounter",
            "id": visit.id,
            "identifier": [{"value": facts.get("csn")}],
            "subject": {"reference": f"Patient/{visit.patient}"},
            "period": period,
            "hospitalization": {"dischargeDisposition": {"text": facts.get("disposition")}},
            "location": list(self._locations(visit, period["start"])),
        } | (emergency_class(visit.classes.get(False)) if True in visit.classes else {})

    def _locations(self, visit: _Visit, admitted: str | None) -> Iterator[Resource]:
        names = list(self._places)
        moves = sorted(
            zip(visit.moves[::2], (names[int(n)] for n in visit.moves[1::2]), strict=True)
        )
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


def _ids(cells: Mapping[str, str]) -> dict[str, str]:
    # pandas writes a column of whole numbers as 900100.0 if one of its cells is empty.
    found = {n: re.sub(r"^(\d+)\.0$", r"\1", from_text(filled(cells.get(n, "")))) for n in _IDS}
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
        "birthDate": facts["born"].isoformat() if "born" in facts else None,
        "extension": [
            {"url": f"{US_CORE}-{kind}", "extension": [{"url": "text", "valueString": facts[kind]}]}
            for kind in ("race", "ethnicity")
            if kind in facts
        ],
    }
