"""Loads TOML: the clinical tables that ship, and a site's files, which amend them by entry."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sepsis_engine.errors import InputError

_Table = TypeVar("_Table", bound=BaseModel)


class Section(BaseModel, frozen=True, extra="forbid"):
    """The base class for a TOML table. A misspelt key is an error, never a silent default."""


def shipped(package: str, name: str) -> dict[str, Any]:
    return tomllib.loads(files(package).joinpath(name).read_text("utf-8"))


def amended(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, change in changes.items():
        both_tables = isinstance(change, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = amended(base[key], change) if both_tables else change
    return merged


def load(model: type[_Table], defaults: Mapping[str, Any], path: Path | None) -> _Table:
    """Returns the defaults as the file amends them, or raises an error that names the fault."""
    if path is None:
        return model.model_validate(defaults)
    try:
        table = amended(defaults, tomllib.loads(path.read_text("utf-8-sig")))
        return model.model_validate(table, context={"folder": path.resolve().parent})
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """Names the first five invalid settings and why, without their values, which may be secret."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, e["loc"])), e["msg"]))).replace(
            "Value error, ", ""
        )
        for e in error.errors()[:5]
    )
