"""The options with which `train`, `evaluate` and `calibrate` find and label stays."""

from pathlib import Path
from typing import Annotated, Literal

import typer

_OWN = "A hospital's own stays"

Paths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH]...",
        show_default=False,
        help="A FHIR bulk export, PhysioNet challenge files, or folders of them.",
    ),
]
ModelFolder = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="A model to use in place of the configured or shipped."),
]
NewFolder = Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder.")]
Onsets = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.csv",
        rich_help_panel=_OWN,
        help="Encounter and onset time of each septic stay. Any other stay had no sepsis.",
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        rich_help_panel=_OWN,
        help="The site's settings: its zone, mapping, model and, without a PATH, its database.",
    ),
]
Database = Annotated[
    str | None,
    typer.Option(metavar="URL", rich_help_panel=_OWN, help="The service's database, or a backup."),
]
Since = Annotated[
    str | None,
    typer.Option("--from", metavar="DATE", rich_help_panel=_OWN, help="First day of admission."),
]
Until = Annotated[
    str | None,
    typer.Option("--to", metavar="DATE", rich_help_panel=_OWN, help="Last day of admission."),
]
Unlisted = Annotated[
    Literal["no-sepsis", "left-out"] | None,
    typer.Option(rich_help_panel=_OWN, help="What a stay is if the onsets omit it."),
]
DateOrder = Annotated[
    Literal["month-first", "day-first"] | None,
    typer.Option(rich_help_panel=_OWN, help="How the onsets write a date such as 03/04/2026."),
]
