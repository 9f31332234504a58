"""Guesses the variable behind an unmapped code, for a person to accept or reject."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from fhir_adapter.look_alikes import check_names
from fhir_adapter.results import Refusal, RefusedValueError
from fhir_adapter.site_mapping import BLOOD_PRESSURE
from fhir_adapter.specimens import NAMES_OF_SPECIMEN, vessel_in
from fhir_adapter.tables import UNITS, WORDING, variable_of
from fhir_adapter.units import CONVERSIONS, convert
from fhir_adapter.values import parse_number, read_value, words
from sepsis_engine import READABLE
from sepsis_engine.tables import shipped
from sepsis_engine.text import mentions, words_beyond

_TABLE = shipped("fhir_adapter", "suggestions.toml")
_SPECIMENS = WORDING["specimens"]
_PRESSURES = re.compile(r"(\d{2,3}) ?/ ?\d{1,3}")
_MOST_STRANGE_WORDS = 2
_MOST_VALUES = 2000


@dataclass
class Seen:
    """Counts of the names, units, specimens and values that were refused under one code."""

    count: int = 0
    names: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    specimens: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    variable: str | None = None
    """The variable, which is known if the code is mapped and only the unit was refused."""

    def add(self, refusal: Refusal, count: int = 1) -> None:
        self.count += count
        self.variable = self.variable or refusal.variable
        self.reasons[refusal.reason] += count
        self.units[refusal.unit] += count
        self.specimens[refusal.specimen] += count
        if refusal.display:
            self.names[refusal.display] += count
        if refusal.sent and (refusal.sent in self.values or len(self.values) < _MOST_VALUES):
            self.values[refusal.sent] += count

    @property
    def name(self) -> str:
        return commonest(self.names)

    def median(self, test: str = "") -> tuple[float, str] | None:
        """Returns the median value and the unit written after it, if most values are numbers."""
        read: Counter[tuple[float, str]] = Counter()
        for text, count in self.values.items():
            if found := _number(text, test):
                read[found] += count
        if 2 * read.total() <= self.values.total():
            return None
        ordered = sorted(read)
        passed = np.cumsum([read[each] for each in ordered])
        return ordered[int(passed.searchsorted(passed[-1] / 2))]


class Suggestion(NamedTuple):
    test: str
    unit: str = ""
    """The unit that the values seem to be in, if none was sent and the reader needs one."""


def commonest(counts: Counter[str]) -> str:
    return next((text for text, _ in counts.most_common(1)), "")


def suggest(seen: Seen) -> Suggestion | None:
    if seen.variable:
        return _fitting(seen.variable, seen)
    if " ".join(words(seen.name)) in NAMES_OF_SPECIMEN:
        is_of_vessels = any(vessel_in({"text": value}) for value in seen.values)
        return Suggestion("specimen_type") if is_of_vessels else None
    fitting = (_fitting(test, seen) for _, test in sorted(_named(seen)))
    return next(filter(None, fitting), None)


def _named(seen: Seen) -> Iterator[tuple[tuple[int, int], str]]:
    """Yields each test that the name could mean, after a rank that is lower for a better fit."""
    name = seen.name
    for test, rule in _TABLE["tests"].items() if not mentions(name, _TABLE["unless"]) else ():
        if mentions(name, rule["names"]) and not mentions(name, rule.get("unless", ())):
            known = (*rule["names"], *rule.get("beside", ()), *_TABLE["harmless"])
            strange = [word for word in words_beyond(name, known) if not word.isdecimal()]
            if len(strange) <= _MOST_STRANGE_WORDS and not _is_look_alike(test, seen):
                yield (len(strange), len(words_beyond(name, rule["names"]))), test


def _is_look_alike(test: str, seen: Seen) -> bool:
    variable = "sys_bp" if test == BLOOD_PRESSURE else variable_of(test)
    specimen = commonest(seen.specimens)
    if not READABLE[variable].bedside:
        is_gas = variable in _SPECIMENS["arterial_only"]
        barred = (*_SPECIMENS["not_blood"], *(_SPECIMENS["not_arterial"] if is_gas else ()))
        # If only some samples are of the wrong kind, the reader will refuse those one by one.
        return bool(mentions(seen.name, barred)) or all(mentions(s, barred) for s in seen.specimens)
    # A value with a specimen is no vital sign, except the FiO2 that is noted with a blood gas.
    if specimen and test != "fio2":
        return True
    try:
        check_names(variable, (seen.name,), "")
    except RefusedValueError:
        return True
    return False


def _fitting(test: str, seen: Seen) -> Suggestion | None:
    """Returns a suggestion of this test if the median value is typical of it, and otherwise None.

    If no unit was sent, the suggestion names the first unit in which the value is typical.
    """
    if not (middle := seen.median(test)):
        return None
    low, high = _TABLE["tests"].get(test, {}).get("typical", (-inf, inf))
    own = "sys_bp" if test == BLOOD_PRESSURE else test
    sent = commonest(seen.units) or middle[1]

    def is_typical(unit: str) -> bool:
        try:
            return bool(low <= convert(own, middle[0], "", unit, None) <= high)
        except RefusedValueError:
            return False

    if sent or own in UNITS["unitless"]:
        return Suggestion(test) if is_typical(sent) else None
    # The variable's own unit comes first, and so wins over one that differs only in name.
    return next((Suggestion(test, unit) for unit in CONVERSIONS[own] if is_typical(unit)), None)


def _number(text: str, test: str) -> tuple[float, str] | None:
    if test == BLOOD_PRESSURE:
        return (float(found[1]), "") if (found := _PRESSURES.match(text)) else None
    try:
        sent = read_value({"code": {}, "valueString": text}, test, parse_number)
    except RefusedValueError:
        return None
    return None if _PRESSURES.match(text) else (sent.number, sent.unit_display)
