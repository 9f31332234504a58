"""Interprets the spelling of a unit. Concentrations are parsed, as they have too many spellings."""

import re
import unicodedata
from typing import NamedTuple

from fhir_adapter.tables import UNITS

_SUPERSCRIPTS = re.compile("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
# This also matches 109/L, which is 10⁹/L without its superscript.
_POWER_OF_TEN = re.compile(r"^[x×*]?(?:10(?:\*\*?|e\+?|\(|\+|(?=(?:3|6|9|12)/))|1?e\+?)(\d+)\)?")
_PER_TIME = re.compile(r"(min|hr?|s|d)\*?-1$")
# Â and U+FFFD are what a wrong character set makes of the signs for degree and micro.
_SIGNS = str.maketrans(
    {"μ": "u", "^": "*", "−": "-", "\ufffd": "?"} | dict.fromkeys(" \t._·[]{}â\u030a")
)

_PREFIXES = {"": 0, "d": -1, "c": -2, "m": -3, "u": -6, "n": -9, "p": -12}
_AMOUNTS = {"g": "g", "gm": "g", "mol": "mol", "eq": "eq", "val": "eq", "iu": "U"}
_COUNTS = {word: int(power) for power, words in UNITS["counts"].items() for word in words}
_CONCENTRATION = re.compile(
    rf"""
    (?: 10\*(?P<power>\d\d?)
      | (?P<prefix>[munp]?)(?P<amount>{"|".join(_AMOUNTS)})
      | [x×]?(?P<count>{"|".join(_COUNTS)}|[1\#]?)(?=/|.*-1$) )
    /?(?P<hundred>100)?(?P<volume>[dcmun]?)l(?:\*?-1)?
    """,
    re.VERBOSE,
)


class Concentration(NamedTuple):
    of: str
    """What is measured: g, mol, eq or U, or an empty string for a count."""
    power: int
    """The power of ten of that amount in each litre, such as -3 for mmol/L."""


def fold(spelling: str) -> str:
    """Normalises a unit's spelling, so that all ways to type the same unit become one text."""
    folded = unicodedata.normalize("NFKC", _SUPERSCRIPTS.sub(r"^\g<0>", spelling))
    folded = folded.casefold().translate(_SIGNS)
    if not folded.startswith("percent"):
        for word, meaning in UNITS["words"].items():
            folded = folded.replace(word, meaning)
    return _PER_TIME.sub(r"/\1", _POWER_OF_TEN.sub(r"10*\1", folded))


def meaning(spelling: str) -> Concentration | str:
    """Returns a value that is equal for all spellings of one unit, such as mg/100mL and mg.dL-1."""
    folded = fold(spelling)
    if not (found := _CONCENTRATION.fullmatch(folded)):
        return folded
    amount = (
        int(found["power"] or 0) + _PREFIXES[found["prefix"] or ""] + _COUNTS.get(found["count"], 0)
    )
    if not found["amount"] and found["volume"] == "m":
        # No blood count is given per millilitre, so the m is a misprinted µ.
        return Concentration("mislabelled", amount)
    volume = _PREFIXES[found["volume"]] + 2 * bool(found["hundred"])
    return Concentration(_AMOUNTS.get(found["amount"], ""), amount - volume)
