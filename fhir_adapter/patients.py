"""Reads Patients and Encounters, and decides which Encounter is a patient's current admission."""

from collections.abc import Callable, Collection, Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, cast

from pydantic import BaseModel

from fhir_adapter.datatypes import (
    HL7,
    LONG_AGO,
    boundary,
    child,
    codes,
    day_of,
    objects,
    reference_id,
    text,
)
from fhir_adapter.places import Placement, Places, where_marks
from fhir_adapter.vocabulary import Word, usual_meaning, words_of
from sepsis_engine.stays import Changes, Sex, UnitContext
from sepsis_engine.treatments import Ending
from sepsis_engine.units import KindOf, kind_by_name, unit_contexts

_SEXES: dict[str | None, Sex] = {"female": "female", "male": "male"}
_PRESENT = frozenset({"arrived", "triaged", "in-progress", "onleave"})
UNKNOWN = "unknown"
"""An Encounter with this status counts as an admission only while vital signs are being charted."""
_LONGEST_MRN = 255
_AS_NAMED = Places()
_EMERGENCY_CLASSES = ("emer", "e", "emergency")
_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)
SAME_ADMISSION = timedelta(hours=6)
US_CORE = "http://hl7.org/fhir/us/core/StructureDefinition/us-core"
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
    race: str | None = None
    ethnicity: str | None = None
    """Race and ethnicity are used only to divide a validation report into groups."""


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
    where: tuple[str, ...] = ()
    """The ids or names of the Locations that the unit and bed were worked out from."""
    settled: bool = True
    """Whether all of the Locations in `where` could be read."""
    numbers: tuple[str, ...] = ()
    """The Encounter's identifiers, such as Epic's CSN."""
    ending: Ending | None = None
    """How the Encounter ended, or None if it has not."""
    disposition: str = ""
    """The discharge disposition, in the hospital's own words."""
    hospital: str | None = None
    emergency: bool = False
    """Whether the Encounter's class is emergency now."""
    emergency_ended: datetime | None = None
    """When the Encounter's class stopped being emergency, if it once was."""

    def unit_contexts(
        self, admitted: datetime | None, kind_of: KindOf = kind_by_name
    ) -> Changes[UnitContext]:
        until = _END_OF_TIME if self.emergency else self.emergency_ended
        return unit_contexts(self.arrivals, admitted, until, kind_of)

    def ended_as(self, meaning_of: Callable[[Word], str | None]) -> "Encounter":
        """Returns the Encounter with the ending that the site's mapping gives its disposition."""
        meant = self.ending and meaning_of(Word("disposition", self.disposition))
        return self.model_copy(update={"ending": meant}) if meant and meant != self.ending else self

    def placed_as(self, before: "Encounter | None") -> "Encounter":
        """Returns the Encounter with the unit and bed of `before`, if its Locations are unread.

        This applies only while both Encounters refer to the same Locations.
        """
        if self.settled or before is None or before.where != self.where:
            return self
        return self.model_copy(update={name: getattr(before, name) for name in Placement._fields})


def read_patient(resource: object, mrn_system: str | None = None) -> Patient | None:
    if not isinstance(resource, dict) or resource.get("resourceType") != "Patient":
        return None
    if not (patient_id := text(resource.get("id"))):
        return None
    return Patient(
        id=patient_id,
        name=name_of(objects(resource.get("name"))),
        mrn=next(iter(numbers_in(resource, mrn_system)), None),
        birth_date=_birth_date(text(resource.get("birthDate")) or ""),
        sex=_SEXES.get((text(resource.get("gender")) or "").lower()),
        deceased=resource.get("deceasedBoolean") is True or bool(resource.get("deceasedDateTime")),
        replaced_by=next(iter(_linked(resource, "replaced-by")), None),
        replaces=_linked(resource, "replaces"),
        race=_category(resource, "race"),
        ethnicity=_category(resource, "ethnicity"),
    )


def read_encounter(
    resource: object, zone: tzinfo | None, places: Places = _AS_NAMED
) -> Encounter | None:
    if not isinstance(resource, dict) or resource.get("resourceType") != "Encounter":
        return None
    encounter_id = text(resource.get("id"))
    patient_id = reference_id(resource.get("subject"), "Patient")
    if not encounter_id or not patient_id:
        return None
    entries = objects(resource.get("location"))
    if resource.get("status") == "finished":
        # De-identified records are dated in the future, where an end would seem yet to come.
        entries = [{"status": "completed"} | e if child(e, "period", "end") else e for e in entries]
    return Encounter(
        id=encounter_id,
        patient_id=patient_id,
        status=text(resource.get("status")) or "unknown",
        class_code=text(child(resource, "class", "code")) or "",
        start=boundary(child(resource, "period", "start"), zone, time.min),
        end=boundary(child(resource, "period", "end"), zone, time.max),
        numbers=tuple(
            filter(None, (text(i.get("value")) for i in objects(resource.get("identifier"))))
        ),
        where=where_marks(entries),
        **places.place(entries, zone)._asdict(),
        part_of=reference_id(resource.get("partOf"), "Encounter"),
        ending=_ending(resource),
        disposition=_disposition(resource),
        hospital=text(child(resource, "serviceProvider", "display"))
        or reference_id(resource.get("serviceProvider"), "Organization"),
        emergency=_is_emergency(resource.get("class")),
        emergency_ended=_emergency_ended(resource, zone),
    )


