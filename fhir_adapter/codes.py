"""The built-in code table, and the ways in which an EHR names a code's system."""

import re
from functools import lru_cache
from typing import NamedTuple

from fhir_adapter.datatypes import LOINC
from fhir_adapter.tables import CODES

NO_SYSTEM = "(none)"
"""The system that is used for a coding which names none."""
TEXT = "(text)"
"""The system that is used for a concept which has only text and no code."""

_SNOMED, _IEEE = "http://snomed.info/sct", "urn:iso:std:iso:11073:10101"
_SYSTEMS = {
    "loinc": LOINC,
    "https://loinc.org": LOINC,
    "http://www.loinc.org": LOINC,
    "urn:oid:2.16.840.1.113883.6.1": LOINC,
    "urn:oid:1.2.246.537.6.96": LOINC,  # Epic repeats LOINC codes under this OID.
    # Canada's pCLOCD repeats LOINC's codes, and its own codes cannot be mistaken for them.
    "https://fhir.infoway-inforoute.ca/codesystem/pclocd": LOINC,
    "urn:oid:2.16.840.1.113883.2.20.5.1": LOINC,
    "pclocd": LOINC,
    "sct": _SNOMED,
    "https://snomed.info/sct": _SNOMED,
    "urn:oid:2.16.840.1.113883.6.96": _SNOMED,
    "mdc": _IEEE,
    "urn:oid:2.16.840.1.113883.6.24": _IEEE,
}


class KnownCode(NamedTuple):
    test: str
    use: str
    """How the code may be used, as one of the headings that `codes.toml` explains."""
    name: str


@lru_cache(maxsize=8192)
def code_key(system: str | None, code: str) -> str:
    """Returns `system|code` with the system in one standard spelling.

    The code keeps its letter case.
    """
    system = (system or "").strip().lower().rstrip("/") or NO_SYSTEM
    if re.fullmatch(r"\d+(\.\d+)+", system):
        system = f"urn:oid:{system}"
    return f"{_SYSTEMS.get(system, system)}|{code.strip()}"


def _key(listed: str) -> str:
    system, _, code = listed.rpartition(":")
    return code_key(system or LOINC, code)


ENTRIES = {
    _key(code): KnownCode(test, use, name)
    for test, uses in CODES["tests"].items()
    for use, names in uses.items()
    for code, name in names.items()
}
PANELS = frozenset(map(_key, CODES["panels"]))


def is_loinc_code(code: str) -> bool:
    """Returns whether a code has LOINC's format and a correct check digit."""
    if not re.fullmatch(r"[0-9]{1,7}-[0-9]", code):
        return False
    digits = [int(digit) for digit in reversed(code.replace("-", ""))]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0
