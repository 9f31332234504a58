"""Refuses a bedside value whose names show that it is not what its code says."""

import re
from functools import lru_cache

from fhir_adapter.results import RefusedValueError
from fhir_adapter.tables import WORDING
from fhir_adapter.values import words

_WORDS = {kind: frozenset(listed) for kind, listed in WORDING["look_alikes"].items()}
_HARMLESS_BESIDE = WORDING["harmless_beside"]
_STATED_AIM = re.compile(r"\((?:target|goal)\b[^()]*\d[^()]*\)", re.IGNORECASE)
"""Matches a target in a name such as "SpO2 (target 88-92%)", whose value is still a measurement."""
_PHASES = {
    "sys_bp": {"systolic", "sbp"},
    "dias_bp": {"diastolic", "dbp"},
    "mean_bp": {"mean", "map"},
}


@lru_cache(maxsize=4096)
def check_names(variable: str, names: tuple[str, ...], setting: str) -> None:
    """Raises `RefusedValueError` if a value's names show that it is not this variable.

    `setting` holds the name of the value's panel and its body site.
    """
    barred = _WORDS["any"].union(_WORDS.get("pressure" if variable in _PHASES else variable, ()))
    said = set(words(_STATED_AIM.sub("", " ".join((*names, setting)))))
    if wrong := [word for word in barred & said if said.isdisjoint(_HARMLESS_BESIDE.get(word, ()))]:
        raise RefusedValueError("different_test", f"its name, panel or site says {min(wrong)!r}")
    for name in names if variable in _PHASES else ():
        phases = [phase for phase, own in _PHASES.items() if own.intersection(words(name))]
        if phases and variable not in phases:
            raise RefusedValueError(
                "conflicting_codes", f"its code is {variable}, but its name is {name!r}"
            )
