"""The `--outcome` of `score`, `train` and `evaluate`."""

from enum import StrEnum
from typing import Annotated

import typer


class Outcome(StrEnum):
    SEPSIS = "sepsis"
    MORTALITY = "mortality"


OutcomeOption = Annotated[
    Outcome,
    typer.Option(
        case_sensitive=False, help="Mortality is death in hospital, from the first 48 ICU hours."
    ),
]
