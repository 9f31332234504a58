"""When an Observation was made."""

from datetime import datetime, timedelta, tzinfo
from typing import Any

from fhir_adapter.datatypes import child, instant, written_time
from fhir_adapter.refusals import RefusedValueError

_INSTANT = timedelta(0)


def clinical_time(observation: dict[str, Any], zone: tzinfo | None) -> tuple[datetime, timedelta]:
    """The time and the length of the period that ends then. `issued` is never a stand-in."""
    if point := observation.get("effectiveDateTime") or observation.get("effectiveInstant"):
        return _moment(point, zone), _INSTANT
    start, end = (child(observation, "effectivePeriod", edge) for edge in ("start", "end"))
    time = _moment(end or start, zone)
    # A start that cannot be read may hide a whole day's total.
    length = time - _moment(start or end, zone)
    if length < _INSTANT:
        raise RefusedValueError("ambiguous_time", "the period ends before it starts")
    return time, length


def _moment(written: object, zone: tzinfo | None) -> datetime:
    if moment := instant(written, zone):
        return moment
    if not isinstance(written, str):
        raise RefusedValueError("no_time", "there is no effective time")
    if written_time(written) is None:
        raise RefusedValueError("no_time", f"{written[:40]!r} is not a date with a time of day")
    if zone is None:
        raise RefusedValueError("no_zone", f"{written} has no offset, and no time zone is set")
    raise RefusedValueError("ambiguous_time", f"the clocks of {zone} skipped or repeated {written}")
