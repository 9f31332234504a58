"""Interprets a hospital's words for a route, an action, a disposition or a medication.

A word that is in neither the shipped lists nor the site's mapping is never given a meaning.
"""

import re
from typing import Literal, NamedTuple

from fhir_adapter.datatypes import bare_codes, names
from fhir_adapter.tables import TREATMENTS
from fhir_adapter.values import words
from sepsis_engine.text import mentions

Subject = Literal["route", "action", "disposition", "medication"]

MEANINGS_OF: dict[Subject, tuple[str, ...]] = {
    "route": tuple(TREATMENTS["route"]),
    "action": tuple(TREATMENTS["action"]),
    "disposition": tuple(TREATMENTS["disposition"]),
    "medication": ("antimicrobial", "vasopressor", "ignore"),
}
_BETWEEN = " | "


class Word(NamedTuple):
    """A text that the hospital wrote for a route, action, disposition or medication."""

    subject: Subject
    text: str

    @property
    def system(self) -> str:
        """Returns the `system` under which a site's mapping lists such words, such as `(route)`."""
        return f"({self.subject})"

    @property
    def key(self) -> str:
        return f"{self.system}|{' '.join(words(self.text))}"

    def __str__(self) -> str:
        return f"the {self.subject} {self.text[:60]!r}"


def words_of(*concepts: object) -> str:
    """Returns the names and codes of some concepts as one text, separated by bars."""
    said = [*(name for each in concepts for name in names(each)), *sorted(bare_codes(concepts))]
    return _BETWEEN.join(dict.fromkeys(said))


def usual_meaning(word: Word) -> str | None:
    """Returns a word's meaning by the shipped lists, or None if they do not have it.

    A listed phrase that starts with `=` must match a whole name or code.
    """
    parts = {re.sub(r"^0+|\.0$", "", part.strip().casefold()) for part in word.text.split(_BETWEEN)}
    for meaning, listed in TREATMENTS.get(word.subject, {}).items():
        whole = {each.lstrip("=") for each in listed if each[0] == "=" or each.isdecimal()}
        if parts & whole or mentions(word.text, (p for p in listed if p.lstrip("=") not in whole)):
            return str(meaning)
    return None
