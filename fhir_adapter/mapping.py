"""Which test a set of codings names, by the built-in table and the site's own."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from fhir_adapter.codes import ENTRIES, NO_SYSTEM, PANELS, code_key
from fhir_adapter.datatypes import LOINC
from fhir_adapter.results import Reason
from fhir_adapter.site_mapping import (
    ANY_CODE,
    BLOOD_PRESSURE,
    IGNORE,
    MEANINGS,
    SiteCode,
    read_site_csv,
)
from fhir_adapter.tables import CODES, TREATMENTS, UNITS, WORDING, variable_of
from fhir_adapter.units import SiteUnit
from fhir_adapter.vocabulary import Word, usual_meaning
from sepsis_engine import READABLE

Codings = tuple[tuple[str | None, str], ...]
"""The system and code of each coding."""

_PRESSURE_PANELS = frozenset(
    [*(f"{LOINC}|{code}" for code in ("85354-9", "55284-4", "35094-2")), code_key("mdc", "150020")]
)
_MEANINGS = {
    code_key(LOINC if "-" in code else "sct", code): meant
    for meant, listed in TREATMENTS["codes"].items()
    for code in listed
}


class Match(NamedTuple):
    code: str
    variable: str
    tests: tuple[str, ...]
    """The tests that the codings name: one, unless they say both urea and urea nitrogen."""
    needs: str | None
    """What must also hold if the code alone is not enough: `if_vital_sign` or `if_arterial`."""
    site_unit: SiteUnit | None
    any_vessel: bool
    """Whether the site has chosen to read a code that is not arterial."""
    by_site: bool


class Miss(NamedTuple):
    code: str
    reason: Reason
    detail: str
    variable: str | None = None
    """The variable that the unread measurement may well have been a value of, if any."""


class CodeMap:
    def __init__(self, site: Mapping[str, SiteCode]) -> None:
        self._site = dict(sorted(site.items()))
        self._meanings = _MEANINGS | {key: row.test for key, row in site.items()}
        self.meaning_of = lru_cache(maxsize=8192)(self._meaning_of)
        self.match = lru_cache(maxsize=8192)(self._match)
        content = json.dumps(self.as_json(), sort_keys=True)
        self.version = hashlib.sha256(content.encode()).hexdigest()[:16]

    @classmethod
    def load(cls, site_csv: Path | None = None) -> Self:
        return cls(read_site_csv(site_csv) if site_csv else {})

    def as_json(self) -> dict[str, Any]:
        """Returns every table that decides what is read, as one JSON document."""
        return {
            "codes": CODES,
            "units": UNITS,
            "wording": WORDING,
            "treatments": TREATMENTS,
            "plausible": {name: list(variable.plausible) for name, variable in READABLE.items()},
            "site": {code: row._asdict() for code, row in self._site.items()},
        }

    @staticmethod
    def loinc_of(variable: str) -> str:
        """Returns the variable's usual LOINC code."""
        return str(next(iter(CODES["tests"][variable]["read"])))

    def codes_of(self, variable: str) -> list[str]:
        """Returns the LOINC and site codes that are read as the variable, for use in a search."""
        ours = (key for key in ENTRIES if key.startswith(LOINC))
        theirs = (key for key in self._site if not key.startswith("(") and ANY_CODE not in key)
        found = (key for key in dict.fromkeys((*ours, *theirs)) if "," not in key)
        return [key for key in found if self.variable_of(key) == variable]

    def variable_of(self, code: str) -> str | None:
        """Returns the variable that a `system|code` is read as wherever it appears, or None."""
        system, _, bare = code.partition("|")
        match = self.match(((system, bare),))
        return match.variable if isinstance(match, Match) and not match.needs else None

    def meaning_of_word(self, word: Word) -> str | None:
        """Returns what a route, an action or a disposition means.

        The site's mapping outranks the built-in lists.
        """
        return self.own_meaning(word) or usual_meaning(word)

    def own_meaning(self, word: Word) -> str | None:
        """Returns what the site's mapping says that a word means, or None if it does not say."""
        return own.test if (own := self._site.get(word.key)) else None

    def has(self, system: str, code: str) -> bool:
        """Whether the site's mapping has a row for this code."""
        return code_key(system, code) in self._site

    def is_pressure_panel(self, codes: tuple[str, ...]) -> bool:
        keys = (code_key(*code.split("|", 1)) for code in codes)
        return self.meaning_of(codes) == BLOOD_PRESSURE or not _PRESSURE_PANELS.isdisjoint(keys)

    def is_bedside_panel(self, codes: tuple[str, ...]) -> bool:
        return self.is_pressure_panel(codes) or not PANELS.isdisjoint(codes)

    def _meaning_of(self, codes: tuple[str, ...]) -> str | None:
        """Returns what these `system|code`s mean by the site's mapping or the treatments table."""
        keys = [code_key(*code.split("|", 1)) for code in codes]
        keys += [f"{key.partition('|')[0]}|{ANY_CODE}" for key in keys]
        return next(filter(None, map(self._meanings.get, keys)), None)

    def _match(self, codings: Codings) -> Match | Miss:
        sent = {code_key(system, code): f"{system or NO_SYSTEM}|{code}" for system, code in codings}
        # The order of codings must not matter: LOINC first, panels last.
        found = self._decide(sorted(sent, key=lambda k: (k in PANELS, not k.startswith(LOINC), k)))
        is_local = found.code in sent and not found.code.startswith(LOINC)
        return found._replace(code=sent[found.code]) if is_local else found

    def _decide(self, keys: list[str]) -> Match | Miss:
        site = {key: self._site[key] for key in keys if key in self._site}
        built_in = {key: ENTRIES[key] for key in keys if key in ENTRIES and key not in site}
        if ignored := [key for key, row in site.items() if row.test == IGNORE]:
            return Miss(ignored[0], "ignored_by_site", "the site mapping says to ignore this code")
        meant = self.meaning_of(tuple(keys))
        if meant in (*MEANINGS, BLOOD_PRESSURE) and (site or not built_in):
            return Miss(keys[0], "different_test", f"it is read as {meant}, which is no variable")

        tests = {key: row.test for key, row in site.items()}
        tests |= {key: entry.test for key, entry in built_in.items() if entry.use == "read"}
        needs = None
        for key, entry in built_in.items():
            if not tests and entry.use in ("if_vital_sign", "if_arterial"):
                tests, needs = {key: entry.test}, entry.use
        if not tests:
            return _unread(keys)

        code, test = next(iter(tests.items()))
        others = [key for key, entry in built_in.items() if entry.use in ("never", "if_site_maps")]
        named = tests | {key: entry.test for key, entry in built_in.items()}
        meant = None if others else variable_of(test)
        others += (key for key, other in named.items() if variable_of(other) != variable_of(test))
        units = {SiteUnit(row.unit, row.factor) for row in site.values() if row.unit}
        if others:
            detail = f"{code} and {others[0]} are different tests"
            return Miss(code, "conflicting_codes", detail, meant)
        if len(units) > 1:
            detail = "the site mapping gives its codes different units"
            return Miss(code, "conflicting_units", detail, meant)
        return Match(
            code=code,
            variable=variable_of(test),
            tests=tuple(sorted(set(tests.values()))),
            needs=needs,
            site_unit=next(iter(units), None),
            any_vessel=any(ENTRIES[key].use == "if_site_maps" for key in site if key in ENTRIES),
            by_site=bool(site),
        )


def _unread(keys: list[str]) -> Miss:
    for key in keys:
        if entry := ENTRIES.get(key):
            return Miss(key, "different_test", f"it is not the test that {entry.test} means")
    return Miss(keys[0] if keys else "", "unmapped_code", "no variable has this code")
