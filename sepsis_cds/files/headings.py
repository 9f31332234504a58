"""Finds what each heading of a warehouse extract stands for, by the lists in headings.toml."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pydantic import Field

from fhir_adapter.codes import is_loinc_code
from fhir_adapter.values import words
from sepsis_engine import READABLE
from sepsis_engine.tables import Section, shipped

OWN, LINKED, LAST_RESORT = 0, 10, 20
"""These are ranks. If several columns give one fact, the one with the lowest rank counts."""
WHOSE = ("encounter", "csn", "patient", "mrn")

_TABLE = shipped(__package__, "headings.toml")
_WIDE_BRACKETS = {0xFF08: "(", 0xFF09: ")"}
_WITH_UNIT = re.compile(r"(.*?)\s*(?:[(\[](.*)[)\]])?\s*", re.DOTALL)


class Link(Section, frozen=True):
    """A link is an id in one table whose facts another holds. headings.toml explains its fields."""

    headings: str
    gives: dict[str, str] = Field(default_factory=dict)
    listed_in: str | None = None
    known: dict[str, str] = Field(default_factory=dict)
    system: str | None = None
    stands_in: str | None = None


class Column(NamedTuple):
    fact: str
    """This is the fact that the column holds, or a variable and its unit: `temperature|F`."""
    rank: int = OWN
    in_utc: bool = False


LINKS = {name: Link(**table) for name, table in _TABLE["links"].items()}


def _plain(heading: str) -> str:
    return "".join(words(heading))


def _ranked(groups: Iterable[str], first: int) -> Iterable[tuple[str, int]]:
    return ((h, rank) for rank, group in enumerate(groups, first) for h in group.split(", "))


HEADINGS = {
    heading: Column(fact, rank)
    for listed, first in (
        (_TABLE["columns"], OWN),
        (_TABLE["last_resort"], LAST_RESORT),
        ({name: link.headings.split(", ") for name, link in LINKS.items()}, OWN),
    )
    for fact, groups in listed.items()
    for heading, rank in _ranked(groups, first)
}
_COLUMN_OF = {_plain(heading): column for heading, column in HEADINGS.items()}
_VARIABLE_OF = {
    **{_plain(h): name for name, listed in _TABLE["variables"].items() for h in listed.split(", ")},
    **{_plain(h): name for name, variable in READABLE.items() for h in (name, variable.label)},
}


def variable_named(name: str) -> str | None:
    """Returns the variable with that name, or `blood_pressure` for values such as 120/80."""
    return _VARIABLE_OF.get(_plain(name))


def column_of(heading: str) -> Column:
    found = _WITH_UNIT.fullmatch(heading.strip().translate(_WIDE_BRACKETS))
    assert found
    name, unit = found[1], found[2] or ""
    if _plain(name).endswith("utc"):
        name, unit = re.sub(r"(?i)(\W+in)?[\W_]*utc\W*$", "", name), "utc"
    if column := _COLUMN_OF.get(_plain(name)):
        return column._replace(in_utc=_plain(unit) == "utc")
    return Column(name and f"{variable_named(name) or name}|{unit}")


def is_known(fact: str) -> bool:
    """Says whether a column is recognised, as a fact or a variable, without a site's mapping."""
    name, is_value, _ = fact.rpartition("|")
    return bool(variable_named(name) or is_loinc_code(name)) if is_value else bool(fact)


def is_long(facts: Collection[str]) -> bool:
    return "value" in facts and not {"loinc", "code", "test"}.isdisjoint(facts)


def is_wide(facts: Collection[str]) -> bool:
    return not is_long(facts) and any("|" in fact and is_known(fact) for fact in facts)


def is_list_of_diagnoses(facts: Collection[str]) -> bool:
    has_more = is_long(facts) or is_wide(facts) or {"medication", "procedure"} & {*facts}
    return "diagnosis" in facts and not has_more
