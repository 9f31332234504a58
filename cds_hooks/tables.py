"""Clinical tables that ship as TOML and that a site's own TOML amends, entry by entry."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError

from engine.errors import InputError
from engine.variables import VARIABLES

Model = TypeVar("Model", bound=BaseModel)


def _known_variable(name: str) -> str:
    if name not in VARIABLES:
        raise ValueError(f"{name!r} is not a variable; use one of {', '.join(VARIABLES)}")
    return name


VariableName = Annotated[str, AfterValidator(_known_variable)]


def shipped(name: str) -> dict[str, Any]:
    return tomllib.loads(files("cds_hooks").joinpath(name).read_text("utf-8"))


def amended(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, change in changes.items():
        both_tables = isinstance(change, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = amended(base[key], change) if both_tables else change
    return merged


def load(model: type[Model], defaults: Mapping[str, Any], path: Path | None) -> Model:
    """The defaults as the file amends them, or an error that names the setting at fault."""
    if path is None:
        return model.model_validate(defaults)
    try:
        table = amended(defaults, tomllib.loads(path.read_text("utf-8-sig")))
        return model.model_validate(table, context={"folder": path.resolve().parent})
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """Where and what, without the values themselves, which may be secret."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, e["loc"])), e["msg"]))).replace(
            "Value error, ", ""
        )
        for e in error.errors()[:5]
    )
