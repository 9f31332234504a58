"""Where a patient is, by the latest that FHIR or the ADT feed says has happened.

Each fact is dated by when it happened, so the order of arrival does not matter. A read of the
Encounter is a dated fact too. FHIR may lag by an hour, so the read shows where the patient was an
hour before it, and that is how a lost or mistaken message comes to be overruled.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fhir_adapter.datatypes import LONG_AGO
from fhir_adapter.hl7v2.movements import Event
from fhir_adapter.patients import Encounter
from fhir_adapter.results import FEED_PREFIX
from sepsis_engine import HOUR
from sepsis_engine.units import folded

FHIR_LAG = HOUR

_UNCONFIRMED_STAY = 24 * HOUR
_SAME_MOVE = timedelta(minutes=5)
_MOST_MOVES = 30
_CLOSING = (Event.DISCHARGED, Event.ADMISSION_CANCELLED, Event.MADE_OUTPATIENT)

Silences = Callable[[str | None, str], bool]
"""Says whether a move from the first unit to the second could stop a patient's warnings."""


@dataclass(frozen=True)
class Move:
    """What one ADT message says of a visit."""

    event: Event
    at: datetime
    entered: datetime
    number: str = ""
    earlier_number: str = ""
    code: str = ""
    """The unit as PV1-3 names it."""
    unit: str | None = None
    """What that code means, if the site has said."""
    exact: bool = False
    """This is false if the code is unknown, or was matched without its facility."""
    bed: str = ""
    start: datetime | None = None
    emergency: bool | None = None
    """Whether PV1-2 is E. This is None if the message gives no class."""


@dataclass(frozen=True)
class _Visit:
    number: str
    places: Sequence[Move]
    """The messages that put the patient somewhere, in the order that they happened."""
    end: Move | None

    @property
    def latest(self) -> datetime:
        return self.places[-1].at if self.places else LONG_AGO


@dataclass(frozen=True)
class Whereabouts:
    found: Encounter | None = None
    """The admission that FHIR gave when it was last read."""
    read: datetime | None = None
    arrived: datetime | None = None
    """When FHIR says that they came to that unit or, if it gives no time, first showed it."""
    ended: tuple[str, ...] = ()
    """The numbers of the last Encounter that FHIR stopped showing."""
    ended_at: datetime | None = None
    moves: tuple[Move, ...] = ()

    def reading(self, found: Encounter | None, at: datetime) -> "Whereabouts":
        """Adds FHIR's answer to a request that was made at that time."""
        before = self.found
        if found is None:
            ending = replace(self, ended=before.numbers, ended_at=at) if before else self
            return replace(ending, found=None, read=at, arrived=None)
        found = found.placed_as(before)
        same = before and (before.id, before.unit) == (found.id, found.unit)
        dated = found.arrivals[-1][1] if found.arrivals else found.start
        known = self.arrived if same else None
        # A date in the future is not believed, unless it had passed before our clock went back.
        arrived = known if dated and dated == known else min(dated or known or at, at)
        return replace(self, found=found, read=at, arrived=arrived)

    def adding(self, *moves: Move) -> "Whereabouts":
        entered = sorted(dict.fromkeys([*self.moves, *moves]), key=lambda move: move.entered)
        return replace(self, moves=tuple(entered[-_MOST_MOVES:]))

    def is_unconfirmed(self, now: datetime) -> bool:
        """Whether FHIR has yet to be read an hour after the last message."""
        last = self.moves[-1].entered if self.moves else LONG_AGO
        return now - last < _UNCONFIRMED_STAY and (self.read or LONG_AGO) <= last + FHIR_LAG

    def knows(self, number: str) -> bool:
        own = self.found.numbers if self.found else ()
        return bool(number) and number in (*own, *(move.number for move in self.moves))

    def open_since(self, number: str) -> datetime | None:
        """When that visit began, if the feed has told of it and not of its end."""
        own = (v.places for v in self._visits() if v.number == number and v.end is None)
        return min((move.start or move.at for places in own for move in places), default=None)

    def encounter(
        self, patient_id: str, heard: datetime | None, now: datetime, silences: Silences
    ) -> Encounter | None:
        """The present admission. `heard` is when the feed last brought a result."""
        if not self.moves:
            return self.found
        visits, placed = list(self._visits()), self.found
        own = {self._renumbered(number) for number in (placed.numbers if placed else ())}
        sure = max(self.arrived or LONG_AGO, min(self.read or now, now) - FHIR_LAG)
        # An outpatient under observation still has a bed, so there the Encounter decides.
        ends = [v.end for v in visits if v.number in own and v.end and v.end.at >= sure]
        if placed and all(end.event is Event.MADE_OUTPATIENT for end in ends):
            told = (v for v in visits if v.number in own or (v.end is None and _follows_on(v)))
            moves = sorted(((m, v) for v in told for m in v.places), key=lambda each: each[0].at)
            for move, visit in moves:
                # A code that is not exact may be another name for the unit that FHIR has.
                if placed.unit is None or move.at >= sure + _SAME_MOVE * (not move.exact):
                    placed = _moved(placed, move, visit.number in own, silences)
            # FHIR may have no class that says emergency, so the feed's holds until the next move.
            since = (self.arrived or LONG_AGO + _SAME_MOVE) - _SAME_MOVE
            return _classed(placed, [move for move, _ in moves if move.at >= since])
        last = max(visits, key=lambda visit: visit.latest)
        is_recent = now - max(last.latest, heard or LONG_AGO) < _UNCONFIRMED_STAY
        if last.end or not is_recent or self._has_ended(last):
            return None
        placed = _opening(patient_id, last)
        for move in last.places:
            placed = _moved(placed, move, True, silences)
        return _classed(placed, last.places)

    def _visits(self) -> Iterator[_Visit]:
        by_number = defaultdict(list)
        for move in self.moves:
            by_number[self._renumbered(move.number)].append(move)
        return (_follow(number, own) for number, own in by_number.items())

    def _renumbered(self, number: str) -> str:
        for move in self.moves:
            if number and move.number and move.earlier_number == number:
                number = move.number
        return number

    def _has_ended(self, visit: _Visit) -> bool:
        """Whether FHIR has shown the end of this visit, or of a stay that came after it."""
        opened = [move for move in visit.places if move.event is not Event.UPDATED]
        if not (opened and self.ended_at):
            return not opened
        is_same = visit.number in map(self._renumbered, self.ended)
        # A cancelled discharge, or the next visit, can be told of before FHIR shows the end.
        may_lag = not is_same or opened[-1].event is Event.DISCHARGE_CANCELLED
        still_gone = max(self.ended_at, (self.read or self.ended_at) - FHIR_LAG)
        return max(map(_happened, opened)) <= (self.ended_at - FHIR_LAG if may_lag else still_gone)


