"""Options that several commands share."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sepsis_engine import InputError

if TYPE_CHECKING:
    from sepsis_cds.audit.source import AuditSource

DEFAULT_CONFIG = Path("sepsis-cds.toml")

_BY_NAME = Parameter.KEYWORD_ONLY


def option(metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


Config = Annotated[
    Path, typer.Option(envvar="SEPSIS_CDS_CONFIG", metavar="FILE", help="The site's settings.")
]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so it is shown a dataclass parameter as its fields."""
    groups, flat = {}, []
    for name, parameter in signature(command).parameters.items():
        if is_dataclass(group := parameter.annotation) and isinstance(group, type):
            groups[name] = group
            flat += [
                Parameter(field.name, _BY_NAME, default=field.default, annotation=field.type)
                for field in fields(group)
            ]
        else:
            flat.append(parameter.replace(kind=_BY_NAME))

    @wraps(command)
    def run(**typed: Any) -> None:
        for name, group in groups.items():
            typed[name] = group(**{field.name: typed.pop(field.name) for field in fields(group)})
        command(**typed)

    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


OutcomeOption = Annotated[
    Literal["sepsis", "mortality"],
    typer.Option(
        case_sensitive=False, help="Mortality is death in hospital, from the first 48 ICU hours."
    ),
]


Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH",
        help="FHIR JSON or NDJSON, HL7 v2, warehouse CSV, PhysioNet files, or folders.",
    ),
]
MappingCsv = Annotated[Path | None, option("FILE.csv", "The site's local codes and default units.")]
Zone = Annotated[
    str | None, option("NAME", "Time zone of times with no offset, as America/Chicago.")
]


DateOrderOption = Annotated[
    Literal["month-first", "day-first"] | None,
    option(None, "How a date such as 03/04/2026 is meant."),
]
DefinitionOption = Annotated[
    str | None, option("NAME", "sepsis3 (the default), mimic-code, cdc-ase, or a .toml file.")
]
CsvOutput = Annotated[Path, option("FILE.csv", "The CSV to write.", "--output", "-o")]


_OWN_STAYS = "A hospital's own stays"

ModelFolder = Annotated[Path | None, option("FOLDER", "Default: the configured or shipped model.")]
NewFolder = Annotated[
    Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder for the model.")
]
WholeCohort = Annotated[
    bool,
    typer.Option(
        "--whole-cohort",
        help="These are all the stays of a period, or a random sample: accept a rate of sepsis "
        "far from what the model expects.",
    ),
]


def _own(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=_OWN_STAYS)


@dataclass(frozen=True)
class StayOptions:
    """What was typed. An option overrides what the site's settings say."""

    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            show_default=False,
            help="FHIR, HL7 v2, warehouse CSV or PhysioNet files, or folders of them.",
        ),
    ] = None
    onsets: Annotated[
        Path | None,
        _own("Who had sepsis, and when. Default: labelled from their treatment.", "FILE.csv"),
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
    unit: Annotated[list[str] | None, _own("Only stays that were on it. Repeatable.", "NAME")] = (
        None
    )
    unlisted: Annotated[
        Literal["no-sepsis", "left-out"] | None, _own("How to treat stays that the list omits.")
    ] = None
    definition: DefinitionOption = None
    date_order: DateOrderOption = None
    mapping: MappingCsv = None
    zone: Zone = None


OptionalConfig = Annotated[
    Path | None, option("FILE", "The site's settings: its database, keys and zone.")
]
Database = Annotated[str | None, option("URL", "A database, or the path of an SQLite backup.")]
KeyFiles = Annotated[list[Path] | None, option("FILE", "An audit key. Repeatable.")]
Checkpoints = Annotated[list[Path] | None, option("FILE", "A file or log with checkpoints in it.")]
Mrn = Annotated[str | None, option("NUMBER", "A medical record number.", "--mrn", "--patient")]
User = Annotated[str | None, option("WHO", "Only this user, by name or as in Practitioner/123.")]
Since = Annotated[
    str | None, option("DATE", "As 2026-03-14 or '14 March 2026 4pm'.", "--from", "--since")
]
Until = Annotated[
    str | None, option("DATE", "The last day or minute to include.", "--to", "--until")
]


@dataclass(frozen=True)
class Filters:
    mrn: Mrn = None
    user: User = None
    card: Annotated[str | None, option("UUID", "Only this card.")] = None
    since: Since = None
    until: Until = None
    cards_only: Annotated[bool, option(None, "Only what concerns a card.", "--cards-only")] = False


@dataclass(frozen=True)
class TrailOptions:
    config: OptionalConfig = None
    database: Database = None
    key_file: KeyFiles = None
    read_only_copy: Annotated[
        bool,
        option(None, "The database is a copy: show patient data unrecorded.", "--read-only-copy"),
    ] = False

    def source(self) -> "AuditSource":
        from sepsis_cds.audit.source import source
        from sepsis_cds.config.settings import load_settings

        config = self.config
        if config is None and self.database is None:
            config = Path(os.environ.get("SEPSIS_CDS_CONFIG") or DEFAULT_CONFIG)
            if not config.is_file():
                raise InputError(f"there is no {config}; give --config FILE or --database URL")
        if self.read_only_copy and self.database is None:
            raise InputError("--read-only-copy needs the copy's address; add --database URL")
        found = source(
            load_settings(config) if config else None, self.database, self.key_file or ()
        )
        return replace(found, is_copy=self.read_only_copy)
