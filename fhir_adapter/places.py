"""Works out a patient's unit and bed from an Encounter's locations."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, tzinfo
from itertools import groupby
from typing import Any, NamedTuple

from fhir_adapter.datatypes import LONG_AGO, boundary, child, codes, objects, reference_id, text
from sepsis_engine.units import folded

_DEEPEST = 10
# HL7's physical types of location.
_WARD, _BEDS, _BUILDINGS = "wa", ("bd", "ro"), ("si", "bu", "jdn")
_BED_OR_ROOM = re.compile(r"(?:(bed)|room)\W*\d", re.IGNORECASE)


class Location(NamedTuple):
    id: str | None
    name: str | None
    kind: str | None
    identifiers: tuple[str, ...] = ()
    """The Location's identifiers, each as `system|value`."""
    part_of: "Location | None" = None
    """The parent Location, with only the details that the reference to it gives."""


class Placement(NamedTuple):
    unit: str | None = None
    bed: str | None = None
    arrivals: tuple[tuple[str, datetime | None], ...] = ()
    """Each unit so far, and when the patient came to it, oldest first."""
    settled: bool = True
    """This is False if a Location that could change the placement cannot be read for now."""


class LocationPendingError(Exception):
    """A Location may exist, but cannot be read just now."""


def read_location(resource: object) -> Location | None:
    if not isinstance(resource, dict) or resource.get("resourceType") != "Location":
        return None
    return Location(
        text(resource.get("id")),
        text(resource.get("name")),
        _kind(resource),
        _identifiers(objects(resource.get("identifier"))),
        _referred_to(resource.get("partOf"), None),
    )