def _follow(number: str, entered: Sequence[Move]) -> _Visit:
    """One visit, from its messages in the order that they were entered."""
    standing: list[Move] = []
    for move in entered:
        transfers = [each for each in standing if each.event is Event.TRANSFERRED]
        if move.event is Event.TRANSFER_CANCELLED and transfers:
            standing.remove(transfers[-1])
            move = replace(move, at=transfers[-1].at)
        standing.append(move)
    places: list[Move] = []
    end = None
    for move in sorted(standing, key=lambda each: each.at):
        if move.event in _CLOSING:
            end = move
        elif end is None or _reopens(move, end):
            places, end = [*places, move], None
    never_began = end and end.event is Event.ADMISSION_CANCELLED
    return _Visit(number, [] if never_began else places, end)


def _reopens(move: Move, end: Move) -> bool:
    is_later = _happened(move) >= end.at or end.event is Event.ADMISSION_CANCELLED
    return is_later and move.event is not Event.UPDATED


def _happened(move: Move) -> datetime:
    """An admission that is sent again may be stamped anew, but it keeps its start."""
    return move.start if move.start and move.event is Event.ADMITTED else move.at


def _follows_on(visit: _Visit) -> bool:
    """Another visit places the patient only if it could be the admission from FHIR's."""
    return any(
        move.event is Event.TRANSFERRED or (move.event is Event.ADMITTED and not move.emergency)
        for move in visit.places
    )


def _opening(patient_id: str, visit: _Visit) -> Encounter:
    """An Encounter that stands in until FHIR has the visit."""
    first = visit.places[0]
    return Encounter(
        id=FEED_PREFIX + (visit.number or patient_id),
        patient_id=patient_id,
        status="in-progress",
        class_code="IMP",
        start=first.start or first.at,
        numbers=(visit.number,) if visit.number else (),
    )


def _classed(encounter: Encounter, moves: Sequence[Move]) -> Encounter:
    said = [move.emergency for move in moves if move.emergency is not None]
    is_news = said and said[-1] != encounter.emergency
    return encounter.model_copy(update={"emergency": said[-1]}) if is_news else encounter


def _moved(encounter: Encounter, move: Move, is_own: bool, silences: Silences) -> Encounter:
    unit, is_update = move.unit or move.code, move.event is Event.UPDATED
    # A unit that the site names by id is called as in `ICU (Location/7)`.
    present, meant = folded(encounter.unit or ""), folded(unit)
    if not unit or present == meant or present.endswith(f"({meant})"):
        return encounter.model_copy(update={"bed": move.bed or encounter.bed})
    is_certain = is_own and move.exact and not is_update
    if (is_update and encounter.unit and not move.unit) or (
        not is_certain and silences(encounter.unit, unit)
    ):
        return encounter
    arrivals = (*encounter.arrivals, (unit, None if is_update else move.at))
    return encounter.model_copy(
        update={"unit": unit, "bed": move.bed or None, "arrivals": arrivals}
    )
