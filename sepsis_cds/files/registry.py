"""The patients and visits that files of HL7 v2 messages tell of, in whatever order they come."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fhir_adapter.hl7v2.datatypes import Identifier, Resource, Times, birth_date, identifiers
from fhir_adapter.hl7v2.message import Message, Segment
from fhir_adapter.hl7v2.movements import (
    EVENTS,
    MERGES,
    NEW_IDENTIFIER,
    Event,
    Visit,
    event_time,
    read_visit,
)
from sepsis_cds.files.merges import survivors
from sepsis_engine import InputError

_RECORD_NUMBERS = ("MR", "MRN", "MEDREC", "PI")
_SEXES = {"F": "female", "M": "male"}
_CLASSES = {"E": "EMER", "I": "IMP", "O": "AMB", "P": "PRENC", "R": "AMB"}
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class _Person(NamedTuple):
    sent: datetime
    authority: str
    born: date | None
    sex: str | None
    file: Path


class _Step(NamedTuple):
    sent: datetime
    happened: datetime
    event: Event | None
    """None for a message that only names the visit."""
    visit: Visit
    file: Path


class Registry:
    def __init__(self) -> None:
        self._people: dict[str, _Person] = {}
        self._merged: dict[str, str] = {}
        self._steps: defaultdict[tuple[str, str], list[_Step]] = defaultdict(list)
        self._renumbered: dict[str, str] = {}
        self._named: set[tuple[str, Visit]] = set()

    @staticmethod
    def is_named(pid: Segment) -> bool:
        return _record_number(pid, 3) is not None

    def note(self, message: Message, segments: Sequence[Segment], times: Times, file: Path) -> None:
        pid, number = segments[0], _record_number(segments[0], 3)
        assert number
        event = message.event if message.kind == "ADT" else ""
        if event in EVENTS and times.sent is None:
            raise InputError(
                f"{file} has an ADT message whose time is missing or has no offset; "
                "give the site's time zone, as in --zone America/Chicago"
            )
        sent, sex = times.sent or _LONG_AGO, _SEXES.get(pid.get(8).upper())
        self._meet(number.value, _Person(sent, number.authorities[0], birth_date(pid), sex, file))
        if event in (*MERGES, NEW_IDENTIFIER):
            if (
                old := _record_number(message.first("MRG", segments), 1)
            ) and old.value != number.value:
                self._merged[old.value] = number.value
            return
        visit = read_visit(message, segments, times)
        if event in EVENTS:
            happened = event_time(message, times) or sent
            self._steps[number.value, visit.number].append(
                _Step(sent, happened, EVENTS[event], visit, file)
            )
            if visit.earlier_number and visit.number:
                self._renumbered[visit.earlier_number] = visit.number
        elif not event and (number.value, visit) not in self._named:
            self._named.add((number.value, visit))
            self._steps[number.value, visit.number].append(_Step(sent, sent, None, visit, file))

    def patient_id(self, pid: Segment) -> str | None:
        number = _record_number(pid, 3)
        return self._survivors.get(number.value, number.value) if number else None

    def encounter_id(self, patient_id: str, visit: Visit) -> str | None:
        return self._encounter_ids.get((patient_id, self._numbers.get(visit.number, visit.number)))

    def resources(self) -> Iterator[tuple[Resource, Path]]:
        for number, person in self._people.items():
            if self._survivors.get(number, number) == number:
                about = {"birthDate": person.born and person.born.isoformat(), "gender": person.sex}
                named = {"resourceType": "Patient", "id": number, "identifier": [{"value": number}]}
                yield named | about, person.file
        for key, steps in self._visits.items():
            named = {"resourceType": "Encounter", "id": self._encounter_ids[key]}
            yield (
                named | {"subject": {"reference": f"Patient/{key[0]}"}} | _encounter(steps),
                steps[0].file,
            )

    def _meet(self, number: str, new: _Person) -> None:
        old, last = sorted((self._people.get(number, new), new), key=lambda person: person.sent)
        if old.born and last.born and old.born != last.born and old.authority != last.authority:
            raise InputError(
                f"{old.file} and {last.file} give the number {number} to two patients, "
                "under two authorities; read each hospital's messages separately"
            )
        self._people[number] = last._replace(born=last.born or old.born, sex=last.sex or old.sex)

    @cached_property
    def _survivors(self) -> dict[str, str]:
        return survivors(self._merged)

    @cached_property
    def _numbers(self) -> dict[str, str]:
        return survivors(self._renumbered)

    @cached_property
    def _visits(self) -> dict[tuple[str, str], list[_Step]]:
        """Results that name no visit make one only for a patient who has no other."""
        visits = defaultdict[tuple[str, str], list[_Step]](list)
        for (patient, number), steps in self._steps.items():
            visits[self._survivors.get(patient, patient), self._numbers.get(number, number)] += (
                steps
            )
        told_of = {patient for (patient, _), steps in visits.items() if any(s.event for s in steps)}
        numbered = {patient for patient, number in visits if number}
        return {
            (patient, number): sorted(steps, key=lambda step: step.sent)
            for (patient, number), steps in visits.items()
            if any(step.event for step in steps)
            or (number and (patient not in told_of or any(s.visit.admitted for s in steps)))
            or patient not in told_of | numbered
        }

    @cached_property
    def _encounter_ids(self) -> dict[tuple[str, str], str]:
        """The visit number, unless two patients have it."""
        holders = Counter(number for _, number in self._visits)
        return {
            (patient, number): number
            if number and holders[number] == 1
            else f"{patient}-{number}".rstrip("-")
            for patient, number in self._visits
        }


def _record_number(segment: Segment, field: int) -> Identifier | None:
    sent = identifiers(segment, field)
    typed = (each for kind in _RECORD_NUMBERS for each in sent if each.kind.upper() == kind)
    return next(typed, sent[0] if sent else None)


def _encounter(steps: Sequence[_Step]) -> Resource:
    start = end = None
    cancelled, places = False, list[tuple[datetime, str]]()
    for _, happened, event, visit, _ in steps:
        start = visit.admitted or start or (happened if event is Event.ADMITTED else None)
        if event in (Event.ADMITTED, Event.DISCHARGE_CANCELLED, Event.ADMISSION_CANCELLED):
            end, cancelled = None, event is Event.ADMISSION_CANCELLED
        elif event is Event.DISCHARGED or (end and event is Event.UPDATED):
            end = visit.discharged or end or happened
        if event is Event.TRANSFER_CANCELLED and places[1:]:
            places.pop()
        elif visit.unit and not end and (event or not places):
            places = sorted([*places, (happened if places else start or happened, visit.unit)])
    first = min((at for at in (start, *(s.visit.admitted for s in steps)) if at), default=None)
    last = next((s.visit for s in reversed(steps) if s.event is Event.DISCHARGED), steps[-1].visit)
    classes = [s.visit.patient_class for s in steps if s.visit.patient_class]
    kind = "I" if "I" in classes else classes[-1] if classes else ""
    moves = [next(own) for _, own in groupby(places, lambda place: place[1])]
    left = [*(at for at, _ in moves[1:]), end]
    return {
        "status": "cancelled" if cancelled else "finished" if end else "in-progress",
        "class": {"code": _CLASSES.get(kind, kind)},
        "identifier": [{"value": last.number}],
        "period": _period(first, end),
        "location": [
            {"location": {"display": unit}, "period": _period(since, until)}
            for (since, unit), until in zip(moves, left, strict=False)
        ],
        "hospitalization": {"dischargeDisposition": {"text": last.disposition if end else ""}},
    }


def _period(start: datetime | None, end: datetime | None) -> Resource:
    edges = {"start": start, "end": end}
    return {name: at.isoformat() for name, at in edges.items() if at and at != _LONG_AGO}
