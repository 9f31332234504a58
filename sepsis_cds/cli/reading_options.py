"""What the commands that read files have in common."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import typer

from engine.errors import InputError

if TYPE_CHECKING:
    from fhir_adapter.observations import ObservationReader

Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH",
        help="FHIR JSON or NDJSON (gzipped too), PhysioNet challenge files, or folders of them.",
    ),
]
MappingCsv = Annotated[
    Path | None, typer.Option(metavar="FILE.csv", help="The site's local codes and default units.")
]
Zone = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Time zone of times with no offset, as America/Chicago."),
]


def reader_for(mapping: Path | None, zone: str | None) -> "ObservationReader":
    from fhir_adapter.mapping import CodeMap
    from fhir_adapter.observations import ObservationReader

    try:
        site_zone = None if zone is None else ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{zone!r} is not a time zone; give one like America/Chicago") from None
    return ObservationReader(CodeMap.load(mapping), site_zone)
