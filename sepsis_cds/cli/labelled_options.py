"""The options with which `train`, `evaluate` and `calibrate` find and label stays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sepsis_cds.cli.reading_options import MappingCsv, Zone

_OWN = "A hospital's own stays"

ModelFolder = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="A model to use in place of the configured or shipped."),
]
NewFolder = Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder.")]


def _own(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=_OWN)


@dataclass(frozen=True)
class Sources:
    """What was typed. An option overrides what the site's settings say."""

    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            show_default=False,
            help="A FHIR bulk export, PhysioNet challenge files, or folders of them.",
        ),
    ] = None
    onsets: Annotated[
        Path | None,
        _own("Encounter and onset time of each septic stay. Any other had no sepsis.", "FILE.csv"),
    ] = None
    config: Annotated[
        Path | None,
        _own(
            "The site's settings: its zone, mapping, model and, without a PATH, database.", "FILE"
        ),
    ] = None
    database: Annotated[str | None, _own("The service's database, or a backup.", "URL")] = None
    since: Annotated[str | None, _own("First day of admission.", "DATE", "--from")] = None
    until: Annotated[str | None, _own("Last day of admission.", "DATE", "--to")] = None
    unlisted: Annotated[
        Literal["no-sepsis", "left-out"] | None, _own("What a stay is if the onsets omit it.")
    ] = None
    date_order: Annotated[
        Literal["month-first", "day-first"] | None,
        _own("How the onsets write a date such as 03/04/2026."),
    ] = None
    mapping: MappingCsv = None
    zone: Zone = None
