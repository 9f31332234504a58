"""Builds one visit's Encounter from all the HL7 v2 messages that mention it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fhir_adapter.datatypes import Resource
from fhir_adapter.hl7v2.movements import AdtEvent, Visit

_CLASSES = {"E": "EMER", "I": "IMP", "O": "AMB", "P": "PRENC", "R": "AMB"}


class VisitMessage(NamedTuple):
    sent: datetime | None
    happened: datetime | None
    event: AdtEvent | None
    """This is None for a message that only names the visit."""
    visit: Visit
    file: Path


@dataclass
class _Course:
    starts: list[datetime] = field(default_factory=list)
    """There may be two starts, since an emergency visit and its admission can share a number."""
    places: list[tuple[datetime, str]] = field(default_factory=list)
    end: datetime | None = None
    disposition: str = ""
    cancelled: bool = False

    def follow(self, event: AdtEvent | None, happened: datetime, visit: Visit) -> None:
        if event is AdtEvent.ADMISSION_CANCELLED:
            self.cancelled = not self.starts[1:]
            del self.starts[1:]
            return
        if event is AdtEvent.ADMITTED:
            start = visit.admitted or happened
            if self.cancelled or start not in self.starts:
                self.starts = [start] if self.cancelled else [*self.starts, start]
            self.end, self.cancelled = None, False
        elif visit.admitted and (event is AdtEvent.UPDATED or not self.starts):
            self.starts[-1:] = [visit.admitted]
        if event is AdtEvent.DISCHARGED or (self.end and event is AdtEvent.UPDATED):
            self.end = visit.discharged or self.end or happened
            self.disposition = visit.disposition or self.disposition
        elif event is AdtEvent.DISCHARGE_CANCELLED or (
            event is AdtEvent.TRANSFERRED and self.end and happened > self.end
        ):
            self.end = None
        self._move(event, happened, visit.unit)

    def _move(self, event: AdtEvent | None, happened: datetime, unit: str) -> None:
        places = self.places
        if event is AdtEvent.TRANSFER_CANCELLED and places[1:]:
            places.pop()
        elif unit and not places:
            places.append((min(self.starts, default=happened), unit))
        elif unit and event and not self.end and unit != places[-1][1]:
            self.places = sorted([*places, (happened, unit)])


def encounter(steps: Sequence[VisitMessage]) -> Resource:
    """Returns the Encounter that a visit's messages describe, without its id or subject."""
    course = _Course()
    timed = {step[:-1]: step for step in steps if step.sent}.values()
    for step in sorted(timed, key=lambda s: (s.sent, s.event is AdtEvent.DISCHARGE_CANCELLED)):
        assert step.happened
        course.follow(step.event, step.happened, step.visit)
    classes = [step.visit.patient_class for step in steps if step.visit.patient_class]
    kind = next((letter for letter in "IOE" if letter in classes), min(classes, default=""))
    moves = [next(own) for _, own in groupby(course.places, lambda place: place[1])]
    left, end = [*(at for at, _ in moves[1:]), course.end], course.end
    emergency = [s.happened for s in steps if s.visit.patient_class == "E"]
    others = [s.happened for s in steps if s.visit.patient_class in ("I", "O")]
    arrived = min(filter(None, emergency), default=None)
    admitted = min((at for at in others if at and not (arrived and at < arrived)), default=None)
    return (emergency_class(admitted) if emergency else {}) | {
        "resourceType": "Encounter",
        "status": "cancelled" if course.cancelled else "finished" if end else "in-progress",
        "class": {"code": _CLASSES.get(kind, kind)},
        "identifier": [{"value": number} for number in sorted({s.visit.number for s in steps})],
        "period": _period(min(course.starts, default=None), end),
        "location": [
            {"location": {"display": unit}, "period": _period(since, until)}
            for (since, unit), until in zip(moves, left, strict=False)
        ],
        "hospitalization": {"dischargeDisposition": {"text": course.disposition if end else ""}},
    }


def emergency_class(until: datetime | None) -> Resource:
    """Returns the fields that mark an Encounter as an emergency visit, until a time or always."""
    kind = {"class": {"display": "emergency"}}
    return {"classHistory": [kind | {"period": _period(None, until)}]} if until else kind


def _period(start: datetime | None, end: datetime | None) -> Resource:
    return {name: at.isoformat() for name, at in {"start": start, "end": end}.items() if at}
