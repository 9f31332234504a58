"""Telling antimicrobials and vasopressors from other medications."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Self

from fhir_adapter.config import Code, Text
from sepsis_engine import tables


class DrugClass(tables.Section, frozen=True):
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


class DrugClasses(tables.Section, frozen=True):
    antimicrobials: DrugClass = DrugClass()
    vasopressors: DrugClass = DrugClass()

    @classmethod
    def load(cls, site_toml: Path | None = None) -> Self:
        """A site's file adds to the shipped lists."""
        ours = cls.model_validate(tables.shipped("fhir_adapter", "medications.toml"))
        theirs = tables.load(cls, {}, site_toml)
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
