"""Checks whether a result's own reference range shows that its unit is wrong."""

import re
from typing import Any

from fhir_adapter.datatypes import child, codes, objects, text
from fhir_adapter.tables import variable_of
from fhir_adapter.units import CONVERSIONS, recognise
from sepsis_engine import READABLE

_NUMBER = r"(\d+(?:\.\d+|,\d\d?)?)"
_BETWEEN = re.compile(rf"(?:{_NUMBER} ?(?:[-–]|to)|<=?) ?{_NUMBER}(?: ?([^\d\s.,]\S*))?")
_FOLD = 4
"""No laboratory's upper limit is this many times larger, or smaller, than the usual one."""
_FOLD_BELOW = {"crp": 10}
"""CRP's upper limit may be further below the usual one, since its cardiac range ends at 1 mg/L."""


def fitting_unit(ranges: object, test: str, factor: float) -> str | None:
    """Returns the unit that a result's reference ranges fit, if they do not fit the unit sent.

    `factor` converts from the unit that was sent. None means that there is no evidence of a wrong
    unit.
    """
    limits = [found for each in objects(ranges) if (found := _limits(each, test))]
    if not limits or any(_is_sensible(test, *each, factor) for each in limits):
        return None
    for unit, other in CONVERSIONS[test].items():
        if all(_is_sensible(test, *each, other.factor) for each in limits):
            return unit
    return None


def _limits(sent: dict[str, Any], test: str) -> tuple[float, float] | None:
    """Returns the low and high limits of one FHIR `referenceRange`, without converting their unit.

    The result is None unless it is a normal range with usable limits. It is None too if the range
    names a unit that is not known for this test.
    """
    if sent.get("type") and not any(code.endswith("|normal") for code in codes(sent["type"])):
        return None
    low, high = child(sent, "low", "value") or 0, child(sent, "high", "value")
    unit = text(child(sent, "high", "code")) or text(child(sent, "high", "unit"))
    if high is None and (found := _BETWEEN.fullmatch(text(sent.get("text")) or "")):
        low, high = (float((edge or "0").replace(",", ".")) for edge in found.group(1, 2))
        unit = found[3]
    if unit and not recognise(test, unit):
        return None
    if isinstance(low, int | float) and isinstance(high, int | float) and 0 <= low < high < 1e9:
        return low, high
    return None


def _is_sensible(test: str, low: float, high: float, factor: float) -> bool:
    usual_low, usual_high = READABLE[variable_of(test)].normal or (low * factor, high * factor)
    least = max(usual_low, usual_high / _FOLD_BELOW.get(test, _FOLD))
    return low * factor < usual_high and least <= high * factor <= _FOLD * usual_high
