"""Converts a value from the unit sent to its variable's unit, by the tables in `units.toml`."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from fhir_adapter.results import RefusedValueError
from fhir_adapter.tables import UNITS, variable_of
from fhir_adapter.unit_grammar import Concentration, fold, meaning
from sepsis_engine import READABLE

_UCUM_SYSTEMS = ("unitsofmeasure.org", "2.16.840.1.113883.6.8")
_PER = re.compile(r"/|\d|per\b|day|daily|shift|kg", re.IGNORECASE)
_ANNOTATION = re.compile(r"\{[^{}]*\}")


class Conversion(NamedTuple):
    factor: float
    offset: float = 0
    at_least: float = -math.inf
    at_most: float = math.inf

    def apply(self, number: float) -> float:
        """Converts a number, or returns NaN if it is outside the range believed for this unit."""
        factor, offset, at_least, at_most = self
        if not at_least <= number <= at_most:
            return math.nan
        if factor == 1 and offset == 0:
            return number
        # Rounding keeps 100.4 °F from landing a hair beside a threshold of 38 °C.
        return round((number + offset) * factor, 6)


class SiteUnit(NamedTuple):
    """A site's unit for a code, with its factor if the tables have none."""

    unit: str
    factor: float | None = None


CONVERSIONS: dict[str, dict[str, Conversion]] = {
    test: {
        unit: Conversion(**entry) if isinstance(entry, dict) else Conversion(entry)
        for unit, entry in units.items()
    }
    for test, units in UNITS["factors"].items()
}
_VARIABLES = {test: READABLE[variable_of(test)] for test in CONVERSIONS}
_UNIT_OF: dict[Concentration | str, str] = {
    meaning(spelling): unit
    for unit in (*UNITS["spellings"], *(unit for units in CONVERSIONS.values() for unit in units))
    for spelling in (unit, *UNITS["spellings"].get(unit, ()))
}


@lru_cache(maxsize=4096)
def recognise(test: str, spelling: str) -> str | None:
    """Returns the unit that a spelling stands for, whether or not the test accepts it, or None."""
    if (exact := UNITS["exact_spellings"].get(spelling)) in CONVERSIONS[test]:
        return str(exact)
    if _is_rate(test, "".join(_ANNOTATION.findall(spelling))):
        return None
    for meant in (meaning(spelling), meaning(_ANNOTATION.sub("", spelling))):
        meant = meaning(_UNIT_OF[meant]) if meant in _UNIT_OF else meant
        if isinstance(meant, Concentration):
            return next((u for u in CONVERSIONS[test] if meaning(u) == meant), fold(spelling))
        if meant in _UNIT_OF:
            return _UNIT_OF[meant]
    return None


def _is_known(test: str, spelling: str) -> bool:
    return bool(recognise(test, spelling)) or _is_rate(test, spelling)


def _is_rate(test: str, wording: str) -> bool:
    """Returns whether a urine unit is a rate or a total, such as `mL/kg/hr` or `mL{24h}`."""
    return test.startswith("urine") and bool(_PER.search(wording))


@lru_cache(maxsize=64)
def is_ucum(system: str | None) -> bool:
    return not system or system.lower().rstrip("/").endswith(_UCUM_SYSTEMS)


def factor_of(test: str, code: str, display: str, site: SiteUnit | None) -> float:
    """Returns the conversion factor of a unit that `convert` has already accepted."""
    return _conversions(test, code, display, site)[0].factor


def convert(test: str, number: float, code: str, display: str, site: SiteUnit | None) -> float:
    """Converts a number to its variable's unit, or raises `RefusedValueError` if it is implausible.

    `code` and `display` are those of the unit that was sent, and may be empty. An unknown unit is
    refused too.
    """
    conversions, variable = _conversions(test, code, display, site), _VARIABLES[test]
    low, high = variable.plausible
    plausible = []
    for conversion in conversions:
        if low <= (value := conversion.apply(number)) <= high:
            plausible.append(value)
    if len(plausible) == 1:
        return plausible[0]
    if plausible:
        raise RefusedValueError(
            "no_unit", f"{number:g} has no unit, and is plausible in more than one"
        )
    sent = f"{number:g} {code or display or (site.unit if site else '')}".strip()
    if any(math.isnan(conversion.apply(number)) for conversion in conversions):
        raise RefusedValueError("implausible", f"{sent} is more likely mislabelled than true")
    raise RefusedValueError("implausible", f"{sent} is outside {low:g} to {high:g} {variable.unit}")


@lru_cache(maxsize=4096)
def _conversions(
    test: str, code: str, display: str, site: SiteUnit | None
) -> tuple[Conversion, ...]:
    accepted = CONVERSIONS[test]
    # An annotation alone, such as {scale}, names no unit.
    code, display = (
        "" if _ANNOTATION.fullmatch(each) and not _is_known(test, each) else each
        for each in (code, display)
    )
    sent = code or display or (site.unit if site else "")
    if not sent:
        if test not in UNITS["unitless"]:
            raise RefusedValueError(
                "no_unit", "no unit was sent; a site mapping can give a default"
            )
        return tuple(
            accepted[each]
            if isinstance(each, str)
            else accepted[each["unit"]]._replace(at_most=each["at_most"])
            for each in UNITS["unitless"][test]
        )

    def conversion_of(spelling: str) -> Conversion | None:
        if site and site.factor and fold(spelling) == fold(site.unit):
            return Conversion(site.factor)
        return accepted.get(recognise(test, spelling) or "")

    conversion = conversion_of(sent)
    if conversion is None:
        raise RefusedValueError(
            "unknown_unit", f"unit {sent!r} is not one of {', '.join(accepted)}"
        )
    shown = conversion_of(display) if display else conversion
    if shown != conversion and (shown or _is_known(test, display)):
        raise RefusedValueError(
            "conflicting_units", f"unit code {code!r} is displayed as {display!r}"
        )
    return (conversion,)
