"""Whether a laboratory value was measured in the blood that its variable means."""

import re
from functools import lru_cache

from fhir_adapter.datatypes import child, objects, text
from fhir_adapter.mapping import Match
from fhir_adapter.results import RefusedValueError
from fhir_adapter.tables import WORDING
from fhir_adapter.values import words

_WORDS = {kind: frozenset(listed) for kind, listed in WORDING["specimens"].items()}
NAMES_OF_SPECIMEN = ("specimen type", "specimen source", "sample type", "sample source", "source")
"""A result of one of these names says what the sample beside it was."""
_INFUSION = re.compile(r"fluid (?:bolus|challenge|resuscitation)", re.IGNORECASE)


def names_in(concept: object) -> str:
    """A concept's text, displays and codes, as one text."""
    said = [child(concept, "text")]
    for coding in objects(child(concept, "coding")):
        said += (coding.get("display"), coding.get("code"))
    return " ".join(filter(None, map(text, said)))


def specimen_type(specimen: object) -> str:
    return names_in(child(specimen, "type"))


def vessel_in(panel_code: object) -> str:
    """All that a panel's name is trusted for: a spinal fluid panel may hold a serum glucose."""
    said = set(words(names_in(panel_code)))
    arterial, other = (bool(said & _WORDS[kind]) for kind in ("arterial", "not_arterial"))
    return "" if arterial == other else "arterial" if arterial else "venous"


@lru_cache(maxsize=4096)
def check_specimen(match: Match, specimen: str, test_name: str) -> None:
    """The test's name counts too: a serum code on `Glucose, CSF` is a common mapping slip."""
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
