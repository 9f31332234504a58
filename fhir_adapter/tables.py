"""The TOML tables that say how values are read."""

import tomllib
from importlib.resources import files
from typing import Any


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(files("fhir_adapter").joinpath(name).read_text("utf-8"))


CODES = _load("codes.toml")
UNITS = _load("units.toml")
WORDING = _load("wording.toml")


def variable_of(test: str) -> str:
    """A test is named after its variable, except where it needs units of its own."""
    return "bun" if test == "urea" else test
