"""Kinds of hospital unit, and what a stay's units tell the model."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Literal

from sepsis_engine.clock import HOUR
from sepsis_engine.stays import NO_ICU, IcuContext, IcuKind, Units

UnitKind = Literal["medical_icu", "surgical_icu", "icu", "ward", "emergency"]

_ICU = r"(icu|intensive care|critical care)"
_NAMES: dict[UnitKind, re.Pattern[str]] = {
    "medical_icu": re.compile(rf"^(?!.*\b(surg|sicu)).*\b(micu|medical {_ICU})\b"),
    "surgical_icu": re.compile(rf"^(?!.*\b(med|micu|cardi|neuro)).*\b(sicu|surgical {_ICU})\b"),
    "icu": re.compile(rf"\b([a-z]{{0,2}}icu|{_ICU})\b"),
}
_ICUS: dict[UnitKind | None, IcuKind | None] = {
    "medical_icu": "medical",
    "surgical_icu": "surgical",
    "icu": None,
}


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A unit's name is the same in any letter case and spacing."""
    return " ".join(name.casefold().split())


def kind_by_name(name: str | None) -> UnitKind | None:
    """Only ICUs are told by name. Other kinds change who is paged, so a site sets them."""
    words = folded(name or "")
    return next((kind for kind, pattern in _NAMES.items() if pattern.search(words)), None)


def icu_contexts(
    arrivals: Sequence[tuple[str, datetime | None]],
    admitted: datetime | None,
    kind_of: Callable[[str], UnitKind | None] = kind_by_name,
) -> Units:
    """From each unit's name and when the patient came to it. `admitted` is to the hospital."""
    contexts = []
    for name, since in arrivals:
        kind = kind_of(name)
        wait = round(max((since - admitted) / HOUR, 0), 2) if since and admitted else None
        contexts.append((since, IcuContext(_ICUS[kind], wait) if kind in _ICUS else NO_ICU))
    return tuple(contexts)
