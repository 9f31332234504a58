"""How a site's files are read."""

from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from sepsis_engine import InputError


def reader_for(mapping: Path | None, zone: str | None) -> ObservationReader:
    try:
        site_zone = None if zone is None else ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{zone!r} is not a time zone; give one like America/Chicago") from None
    return ObservationReader(CodeMap.load(mapping), site_zone)
