"""The options that the audit commands share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from engine.errors import InputError
from sepsis_cds.cli.options import DEFAULT_CONFIG

if TYPE_CHECKING:
    from sepsis_cds.audit.opened import Source


def text_option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


Config = Annotated[
    Path | None, text_option("FILE", "The site's settings: its database, keys and zone.")
]
Database = Annotated[str | None, text_option("URL", "A database, or the path of an SQLite backup.")]
KeyFiles = Annotated[
    list[Path] | None, text_option("FILE", "A key that sealed records. Repeatable.")
]
Checkpoints = Annotated[
    list[Path] | None, text_option("FILE", "A file or log with checkpoints in it.")
]
Mrn = Annotated[str | None, text_option("NUMBER", "A medical record number.", "--mrn", "--patient")]
User = Annotated[str | None, text_option("ID", "A user, as in Practitioner/123.")]
Card = Annotated[str | None, text_option("UUID", "One card.")]
Since = Annotated[
    str | None, text_option("DATE", "As 2026-03-14 or '14 March 2026 4pm'.", "--from", "--since")
]
Until = Annotated[
    str | None, text_option("DATE", "The last day or minute to include.", "--to", "--until")
]


@dataclass(frozen=True)
class Where:
    config: Config = None
    database: Database = None
    key_file: KeyFiles = None

    def source(self) -> "Source":
        from sepsis_cds.audit.opened import source
        from sepsis_cds.settings import load_settings

        config = self.config
        if config is None and self.database is None:
            config = Path(os.environ.get("SEPSIS_CDS_CONFIG") or DEFAULT_CONFIG)
            if not config.is_file():
                raise InputError(f"there is no {config}; give --config FILE or --database URL")
        return source(load_settings(config) if config else None, self.database, self.key_file or ())
