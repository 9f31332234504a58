"""What all of an extract's rows together say of its tests: shared codes, and venous gases."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import cache
from operator import itemgetter

from fhir_adapter.codes import NO_SYSTEM, TEXT, is_loinc_code
from fhir_adapter.datatypes import LOINC
from fhir_adapter.mapping import CodeMap
from fhir_adapter.specimens import NAMES_OF_SPECIMEN, vessel_in
from fhir_adapter.values import words
from sepsis_cds.files.tables import filled

Draw = tuple[str, datetime]
"""Whose sample it was, and when it was taken."""


class LocalTests:
    def __init__(self, codes: CodeMap) -> None:
        self._codes = codes
        self._names: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        """For each code that has no system of its own: its implied systems and its names."""
        self.vessels: dict[Draw, str] = {}
        """What a row beside a blood gas says of its sample."""

    def surveyor(self, header: list[str]) -> Callable[[list[str], str, datetime | str], None]:
        """Gives a function that takes note of one row of a long table."""
        facts = ("loinc", "code", "system", "implied_system", "test")
        given = [fact for fact in facts if fact in header]
        pick, value = itemgetter(*map(header.index, given)), header.index("value")

        @cache
        def names_specimen(cells: tuple[str, ...] | str) -> bool:
            said = dict(zip(given, map(filled, cells if given[1:] else [str(cells)]), strict=True))
            loinc, code, system, implied, test = (said.get(fact, "") for fact in facts)
            name = " ".join(words(test))
            if code and not (system or is_loinc_code(code)):
                self._names[code].add((implied, name))
            systems = (system or implied or NO_SYSTEM, NO_SYSTEM)
            coded = (f"{LOINC}|{loinc}", *(f"{s}|{code}" for s in systems), f"{TEXT}|{test}")
            return self._codes.meaning_of(coded) == "specimen_type" or name in NAMES_OF_SPECIMEN

        def note(cells: list[str], whose: str, at: datetime | str) -> None:
            if names_specimen(pick(cells)) and isinstance(at, datetime):
                said = f"{self.vessels.get((whose, at), '')} {vessel_in({'text': cells[value]})}"
                self.vessels[whose, at] = said.strip()

        return note

    def system_of(self, code: str, implied: str) -> str:
        """The system of a local code. A mapping may omit it unless two systems use the code."""
        is_shared = len({system for system, _ in self._names[code]}) > 1
        is_mapped_bare = self._codes.has(NO_SYSTEM, code) and not self._codes.has(implied, code)
        return NO_SYSTEM if not implied or (is_mapped_bare and not is_shared) else implied

    def names_of(self, code: str, implied: str) -> list[str]:
        """The names that a local code has in one system. With two, it stands for no one test."""
        return sorted(name for system, name in self._names[code] if system == implied and name)