def admitted(
    encounters: Iterable[Encounter], classes: Collection[str], now: datetime
) -> Encounter | None:
    """Returns the patient's current admission among these Encounters, if there is one.

    Of several, it prefers one with a known status, then the one begun last, then one that is not an
    emergency visit. The result's status may be UNKNOWN.
    """
    wanted = {code.casefold() for code in classes}
    current = [
        encounter
        for encounter in encounters
        if encounter.status in (*_PRESENT, UNKNOWN)
        and encounter.class_code.casefold() in wanted
        and (encounter.start is None or encounter.start <= now)
        and (encounter.end is None or encounter.end > now)
    ]
    return max(
        current,
        key=lambda e: (e.status != UNKNOWN, e.start or LONG_AGO, not e.emergency, e.id),
        default=None,
    )


def admission_of(encounter: Encounter, others: Collection[Encounter]) -> list[Encounter]:
    """Returns all the Encounters that make up the same admission as this one.

    The list starts with the Encounter's parent, or itself if it has none. Then come those that
    follow on within six hours of each other, and then the parts of all of these.
    """
    wholes = [next((other for other in others if other.id == encounter.part_of), encounter)]
    for other in sorted(others, key=lambda each: each.start or LONG_AGO):
        last = wholes[-1]
        follows = other.start and last.end and abs(other.start - last.end) <= SAME_ADMISSION
        if follows and not other.part_of and other not in wholes:
            wholes.append(other)
    return wholes + [other for other in others if other.part_of in {w.id for w in wholes}]


def _is_emergency(class_coding: object) -> bool:
    """Returns whether a class is emergency by code or by name, as Epic's codes vary by site."""
    said = (text(child(class_coding, part)) or "" for part in ("code", "display"))
    return any(each.casefold() in _EMERGENCY_CLASSES for each in said)


def _emergency_ended(encounter: dict[str, Any], zone: tzinfo | None) -> datetime | None:
    earlier = (e for e in objects(encounter.get("classHistory")) if _is_emergency(e.get("class")))
    ends = (boundary(child(each, "period", "end"), zone, time.min) for each in earlier)
    return max(filter(None, ends), default=None)


def _ending(encounter: dict[str, Any]) -> Ending | None:
    if encounter.get("status") != "finished" and (
        encounter.get("status") in _PRESENT or not child(encounter, "period", "end")
    ):
        return None
    return cast(Ending, usual_meaning(Word("disposition", _disposition(encounter))) or "unstated")


def _disposition(encounter: dict[str, Any]) -> str:
    return words_of(child(encounter, "hospitalization", "dischargeDisposition"))[:200]


def _category(patient: dict[str, Any], name: str) -> str | None:
    """Returns a patient's race or ethnicity from the US Core extension of that name."""
    for extension in objects(patient.get("extension")):
        if extension.get("url") == f"{US_CORE}-{name}":
            parts = objects(extension.get("extension"))
            coded = [p for p in parts if p.get("url") == "ombCategory"]
            said = {text(child(part, "valueCoding", "display")) for part in coded} - {None}
            said = said or {text(part.get("valueString")) for part in parts} - {None}
            return "More than one" if len(said) > 1 else (said.pop() or "")[:60] if said else None
    return None


def name_of(names: list[dict[str, Any]]) -> str:
    rank = {"official": 0, "usual": 1, "old": 3, "maiden": 3}
    for name in sorted(names, key=lambda name: rank.get(text(name.get("use")) or "", 2)):
        given = name.get("given")
        parts = [*(given if isinstance(given, list) else [given]), name.get("family")]
        if written := " ".join(filter(None, map(text, parts))) or text(name.get("text")):
            return written
    return ""


def numbers_in(patient: dict[str, Any], system: str | None) -> list[str]:
    """Returns a patient's current identifiers in `system` or, if that is None, those of type MR."""
    return [
        value[:_LONGEST_MRN]
        for each in objects(patient.get("identifier"))
        if (each.get("system") == system if system else _RECORD_NUMBER in codes(each.get("type")))
        and each.get("use") != "old"
        and (value := text(each.get("value")))
    ]


def _birth_date(written: str) -> date | None:
    """Parses a birth date.

    A bare year or month, as in de-identified records, stands for its middle.
    """
    return day_of(written[:10] + {4: "-07-01", 7: "-15"}.get(len(written), ""))


def _linked(patient: dict[str, Any], kind: str) -> tuple[str, ...]:
    links = (link for link in objects(patient.get("link")) if link.get("type") == kind)
    return tuple(filter(None, (reference_id(link.get("other"), "Patient") for link in links)))
