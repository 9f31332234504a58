"""The built-in code table, and the ways in which an EHR names a code's system."""

import re
from functools import lru_cache
from typing import NamedTuple

from fhir_adapter.datatypes import LOINC
from fhir_adapter.tables import CODES

NO_SYSTEM = "(none)"
"""Stands for the system of a coding that has none."""
TEXT = "(text)"
"""Stands for the system of a code that is only text."""

_LOINC_NAMES = {
    "loinc",
    "http://loinc.org",
    "https://loinc.org",
    "http://www.loinc.org",
    "urn:oid:2.16.840.1.113883.6.1",
    "urn:oid:1.2.246.537.6.96",  # Epic repeats LOINC numbers under this one.
}


class LoincCode(NamedTuple):
    test: str
    use: str
    """One of the headings that `codes.toml` explains."""
    name: str


ENTRIES = {
    f"{LOINC}|{code}": LoincCode(test, use, name)
    for test, uses in CODES["tests"].items()
    for use, names in uses.items()
    for code, name in names.items()
}
PANELS = frozenset(f"{LOINC}|{code}" for code in CODES["panels"])


@lru_cache(maxsize=8192)
def code_key(system: str | None, code: str) -> str:
    """`system|code`, with one spelling for each system. Codes keep their letter case."""
    system = (system or "").strip().lower().rstrip("/") or NO_SYSTEM
    if re.fullmatch(r"\d+(\.\d+)+", system):
        system = f"urn:oid:{system}"
    return f"{LOINC if system in _LOINC_NAMES else system}|{code.strip()}"


def is_loinc_code(code: str) -> bool:
    """Whether it has LOINC's shape and the right check digit."""
    if not re.fullmatch(r"[0-9]{1,7}-[0-9]", code):
        return False
    digits = [int(digit) for digit in reversed(code.replace("-", ""))]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0
