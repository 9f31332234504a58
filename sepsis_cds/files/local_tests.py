"""Collects what only all of an extract's rows together show: shared codes, and venous gases."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from fhir_adapter.codes import NO_SYSTEM, TEXT, is_loinc_code
from fhir_adapter.datatypes import LOINC
from fhir_adapter.mapping import CodeMap
from fhir_adapter.specimens import NAMES_OF_SPECIMEN, vessel_in
from fhir_adapter.values import words
from sepsis_cds.files.tables import filled

Draw = tuple[str, datetime]
"""A draw is identified by the Encounter or patient, and the time at which it was taken."""


class NamedTest(NamedTuple):
    """The local code and name by which one row of an extract identifies its test.

    `LocalTests` collects these to find a code that two different tests share.
    """

    local_code: str
    """This is the row's code if that has no system of its own, and else empty."""
    implied_system: str
    name: str
    names_specimen: bool
    """This is true if the row's value is the type of the specimen, and not a result."""


class LocalTests:
    def __init__(self, codes: CodeMap) -> None:
        self._codes = codes
        self._names: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        """This maps each code that has no system of its own to its implied systems and names."""
        self.vessels: dict[Draw, str] = {}
        """This holds what a row beside a blood gas says of its sample."""

    def for_columns(self, header: list[str]) -> Callable[[list[str]], NamedTest]:
        """Returns a function that finds the test in a row of a long table."""
        facts = ("loinc", "code", "system", "implied_system", "test")
        given = [fact for fact in facts if fact in header]
        pick = itemgetter(*map(header.index, given))

        @cache
        def named(cells: tuple[str, ...] | str) -> NamedTest:
            said = dict(zip(given, map(filled, cells if given[1:] else [str(cells)]), strict=True))
            loinc, code, system, implied, test = (said.get(fact, "") for fact in facts)
            name, systems = " ".join(words(test)), (system or implied or NO_SYSTEM, NO_SYSTEM)
            coded = (f"{LOINC}|{loinc}", *(f"{s}|{code}" for s in systems), f"{TEXT}|{test}")
            is_type = self._codes.meaning_of(coded) == "specimen_type" or name in NAMES_OF_SPECIMEN
            return NamedTest("" if system or is_loinc_code(code) else code, implied, name, is_type)

        return lambda cells: named(pick(cells))

    def note_names(self, tests: Iterable[NamedTest]) -> None:
        for code, implied, name, _ in tests:
            if code:
                self._names[code].add((implied, name))

    def note_specimen(self, draw: Draw, written: str) -> None:
        self.vessels[draw] = f"{self.vessels.get(draw, '')} {vessel_in({'text': written})}".strip()

    def system_of(self, code: str, implied: str) -> str:
        """Returns a local code's system. A mapping may omit it unless two systems use the code."""
        is_shared = len({system for system, _ in self._names[code]}) > 1
        is_mapped_bare = self._codes.has(NO_SYSTEM, code) and not self._codes.has(implied, code)
        return NO_SYSTEM if not implied or (is_mapped_bare and not is_shared) else implied

    def names_of(self, code: str, implied: str) -> list[str]:
        """Returns a local code's names in one system. A code with two names is ambiguous."""
        return sorted(name for system, name in self._names[code] if system == implied and name)
