"""Works out where a patient is, from the latest event that FHIR or the ADT feed has reported.

Each fact is dated by when it happened, so the order of arrival does not matter. A read of the
Encounter is a dated fact too. FHIR may lag by an hour, so a read counts as showing where the
patient was an hour earlier. A lost or mistaken message is therefore overruled by a read made an
hour later.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fhir_adapter.datatypes import LONG_AGO
from fhir_adapter.hl7v2.movements import AdtEvent
from fhir_adapter.patients import Encounter
from fhir_adapter.results import FEED_PREFIX
from sepsis_engine import HOUR
from sepsis_engine.units import folded

FHIR_LAG = HOUR

_UNCONFIRMED_STAY = 24 * HOUR
_SAME_MOVE = timedelta(minutes=5)
_MOST_MOVES = 30
_CLOSING = (AdtEvent.DISCHARGED, AdtEvent.ADMISSION_CANCELLED, AdtEvent.MADE_OUTPATIENT)

Silences = Callable[[str | None, str], bool]
"""Says whether a move from the first unit to the second could stop a patient's warnings."""


@dataclass(frozen=True)
class Move:
    """What one ADT message says of a visit."""

    event: AdtEvent
    at: datetime
    entered: datetime
    number: str = ""
    earlier_number: str = ""
    code: str = ""
    """The unit's code as PV1-3 gives it."""
    unit: str | None = None
    """The unit that the code stands for, if the site's settings name one."""
    exact: bool = False
    """Whether `unit` is certain.

    It is not if the code is unknown or was matched without its facility.
    """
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
    """When the patient came to the unit in `found` or, lacking that, when FHIR first showed it."""
    ended: tuple[str, ...] = ()
    """The numbers of the last Encounter that FHIR stopped showing."""
    ended_at: datetime | None = None
    moves: tuple[Move, ...] = ()

    def reading(self, found: Encounter | None, at: datetime) -> "Whereabouts":
        """Returns a copy updated with the admission, or none, that FHIR gave at time `at`."""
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
        """Returns whether the last ADT message still awaits a read of FHIR made an hour after it.

        The wait is given up after a day.
        """
        last = self.moves[-1].entered if self.moves else LONG_AGO
        return now - last < _UNCONFIRMED_STAY and (self.read or LONG_AGO) <= last + FHIR_LAG

    def knows(self, number: str) -> bool:
        own = self.found.numbers if self.found else ()
        return bool(number) and number in (*own, *(move.number for move in self.moves))

    def open_since(self, number: str) -> datetime | None:
        """Returns when this visit began, if the feed has reported it but not its end."""
        own = (v.places for v in self._visits() if v.number == number and v.end is None)
        return min((move.start or move.at for places in own for move in places), default=None)

    def encounter(
        self, patient_id: str, heard: datetime | None, now: datetime, silences: Silences
    ) -> Encounter | None:
        """Returns the patient's present admission by FHIR and the feed, or None if they left.

        `heard` is when the feed last brought a result for the patient.
        """
        if not self.moves:
            return self.found
        visits, placed = list(self._visits()), self.found
        own = {self._renumbered(number) for number in (placed.numbers if placed else ())}
        sure = max(self.arrived or LONG_AGO, min(self.read or now, now) - FHIR_LAG)
        # An outpatient under observation still has a bed, so there the Encounter decides.
        ends = [v.end for v in visits if v.number in own and v.end and v.end.at >= sure]
        if placed and all(end.event is AdtEvent.MADE_OUTPATIENT for end in ends):
            told = (v for v in visits if v.number in own or (v.end is None and _follows_on(v)))
            moves = sorted(((m, v) for v in told for m in v.places), key=lambda each: each[0].at)
            for move, visit in moves:
                # A code that is not exact may be another name for the unit that FHIR has.
                if placed.unit is None or move.at >= sure + _SAME_MOVE * (not move.exact):
                    placed = _moved(placed, move, visit.number in own, silences)
            # FHIR may have no emergency class, so the feed's class holds until the patient next
            # moves.
            since = (self.arrived or LONG_AGO + _SAME_MOVE) - _SAME_MOVE
            return _classed(placed, [move for move, _ in moves if move.at >= since])
        last = max(visits, key=lambda visit: visit.latest)
        is_recent = now - max(last.latest, heard or LONG_AGO) < _UNCONFIRMED_STAY
        if last.end or not is_recent or self._has_ended(last):
            return None
        placed = _stand_in_encounter(patient_id, last)
        for move in last.places:
            placed = _moved(placed, move, True, silences)
        return _classed(placed, last.places)

    def _visits(self) -> Iterator[_Visit]:
        by_number = defaultdict(list)
        for move in self.moves:
            by_number[self._renumbered(move.number)].append(move)
        return (_visit_from(number, own) for number, own in by_number.items())

    def _renumbered(self, number: str) -> str:
        for move in self.moves:
            if number and move.number and move.earlier_number == number:
                number = move.number
        return number

    def _has_ended(self, visit: _Visit) -> bool:
        """Returns whether FHIR has shown the end of this visit, or of a stay that came after it."""
        opened = [move for move in visit.places if move.event is not AdtEvent.UPDATED]
        if not (opened and self.ended_at):
            return not opened
        is_same = visit.number in map(self._renumbered, self.ended)
        # The feed can report a cancelled discharge, or the next visit, before FHIR shows the end.
        may_lag = not is_same or opened[-1].event is AdtEvent.DISCHARGE_CANCELLED
        still_gone = max(self.ended_at, (self.read or self.ended_at) - FHIR_LAG)
        return max(map(_happened, opened)) <= (self.ended_at - FHIR_LAG if may_lag else still_gone)


def _visit_from(number: str, entered: Sequence[Move]) -> _Visit:
    """Works out one visit's places and its end, from its messages in order of entry."""
    standing: list[Move] = []
    for move in entered:
        transfers = [each for each in standing if each.event is AdtEvent.TRANSFERRED]
        if move.event is AdtEvent.TRANSFER_CANCELLED and transfers:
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
    never_began = end and end.event is AdtEvent.ADMISSION_CANCELLED
    return _Visit(number, [] if never_began else places, end)


def _reopens(move: Move, end: Move) -> bool:
    is_later = _happened(move) >= end.at or end.event is AdtEvent.ADMISSION_CANCELLED
    return is_later and move.event is not AdtEvent.UPDATED


def _happened(move: Move) -> datetime:
    """Returns when a move happened.

    An admission is dated by its start, since a resend may be restamped.
    """
    return move.start if move.start and move.event is AdtEvent.ADMITTED else move.at


def _follows_on(visit: _Visit) -> bool:
    """Returns whether another visit could be the inpatient stay that follows the one in FHIR.

    Only such a visit is allowed to move the patient.
    """
    return any(
        move.event is AdtEvent.TRANSFERRED
        or (move.event is AdtEvent.ADMITTED and not move.emergency)
        for move in visit.places
    )


def _stand_in_encounter(patient_id: str, visit: _Visit) -> Encounter:
    """Returns an Encounter that stands in for a visit until FHIR shows that visit."""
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
    unit, is_update = move.unit or move.code, move.event is AdtEvent.UPDATED
    # A unit that the site names by id is displayed as `ICU (Location/7)`.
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
