"""Reads FHIR's basic datatypes from decoded JSON of any shape, without raising an error."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, tzinfo
from functools import lru_cache
from typing import Any

Resource = dict[str, Any]

LONG_AGO = datetime.min.replace(tzinfo=UTC)
"""A time that sorts before every time that an EHR gives."""
LOINC = "http://loinc.org"
HL7 = "http://terminology.hl7.org/CodeSystem"

_LONGEST_TIME = 64
_TIMED = re.compile(
    r"(?:1[89]|2\d)\d\d-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)


def reference_id(reference: object, resource_type: str) -> str | None:
    """Returns the id in a Reference or its text, or None if it refers to another type."""
    if isinstance(reference, dict):
        reference = reference.get("reference")
    if not isinstance(reference, str) or "?" in reference:
        return None
    if reference.startswith("urn:uuid:"):
        return reference.removeprefix("urn:uuid:") or None
    steps = reference.partition("/_history/")[0].rsplit("/", 2)
    return (steps[-1] or None) if len(steps) > 1 and steps[-2] == resource_type else None


def written_time(text: object) -> datetime | None:
    """Parses a date with a time of day. The result is naive if the text has no offset."""
    if not isinstance(text, str) or not _TIMED.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        # FHIR allows a leap second, and Python does not.
        return written_time(f"{text[:17]}59{text[19:]}") if text[16:19] == ":60" else None


def instant(text: object, zone: tzinfo | None) -> datetime | None:
    """Returns a dateTime in UTC, or None unless it names exactly one moment.

    A date alone names none. A time without an offset is read in `zone`; it names none if there
    is no zone, or if the clocks skipped or repeated that time.
    """
    return _instant(text, zone) if isinstance(text, str) and len(text) < _LONGEST_TIME else None


@lru_cache(maxsize=4096)
def _instant(text: str, zone: tzinfo | None) -> datetime | None:
    """Does the work of `instant`, cached because results charted together share their times."""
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
    """Returns the start or end of a period in UTC, giving a bare date the time `of_day`.

    Unlike `instant`, this accepts a local time that the clocks skipped or repeated.
    """
    moment = written_time(written)
    if moment is None and (day := day_of(text(written) or "")):
        moment = datetime.combine(day, of_day, zone or UTC)
    if moment is None or not (moment.tzinfo or zone):
        return None
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


def codes(concept: object) -> tuple[str, ...]:
    """Returns each coding of a CodeableConcept, as `system|code`."""
    return tuple(
        f"{text(coding.get('system')) or ''}|{code}"
        for coding in objects(child(concept, "coding"))
        if (code := text(coding.get("code")))
    )


def bare_codes(concepts: Iterable[object]) -> set[str]:
    return {code.rpartition("|")[2] for concept in concepts for code in codes(concept)}


def names(concept: object) -> list[str]:
    """Returns a CodeableConcept's text, then the displays of its codings."""
    displays = [coding.get("display") for coding in objects(child(concept, "coding"))]
    return list(filter(None, map(text, [child(concept, "text"), *displays])))


def resources(bundle_or_resource: object) -> Iterator[dict[str, Any]]:
    """Yields the resources in a Bundle and in any nested Bundles, or else the resource itself."""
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
    """Returns the value at a path of keys in nested JSON objects, or None if there is none."""
    for key in path:
        element = element.get(key) if isinstance(element, dict) else None
    return element


def objects(element: object) -> list[dict[str, Any]]:
    """Returns the JSON objects in a repeating element, ignoring anything else."""
    return [item for item in element if isinstance(item, dict)] if isinstance(element, list) else []


def text(element: object) -> str | None:
    """Returns a string without its surrounding space, or None if it is blank or not a string."""
    return (element.strip() or None) if isinstance(element, str) else None
