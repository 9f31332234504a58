"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("sepsis-cds.toml")

Config = Annotated[
    Path, typer.Option(envvar="SEPSIS_CDS_CONFIG", metavar="FILE", help="The site's settings.")
]
