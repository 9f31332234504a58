"""Reads a site's own codes and default units from the CSV that an analyst keeps in Excel."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fhir_adapter.codes import ENTRIES, NO_SYSTEM, PANELS, code_key, is_loinc_code
from fhir_adapter.datatypes import LOINC
from fhir_adapter.results import RefusedValueError
from fhir_adapter.spreadsheet import Layout, is_rounded, read_table, refuse_rows
from fhir_adapter.tables import TREATMENTS
from fhir_adapter.units import CONVERSIONS, recognise
from fhir_adapter.values import parse_number, words
from fhir_adapter.vocabulary import MEANINGS_OF, Word
from sepsis_engine import READABLE, InputError

IGNORE = "ignore"
MEANINGS = tuple(TREATMENTS["codes"])
"""The things other than a variable that a code can be mapped to, such as a blood culture."""
BLOOD_PRESSURE = "blood_pressure"
"""The mapping for a code whose value holds both pressures in one text, such as 120/80."""
ANY_CODE = "*"

_NUMBERED = ("flowsheet", "component", "omop")
_REQUIRED = ("system", "code", "variable")
COLUMNS = (*_REQUIRED, "unit", "factor")
_HEADINGS = {name: name for name in (*COLUMNS, "name", "suggested")} | {
    "code_system": "system",
    "local_code": "code",
    "units": "unit",
    "default_unit": "unit",
    "default_units": "unit",
}
_SUBJECTS = {Word(subject, "").system: subject for subject in MEANINGS_OF}


class SiteCode(NamedTuple):
    test: str
    unit: str = ""
    factor: float | None = None


def _name(text: str) -> str:
    return "_".join(words(text))


_TESTS = {_name(variable.label): name for name, variable in READABLE.items()} | {
    test: test for test in (*CONVERSIONS, *MEANINGS, BLOOD_PRESSURE, IGNORE)
}
_LAYOUT = Layout(
    "site mapping",
    "system, code and variable",
    column=lambda heading: _HEADINGS.get(_name(heading), ""),
    is_header=lambda columns: set(_REQUIRED) <= set(columns),
)


def read_site_csv(path: Path) -> dict[str, SiteCode]:
    """Returns a site mapping's rows by `system|code`.

    If any row is bad, the whole file is refused with an error that names the first few such rows.
    """
    site: dict[str, SiteCode] = {}
    first_row: dict[str, int] = {}
    problems = []
    for number, cells in mapped_rows(path):
        try:
            key, row = read_row(cells)
            if site.setdefault(key, row) != row:
                raise InputError(f"row {first_row[key]} maps this code differently; keep one")
            first_row.setdefault(key, number)
        except InputError as error:
            problems.append(f"row {number}: {error}")
    refuse_rows(path, problems)
    return site


def mapped_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the rows that map something, with the numbers that a spreadsheet gives them.

    A row with only a suggestion that nobody has accepted is skipped, even if it has a unit.
    """
    for number, row in read_table(path, _LAYOUT):
        has_unit = any(map(row.get, ("unit", "factor"))) and not row.get("suggested")
        if row["variable"] or has_unit:
            yield number, dict.fromkeys(COLUMNS, "") | row


def read_row(cells: dict[str, str]) -> tuple[str, SiteCode]:
    if not cells["variable"]:
        raise InputError("it has a unit but no variable; name the variable")
    if subject := _SUBJECTS.get(cells["system"].casefold()):
        if (meant := _name(cells["variable"])) not in MEANINGS_OF[subject]:
            raise InputError(f"a {subject} can be mapped to {', '.join(MEANINGS_OF[subject])}")
        return Word(subject, cells["code"]).key, SiteCode(meant)
    test = _TESTS.get(_name(cells["variable"]))
    if test is None:
        close = difflib.get_close_matches(_name(cells["variable"]), _TESTS, n=1)
        remedy = f"did you mean {_TESTS[close[0]]}?" if close else f"use {', '.join(CONVERSIONS)}"
        raise InputError(f"{cells['variable']!r} is not a variable; {remedy}")
    key = _key(cells["system"], cells["code"])
    if cells["code"] == ANY_CODE and test not in MEANINGS:
        raise InputError(f"{ANY_CODE} cannot stand for {test}; give the code")
    if test in (IGNORE, *MEANINGS) or (test == BLOOD_PRESSURE and key not in ENTRIES):
        return key, SiteCode(test)
    if key in PANELS:
        raise InputError(f"{cells['code']} is on many different results; map a code of just one")
    if (entry := ENTRIES.get(key)) and (entry.use == "never" or entry.test != test):
        raise InputError(f"{cells['code']} is {entry.name}, which cannot be read as {test}")
    return key, _with_unit(test, cells["unit"], cells["factor"])


def _key(system: str, code: str) -> str:
    if not code:
        raise InputError("the code is empty")
    if not system:
        raise InputError(
            f"the system is empty; copy it from the EHR's coding, or write {NO_SYSTEM}"
        )
    # pandas writes a column of whole numbers as 8.0 if one of its cells is empty.
    key = code_key(system, re.sub(r"^(\d+)\.0$", r"\1", code) if system in _NUMBERED else code)
    retype = "format the column as Text and type the code again"
    if key.startswith(f"{LOINC}|") and not is_loinc_code(code):
        raise InputError(f"{code!r} is not a LOINC code; if Excel made a date of it, {retype}")
    if is_rounded(code):
        raise InputError(f"Excel has rounded the code to {code}; {retype}")
    return key


def _with_unit(test: str, unit: str, written_factor: str) -> SiteCode:
    accepted = CONVERSIONS[test]
    known = recognise(test, unit) if unit else None
    if not written_factor:
        if unit and known not in accepted:
            raise InputError(
                f"{test} is not read in {unit!r}; use {', '.join(accepted)} or a factor"
            )
        return SiteCode(test, known or "")
    if not unit:
        raise InputError("a factor needs the unit that it converts from")
    if known in accepted:
        raise InputError(f"{unit} is already converted; leave the factor empty")
    if test == "temperature":
        raise InputError("a factor cannot convert a temperature; use Cel, [degF] or K")
    try:
        factor = parse_number(written_factor)
    except RefusedValueError as refused:
        raise InputError(f"{refused.detail}; write the factor like 0.105") from None
    if factor <= 0:
        raise InputError("the factor must be above zero")
    return SiteCode(test, unit, factor)
