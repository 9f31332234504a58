"""Who a patient is, and whether they are admitted."""

from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, time, tzinfo
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from fhir_adapter.datatypes import HL7, child, codes, objects, reference_id, text, written_time
from sepsis_engine.stays import Sex

_SEXES: dict[str | None, Sex] = {"female": "female", "male": "male"}
_PRESENT = frozenset({"arrived", "triaged", "in-progress", "onleave"})
_EMERGENCY = "EMER"
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_RECORD_NUMBER = f"{HL7}/v2-0203|MR"


class Patient(BaseModel, frozen=True):
    id: str
    name: str = ""
    mrn: str | None = None
    birth_date: date | None = None
    sex: Sex | None = None
    deceased: bool = False
    replaced_by: str | None = None
    replaces: tuple[str, ...] = ()


class Encounter(BaseModel, frozen=True):
    id: str
    patient_id: str
    status: str
    class_code: str
    start: datetime | None = None
    end: datetime | None = None
    unit: str | None = None
    bed: str | None = None
    part_of: str | None = None
    arrivals: tuple[tuple[str, datetime | None], ...] = ()
    """Each unit so far, and when the patient came to it, oldest first."""


def read_patient(resource: object, mrn_system: str | None = None) -> Patient | None:
    if not isinstance(resource, dict) or resource.get("resourceType") != "Patient":
        return None
    if not (patient_id := text(resource.get("id"))):
        return None
    return Patient(
        id=patient_id,
        name=_name(objects(resource.get("name"))),
        mrn=_mrn(objects(resource.get("identifier")), mrn_system),
        birth_date=_birth_date(text(resource.get("birthDate")) or ""),
        sex=_SEXES.get((text(resource.get("gender")) or "").lower()),
        deceased=resource.get("deceasedBoolean") is True or bool(resource.get("deceasedDateTime")),
        replaced_by=next(iter(_linked(resource, "replaced-by")), None),
        replaces=_linked(resource, "replaces"),
    )


def read_encounter(resource: object, zone: tzinfo | None) -> Encounter | None:
    if not isinstance(resource, dict) or resource.get("resourceType") != "Encounter":
        return None
    encounter_id = text(resource.get("id"))
    patient_id = reference_id(resource.get("subject"), "Patient")
    if not encounter_id or not patient_id:
        return None
    unit, bed = _place(objects(resource.get("location")), zone)
    return Encounter(
        id=encounter_id,
        patient_id=patient_id,
        status=text(resource.get("status")) or "unknown",
        class_code=text(child(resource, "class", "code")) or "",
        start=_boundary(child(resource, "period", "start"), zone, time.min),
        end=_boundary(child(resource, "period", "end"), zone, time.max),
        unit=unit,
        bed=bed,
        arrivals=_arrivals(objects(resource.get("location")), unit, zone),
        part_of=reference_id(resource.get("partOf"), "Encounter"),
    )


def admitted(
    encounters: Iterable[Encounter], classes: Collection[str], now: datetime
) -> Encounter | None:
    """The current admission: of several, the one begun last, and a ward's before the ED's."""
    wanted = {code.casefold() for code in classes}
    current = [
        encounter
        for encounter in encounters
        if encounter.status in _PRESENT
        and encounter.class_code.casefold() in wanted
        and (encounter.start is None or encounter.start <= now)
        and (encounter.end is None or encounter.end > now)
    ]
    return max(
        current,
        key=lambda e: (e.start or _LONG_AGO, e.class_code != _EMERGENCY, e.id),
        default=None,
    )


def _name(names: list[dict[str, Any]]) -> str:
    rank = {"official": 0, "usual": 1, "old": 3, "maiden": 3}
    for name in sorted(names, key=lambda name: rank.get(text(name.get("use")) or "", 2)):
        given = name.get("given")
        parts = [*(given if isinstance(given, list) else [given]), name.get("family")]
        if written := " ".join(filter(None, map(text, parts))) or text(name.get("text")):
            return written
    return ""


def _mrn(identifiers: list[dict[str, Any]], system: str | None) -> str | None:
    for identifier in identifiers:
        if system:
            wanted = identifier.get("system") == system
        else:
            wanted = _RECORD_NUMBER in codes(identifier.get("type"))
        if wanted and identifier.get("use") != "old" and (value := text(identifier.get("value"))):
            return value
    return None


def _birth_date(written: str) -> date | None:
    """A year or a month alone, as in de-identified records, stands for its middle."""
    return _day(written[:10] + {4: "-07-01", 7: "-15"}.get(len(written), ""))


def _day(written: str) -> date | None:
    try:
        day = date.fromisoformat(written)
    except ValueError:
        return None
    return day if 1800 <= day.year < 3000 else None


def _linked(patient: dict[str, Any], kind: str) -> tuple[str, ...]:
    links = (link for link in objects(patient.get("link")) if link.get("type") == kind)
    return tuple(filter(None, (reference_id(link.get("other"), "Patient") for link in links)))


def _boundary(written: object, zone: tzinfo | None, of_day: time) -> datetime | None:
    """A period takes in the whole of a date. Unlike a reading, it survives an hour's doubt."""
    moment = written_time(written)
    if moment is None and (day := _day(text(written) or "")):
        moment = datetime.combine(day, of_day, zone or UTC)
    if moment is None or not (moment.tzinfo or zone):
        return None
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


def _place(locations: list[dict[str, Any]], zone: tzinfo | None) -> tuple[str | None, str | None]:
    """The unit and the bed that the patient has not left. Named ones win, then later ones."""

    def rank(entry: dict[str, Any]) -> tuple[bool, datetime]:
        start = _boundary(child(entry, "period", "start"), zone, time.min)
        return bool(child(entry, "location", "display")), start or _LONG_AGO

    current: dict[str, str] = {}
    for entry in sorted(locations, key=rank):
        name = text(child(entry, "location", "display")) or text(
            child(entry, "location", "reference")
        )
        status = entry.get("status") or ("completed" if child(entry, "period", "end") else "active")
        if name and status == "active":
            kinds = [code.rpartition("|")[2] for code in codes(entry.get("physicalType"))]
            current[next((kind for kind in kinds if kind in ("wa", "ro", "bd")), "other")] = name
    return current.get("wa") or current.get("other"), current.get("bd") or current.get("ro")


def _arrivals(
    locations: list[dict[str, Any]], unit: str | None, zone: tzinfo | None
) -> tuple[tuple[str, datetime | None], ...]:
    dated = []
    for entry in locations:
        name, _ = _place([entry | {"status": "active"}], zone)
        since = _boundary(child(entry, "period", "start"), zone, time.min)
        if name and since and entry.get("status") not in ("planned", "reserved"):
            dated.append((since, name))
    # A change of bed within a unit is no arrival.
    stays = groupby(sorted(dated), lambda each: each[1])
    arrivals: list[tuple[str, datetime | None]] = [(name, next(own)[0]) for name, own in stays]
    if unit and (not arrivals or arrivals[-1][0] != unit):
        arrivals.append((unit, None))
    return tuple(arrivals)
