"""Whether a laboratory value was measured in the blood that its variable means."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from fhir_adapter.datatypes import child, objects, reference_id, text
from fhir_adapter.mapping import Match
from fhir_adapter.results import RefusedValueError
from fhir_adapter.tables import WORDING
from fhir_adapter.values import words

_WORDS = {kind: frozenset(listed) for kind, listed in WORDING["specimens"].items()}
_INFUSION = re.compile(r"fluid (?:bolus|challenge|resuscitation)", re.IGNORECASE)


def specimen_type(specimen: object) -> str:
    """All that a Specimen resource says of its type, as one text."""
    said = [child(specimen, "type", "text")]
    for coding in objects(child(specimen, "type", "coding")):
        said += (coding.get("display"), coding.get("code"))
    return " ".join(filter(None, map(text, said)))


def specimen_of(observation: dict[str, Any], types: Mapping[str, str]) -> str:
    """The reference's display, and the type of the Specimen if it is contained or in `types`."""
    reference = observation.get("specimen")
    if reference is None:
        return ""
    said = [child(reference, "display"), types.get(reference_id(reference, "Specimen") or "")]
    said += (
        specimen_type(resource)
        for resource in objects(observation.get("contained"))
        if f"#{resource.get('id')}" == child(reference, "reference")
    )
    return " ".join(filter(None, map(text, said)))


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