def where_marks(entries: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    """Returns the ids or names of an Encounter's present locations.

    While these stay the same, the patient's unit does too.
    """
    places = (_referred_to(entry.get("location"), None) for entry in entries if _is_present(entry))
    return tuple(place.id or place.name or "" for place in places if place)


def _nothing(_id: str) -> Location | None:
    return None


@dataclass(frozen=True)
class Places:
    named: Collection[str] = ()
    """The site's units, each by name, Location id or identifier."""
    read: Callable[[str], Location | None] = _nothing

    def knowing(self, resources: Collection[dict[str, Any]]) -> "Places":
        """Returns a copy that looks for Locations among these resources before it reads any."""
        at_hand = {found.id: found for found in map(read_location, resources) if found}
        return replace(self, read=lambda name: at_hand.get(name) or self.read(name))

    def place(self, entries: Sequence[dict[str, Any]], zone: tzinfo | None) -> Placement:
        settled, dated = True, []
        for entry in entries:
            if entry.get("status") not in ("planned", "reserved"):
                chain, whole = self._chain(entry)
                settled &= whole or not _is_present(entry)
                since = boundary(child(entry, "period", "start"), zone, time.min)
                dated.append(_Entry(chain, self._unit_in(chain), since, _is_present(entry)))
        # Epic lists both the department and the organisation above it, without dates, so any entry
        # that is the parent of another is passed over.
        present = [entry for entry in dated if entry.present]
        above = {place.id for entry in present for place in entry.chain[1:]} - {None}
        with_units = [e for e in present if e.unit and e.chain[0].id not in above]
        best = max(with_units, key=_rank, default=None)
        unit = best.unit.name if best and best.unit else None
        there = [e for e in present if not (e.unit and e.unit.certainty) or e.unit.name == unit]
        return Placement(unit, _bed(there), _arrivals(dated, unit), settled)

    def _chain(self, entry: dict[str, Any]) -> tuple[list[Location], bool]:
        """Returns an entry's Location and its ancestors, and whether all could be read."""
        chain: list[Location] = []
        place = _referred_to(entry.get("location"), _kind(entry))
        while place and len(chain) < _DEEPEST:
            try:
                found = self.read(place.id) if place.id and not self._needs_no_read(place) else None
            except LocationPendingError:
                return [*chain, place], False
            if found:
                # Sites name a unit as the Encounter does, which may be shorter than the Location.
                name = (
                    place.name if place.name and self._key_of(place) else found.name or place.name
                )
                identifiers = place.identifiers + found.identifiers
                place = Location(
                    place.id, name, place.kind or found.kind, identifiers, found.part_of
                )
            if not place.kind and (named := _BED_OR_ROOM.match(place.name or "")):
                place = place._replace(kind="bd" if named[1] else "ro")
            chain.append(place)
            place = place.part_of
        return chain, True

    def _needs_no_read(self, place: Location) -> bool:
        return bool(place.name and self._key_of(place)) and not any("|" in n for n in self.named)

    def _key_of(self, place: Location) -> str | None:
        """Returns the name by which the site's settings know a Location, or None if they do not.

        A match on an id or identifier is exact, and takes precedence over a match on the name.
        """
        own = folded(place.name or "")
        for mark in (f"Location/{place.id}", place.id, *place.identifiers):
            if mark and mark in self.named and folded(mark) != own:
                return f"{place.name} ({mark})" if place.name else mark
        return place.name if any(folded(name) == own for name in self.named) else None

    def _unit_in(self, chain: list[Location]) -> "_Unit | None":
        if name := next(filter(None, map(self._key_of, chain)), None):
            return _Unit(name, 2)
        wards = (_Unit(p.name, 1) for p in chain if p.name and p.kind == _WARD)
        others = (_Unit(p.name, 0) for p in chain if p.name and p.kind not in _BEDS + _BUILDINGS)
        return next(wards, None) or next(others, None)


class _Unit(NamedTuple):
    name: str
    certainty: int
    """This is 2 if the site's settings name the unit, 1 if the EHR calls it a ward, and else 0."""


class _Entry(NamedTuple):
    chain: list[Location]
    unit: _Unit | None
    since: datetime | None
    present: bool


def _rank(entry: _Entry) -> tuple[bool, datetime, int]:
    """Returns the key by which the greatest of several present locations is taken as the unit.

    Of two that are certainly units the later one wins, in case the earlier was never closed.
    """
    certainty = entry.unit.certainty if entry.unit else 0
    return certainty > 0, entry.since or LONG_AGO, certainty


def _bed(present: list[_Entry]) -> str | None:
    latest_first = sorted(present, key=lambda entry: entry.since or LONG_AGO, reverse=True)
    places = [place for entry in latest_first for place in entry.chain if place.name]
    return next((place.name for kind in _BEDS for place in places if place.kind == kind), None)


def _arrivals(entries: list[_Entry], unit: str | None) -> tuple[tuple[str, datetime | None], ...]:
    dated = sorted(
        (entry.since, entry.unit.name)
        for entry in entries
        if entry.since and entry.unit and (not entry.present or entry.unit.name == unit)
    )
    # A change of bed within a unit is no arrival.
    stays = groupby(dated, lambda each: each[1])
    arrivals: list[tuple[str, datetime | None]] = [(name, next(own)[0]) for name, own in stays]
    if unit and (not arrivals or arrivals[-1][0] != unit):
        arrivals.append((unit, None))
    return tuple(arrivals)


def _is_present(entry: dict[str, Any]) -> bool:
    if status := entry.get("status"):
        return bool(status == "active")
    # Some EHRs give an expected end, so an end in the future still counts as present.
    end = child(entry, "period", "end")
    return not end or (boundary(end, None, time.min) or LONG_AGO) > datetime.now(UTC)


def _referred_to(reference: object, kind: str | None) -> Location | None:
    identifiers = _identifiers(objects([child(reference, "identifier")]))
    place = Location(
        reference_id(reference, "Location"), text(child(reference, "display")), kind, identifiers
    )
    return place if place.id or place.name or identifiers else None


def _kind(element: dict[str, Any]) -> str | None:
    kinds = (code.rpartition("|")[2] for code in codes(element.get("physicalType")))
    return next((kind for kind in kinds if kind in (_WARD, *_BEDS, *_BUILDINGS)), None)


def _identifiers(identifiers: list[dict[str, Any]]) -> tuple[str, ...]:
    return tuple(
        f"{text(each.get('system')) or ''}|{value}"
        for each in identifiers
        if (value := text(each.get("value")))
    )
