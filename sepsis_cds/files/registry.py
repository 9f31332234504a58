"""Works out the patients and visits in files of HL7 v2 messages, whatever their order."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

from fhir_adapter.datatypes import Resource
from fhir_adapter.hl7v2.datatypes import SEXES, Identifier, Times, birth_date, identifiers
from fhir_adapter.hl7v2.message import Message, Segment
from fhir_adapter.hl7v2.movements import (
    EVENTS,
    MERGES,
    NEW_IDENTIFIER,
    UNMERGE,
    VISIT_CHANGES,
    WITH_A_BED,
    AdtEvent,
    Visit,
    event_time,
    read_visit,
)
from sepsis_cds.files.adt_visits import VisitMessage, encounter
from sepsis_cds.files.merges import survivors
from sepsis_engine import InputError

_RECORD_NUMBERS = ("MR", "MRN", "MEDREC", "PI")

_Rank = tuple[bool, float]
"""A rank says which message to believe: ADT before any other, and then the later one."""


@dataclass
class _Person:
    file: Path
    births: dict[date, _Rank] = field(default_factory=dict)
    sexes: dict[str, _Rank] = field(default_factory=dict)
    authorities: list[set[str]] = field(default_factory=list)
    """This holds each authority that has given out this number, as the set of its names."""
    is_corrected: bool = False
    """This is true if an update has come that could explain a second birth date."""

    def add_authority(self, names: set[str]) -> None:
        same = [each for each in self.authorities if each & names]
        others = [each for each in self.authorities if each not in same]
        self.authorities = [*others, names.union(*same)] if names else self.authorities

    @property
    def born(self) -> date | None:
        return max(self.births, key=self.births.__getitem__, default=None)

    @property
    def registered_births(self) -> set[date]:
        return {born for born, (is_adt, _) in self.births.items() if is_adt}


def record_number(segment: Segment, field: int) -> Identifier | None:
    sent = identifiers(segment, field)
    typed = (each for kind in _RECORD_NUMBERS for each in sent if each.kind.upper() == kind)
    return next(typed, sent[0] if sent else None)


def _authorities(number: Identifier) -> set[str]:
    return {name.upper() for name in number.authorities if name != number.kind}


def _plainest(authority: str) -> tuple[bool, str]:
    """Returns a sort key that puts an authority's name before its OID."""
    return authority[0].isdigit(), authority


