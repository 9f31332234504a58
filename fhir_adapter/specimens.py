"""Checks that a laboratory value was measured in the kind of blood that its variable means."""

import re
from functools import lru_cache

from fhir_adapter.datatypes import child, objects, text
from fhir_adapter.mapping import Match
from fhir_adapter.results import RefusedValueError
from fhir_adapter.tables import WORDING
from fhir_adapter.values import words

_WORDS = {kind: frozenset(listed) for kind, listed in WORDING["specimens"].items()}
NAMES_OF_SPECIMEN = ("specimen type", "specimen source", "sample type", "sample source", "source")
"""A result with one of these names states the specimen type of the results beside it."""
_INFUSION = re.compile(r"fluid (?:bolus|challenge|resuscitation)", re.IGNORECASE)


def names_in(concept: object) -> str:
    """Returns a concept's text, displays and codes, joined into one text."""
    said = [child(concept, "text")]
    for coding in objects(child(concept, "coding")):
        said += (coding.get("display"), coding.get("code"))
    return " ".join(filter(None, map(text, said)))


def specimen_type(specimen: object) -> str:
    return names_in(child(specimen, "type"))


def vessel_in(panel_code: object) -> str:
    """Returns "arterial" or "venous" if a panel's name says which, and otherwise an empty string.

    The name is trusted for nothing else, since a spinal fluid panel may hold a serum glucose.
    """
    said = set(words(names_in(panel_code)))
    arterial, other = (bool(said & _WORDS[kind]) for kind in ("arterial", "not_arterial"))
    return "" if arterial == other else "arterial" if arterial else "venous"


@lru_cache(maxsize=4096)
def check_specimen(match: Match, specimen: str, test_name: str) -> None:
    """Raises `RefusedValueError` if a value comes from the wrong kind of specimen.

    The test's name is checked too, since a serum code on `Glucose, CSF` is a common mapping slip.
    """
    said = set(words(f"{specimen} {_INFUSION.sub('', test_name)}"))
    wrong = said & _WORDS["not_blood"]
    if match.variable in _WORDS["arterial_only"] and not match.any_vessel:
        wrong |= said & _WORDS["not_arterial"]
    if wrong:
        raise RefusedValueError(
            "wrong_specimen", f"the specimen or the test's name says {min(wrong)!r}"
        )
    if match.needs == "if_arterial" and not said & _WORDS["arterial"]:
        raise RefusedValueError("different_test", "nothing says that the blood is arterial")
