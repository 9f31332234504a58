"""FHIR's basic datatypes, read from decoded JSON of any shape. Nothing here raises."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, tzinfo
from functools import lru_cache
from typing import Any

Resource = dict[str, Any]

LONG_AGO = datetime.min.replace(tzinfo=UTC)
"""Sorts before every time that an EHR gives."""
LOINC = "http://loinc.org"
HL7 = "http://terminology.hl7.org/CodeSystem"

_LONGEST_TIME = 64
_TIMED = re.compile(
    r"(?:1[89]|2\d)\d\d-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)


def reference_id(reference: object, resource_type: str) -> str | None:
    """The id that a Reference, or its text, names. None if it names another type."""
    if isinstance(reference, dict):
        reference = reference.get("reference")
    if not isinstance(reference, str) or "?" in reference:
        return None
    if reference.startswith("urn:uuid:"):
        return reference.removeprefix("urn:uuid:") or None
    steps = reference.partition("/_history/")[0].rsplit("/", 2)
    return (steps[-1] or None) if len(steps) > 1 and steps[-2] == resource_type else None


def written_time(text: object) -> datetime | None:
    """A time of day on a date, as written: naive if it has no zone."""
    if not isinstance(text, str) or not _TIMED.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        # FHIR allows a leap second, and Python does not.
        return written_time(f"{text[:17]}59{text[19:]}") if text[16:19] == ":60" else None


def instant(text: object, zone: tzinfo | None) -> datetime | None:
    """A dateTime in UTC, or None unless it names exactly one moment.

    A date alone names none. A time without an offset is read in `zone`; it names none if there
    is no zone, or if the clocks skipped or repeated that time.
    """
    return _instant(text, zone) if isinstance(text, str) and len(text) < _LONGEST_TIME else None


@lru_cache(maxsize=4096)
def _instant(text: str, zone: tzinfo | None) -> datetime | None:
    """The results of one charting share their times."""
    moment = written_time(text)
    if moment is not None and moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if zone is None or moment.utcoffset() != moment.replace(fold=1).utcoffset():
            return None
    return moment and moment.astimezone(UTC)


def day_of(written: str) -> date | None:
    try:
        day = date.fromisoformat(written)
    except ValueError:
        return None
    return day if 1800 <= day.year < 3000 else None


def boundary(written: object, zone: tzinfo | None, of_day: time) -> datetime | None:
    """A period takes in the whole of a date. Unlike a reading, it survives an hour's doubt."""
    moment = written_time(written)
    if moment is None and (day := day_of(text(written) or "")):
        moment = datetime.combine(day, of_day, zone or UTC)
    if moment is None or not (moment.tzinfo or zone):
        return None
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


def codes(concept: object) -> tuple[str, ...]:
    """Each coding of a CodeableConcept, as `system|code`."""
    return tuple(
        f"{text(coding.get('system')) or ''}|{code}"
        for coding in objects(child(concept, "coding"))
        if (code := text(coding.get("code")))
    )


def bare_codes(concepts: Iterable[object]) -> set[str]:
    return {code.rpartition("|")[2] for concept in concepts for code in codes(concept)}


def names(concept: object) -> list[str]:
    """A CodeableConcept's text, then the displays of its codings."""
    displays = [coding.get("display") for coding in objects(child(concept, "coding"))]
    return list(filter(None, map(text, [child(concept, "text"), *displays])))


def resources(bundle_or_resource: object) -> Iterator[dict[str, Any]]:
    """The resources of a Bundle and of the Bundles inside it, or else the resource itself."""
    pending = [bundle_or_resource]
    while pending:
        resource = pending.pop()
        if not isinstance(resource, dict):
            continue
        if resource.get("resourceType") == "Bundle":
            pending += (entry.get("resource") for entry in objects(resource.get("entry"))[::-1])
        else:
            yield resource


def child(element: object, *path: str) -> object:
    """What lies at the end of a path of keys, if anything does."""
    for key in path:
        element = element.get(key) if isinstance(element, dict) else None
    return element


def objects(element: object) -> list[dict[str, Any]]:
    """The JSON objects of a repeating element."""
    return [item for item in element if isinstance(item, dict)] if isinstance(element, list) else []


def text(element: object) -> str | None:
    """A string that is not blank."""
    return (element.strip() or None) if isinstance(element, str) else None
