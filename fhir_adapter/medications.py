"""Telling antimicrobials and vasopressors from other medications."""

import re
import tomllib
from collections.abc import Collection
from importlib.resources import files
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from engine.errors import InputError
from fhir_adapter.config import Code, Text


class DrugClass(BaseModel, frozen=True, extra="forbid"):
    names: tuple[Text, ...] = ()
    codes: tuple[Code, ...] = ()
    unless: tuple[Text, ...] = ()

    def __add__(self, other: "DrugClass") -> "DrugClass":
        return DrugClass(
            names=self.names + other.names,
            codes=self.codes + other.codes,
            unless=self.unless + other.unless,
        )

    def includes(self, name: str, codes: Collection[str] = (), route: str = "") -> bool:
        listed = _mentions(name, self.names) or any(code in self.codes for code in codes)
        return listed and not _mentions(f"{name} {route}", self.unless)


class DrugClasses(BaseModel, frozen=True, extra="forbid"):
    antimicrobials: DrugClass = DrugClass()
    vasopressors: DrugClass = DrugClass()

    @classmethod
    def load(cls, site_toml: Path | None = None) -> Self:
        shipped = files("fhir_adapter").joinpath("medications.toml").read_text("utf-8")
        ours = cls.model_validate(tomllib.loads(shipped))
        if site_toml is None:
            return ours
        try:
            theirs = cls.model_validate(tomllib.loads(site_toml.read_text("utf-8-sig")))
        except OSError as error:
            raise InputError(f"cannot read {site_toml}: {error.strerror}.") from error
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"{site_toml}: {'.'.join(map(str, first['loc']))}: {first['msg']}. Give lists of"
                " names, codes or unless under [antimicrobials] or [vasopressors]."
            ) from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{site_toml} is not TOML saved as UTF-8: {error}.") from error
        return cls(
            antimicrobials=ours.antimicrobials + theirs.antimicrobials,
            vasopressors=ours.vasopressors + theirs.vasopressors,
        )


def _mentions(written: str, phrases: tuple[str, ...]) -> bool:
    words = _words(written)
    return any(_words(phrase) in words for phrase in phrases)


def _words(written: str) -> str:
    """Runs of letters or of digits, with a space on each side, so that only whole words match."""
    return " {} ".format(" ".join(re.findall(r"[^\W\d_]+|\d+", written.casefold())))