class Registry:
    """The registry says whose each message is. Pass every message to `note` before asking it."""

    def __init__(self, shared: Mapping[str, Sequence[set[str]]]) -> None:
        """`shared` has the authorities of each number that more than one of them has given out."""
        self._shared = shared
        self._moved_visits: defaultdict[str, list[tuple[float, str, str]]] = defaultdict(list)
        """This maps each moved visit's number to when it was moved, from whom and to whom."""
        self._people: dict[str, _Person] = {}
        self._merges: list[tuple[float, str, str]] = []
        self._untyped: dict[str, Sequence[Identifier]] = {}
        self._steps: defaultdict[tuple[str, str], list[VisitMessage]] = defaultdict(list)
        self._renumbered: dict[str, str] = {}
        self._named: set[tuple[str, Visit]] = set()

    def note(self, message: Message, segments: Sequence[Segment], times: Times, file: Path) -> None:
        code = message.event if message.kind == "ADT" else ""
        if code in EVENTS and times.sent is None:
            raise InputError(
                f"{file} has an ADT message whose MSH-7 is missing or has no offset; "
                "give the site's time zone, as in --zone America/Chicago"
            )
        sent = times.sent.timestamp() if times.sent else 0
        number = self._note_person(segments[0], code, (bool(code), sent), file)
        old = self._number(message.first("MRG", segments), 1)
        visit, event = read_visit(message, segments, times), EVENTS.get(code)
        if code == UNMERGE:
            self._merges.append((sent, number, number))
        elif code in (*MERGES, NEW_IDENTIFIER) and old:
            self._merges.append((sent, old.value, number))
        elif code in VISIT_CHANGES and old:
            self._moved_visits[visit.number or visit.earlier_number].append(
                (sent, old.value, number)
            )
        if event or not (code or (number, visit) in self._named):
            self._named.add((number, visit))
            step = VisitMessage(times.sent, event_time(message, times), event, visit, file)
            self._steps[number, visit.number].append(step)
        if (event or code in VISIT_CHANGES) and visit.earlier_number and visit.number:
            self._renumbered[visit.earlier_number] = visit.number

    def shared_numbers(self) -> dict[str, list[set[str]]]:
        return {n: each.authorities for n, each in self._people.items() if each.authorities[1:]}

    def patient_id(self, pid: Segment, visit: Visit) -> str | None:
        """Returns the patient who has the visit after all merges and moves.

        The result is None if the message's birth date is not one that this patient is known by.
        """
        number, born = self._number(pid, 3), birth_date(pid)
        assert number
        survivor = self._survivors.get(number.value, number.value)
        people = [self._people[each] for each in (number.value, survivor)]
        known = {each for person in people for each in person.registered_births or [person.born]}
        return self._owner(number.value, visit.number) if born is None or born in known else None

    def encounter_id(self, patient_id: str, visit: Visit) -> str | None:
        return self._encounter_ids.get((patient_id, self._numbers.get(visit.number, visit.number)))

    def resources(self) -> Iterator[tuple[Resource, Path]]:
        """Yields the Patients and Encounters, each with a file that mentions it."""
        for number, person in self._people.items():
            if len(person.registered_births) > 1 and not person.is_corrected:
                raise InputError(
                    f"{person.file} and the files with it give the number {number} to two "
                    "patients; read each hospital's messages separately"
                )
            if self._survivors.get(number, number) == number:
                sex = max(person.sexes, key=person.sexes.__getitem__, default=None)
                about = {"birthDate": person.born and person.born.isoformat(), "gender": sex}
                named = {"resourceType": "Patient", "id": number, "identifier": [{"value": number}]}
                yield named | about, person.file
        for key, steps in self._visits.items():
            whose = {"id": self._encounter_ids[key], "subject": {"reference": f"Patient/{key[0]}"}}
            yield whose | encounter(steps), steps[0].file

    def notes(self) -> Iterator[tuple[str, str]]:
        for number in self._shared:
            yield "numbers under several authorities, each taken as several patients", number
        for (_, number), name in self._encounter_ids.items():
            if number not in ("", name):
                yield "stays whose visit number another patient has too", name

    def _number(self, segment: Segment, field: int) -> Identifier | None:
        """Returns a field's record number, with its authority's name if two authorities use it."""
        if number := record_number(segment, field):
            for names in self._shared.get(number.value, ()):
                if names & _authorities(number):
                    return number._replace(value=f"{number.value}-{min(names, key=_plainest)}")
        return number

    def _owner(self, patient: str, visit: str) -> str:
        survivor = self._survivors.get(patient, patient)
        for _, source, target in sorted(
            self._moved_visits.get(self._numbers.get(visit, visit), ())
        ):
            if survivor == self._survivors.get(source, source):
                survivor = self._survivors.get(target, target)
        return survivor

    def _note_person(self, pid: Segment, code: str, rank: _Rank, file: Path) -> str:
        number = self._number(pid, 3)
        assert number
        person = self._people.setdefault(number.value, _Person(file))
        if born := birth_date(pid):
            person.births[born] = max(rank, person.births.get(born, rank))
        if sex := SEXES.get(pid.get(8).upper()):
            person.sexes[sex] = max(rank, person.sexes.get(sex, rank))
        person.add_authority(_authorities(number))
        person.is_corrected |= bool(code) and EVENTS.get(code) in (AdtEvent.UPDATED, None)
        if number.kind.upper() not in _RECORD_NUMBERS:
            self._untyped[number.value] = identifiers(pid, 3)[1:]
        return number.value

    @cached_property
    def _survivors(self) -> dict[str, str]:
        """Maps each merged record number to the one that replaced it.

        A laboratory's own number, sent before the record number, counts as merged into that.
        """
        moved = {
            first: other.value
            for first, others in self._untyped.items()
            for other in others
            if (known := self._people.get(other.value))
            and any(_authorities(other) & names for names in known.authorities)
            and other.value not in self._untyped
        }
        for _, old, new in sorted(self._merges):
            moved[old] = new
            if moved.get(new) == old:
                del moved[new]
        return survivors(moved)

    @cached_property
    def _numbers(self) -> dict[str, str]:
        return survivors(self._renumbered)

    @cached_property
    def _visits(self) -> dict[tuple[str, str], list[VisitMessage]]:
        visits = defaultdict[tuple[str, str], list[VisitMessage]](list)
        for (patient, number), steps in self._steps.items():
            key = (self._owner(patient, number), self._numbers.get(number, number))
            visits[key] += steps
        told = {key for key, steps in visits.items() if any(step.event for step in steps)}
        admitted = {patient for patient, _ in told}
        numbered = {patient for patient, number in visits if number}

        def is_a_stay(patient: str, number: str, steps: list[VisitMessage]) -> bool:
            """Says whether a visit that no ADT message mentions is a stay.

            A laboratory's own account number must not make a second stay beside the real one.
            """
            in_bed = any(s.visit.admitted or s.visit.patient_class in WITH_A_BED for s in steps)
            return (
                (in_bed or patient not in admitted)
                if number
                else not (patient in admitted or patient in numbered)
            )

        return {
            key: steps for key, steps in visits.items() if key in told or is_a_stay(*key, steps)
        }

    @cached_property
    def _encounter_ids(self) -> dict[tuple[str, str], str]:
        """Maps each visit to its id, which is its number unless two patients have that number."""
        holders = Counter(number for _, number in self._visits)
        return {
            (patient, number): number
            if number and holders[number] == 1
            else f"{patient}-{number}".rstrip("-")
            for patient, number in self._visits
        }
