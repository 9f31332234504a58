"""Kinds of hospital unit, and what a stay's units and class tell the engine."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import Literal

from sepsis_engine.clock import HOUR
from sepsis_engine.stays import (
    IN_EMERGENCY,
    ON_A_WARD,
    Area,
    Changes,
    IcuKind,
    UnitContext,
    value_at,
)

UnitKind = Literal["medical_icu", "surgical_icu", "icu", "ward", "emergency"]
KindOf = Callable[[str], UnitKind | None]
"""Gives the kind of the unit with that name, if it is known."""

_ICU = r"(icu|intensive care|critical care)"
_NAMES: dict[UnitKind, re.Pattern[str]] = {
    "medical_icu": re.compile(rf"^(?!.*\b(surg|sicu)).*\b(micu|medical {_ICU})\b"),
    "surgical_icu": re.compile(rf"^(?!.*\b(med|micu|cardi|neuro)).*\b(sicu|surgical {_ICU})\b"),
    "icu": re.compile(rf"\b([a-z]{{0,2}}icu|{_ICU})\b"),
    "emergency": re.compile(r"(^| )(emergency( department| dept| room| medicine)?|ed|er|a&e)$"),
}
_ICUS: dict[UnitKind | None, IcuKind | None] = {
    "medical_icu": "medical",
    "surgical_icu": "surgical",
    "icu": None,
}
_FIRST_DAY = 24 * HOUR


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """Returns a unit's name in lower case with single spaces, so that names can be compared."""
    return " ".join(name.casefold().split())


def kind_by_name(name: str | None) -> UnitKind | None:
    """Returns the kind of unit that a name suggests: an ICU, an emergency department, or None.

    Wards are not told by their names. A site says which of its units are wards.
    """
    words = folded((name or "").replace("_", " "))
    return next((kind for kind, pattern in _NAMES.items() if pattern.search(words)), None)


def unit_contexts(
    arrivals: Sequence[tuple[str, datetime | None]],
    admitted: datetime | None,
    emergency_until: datetime | None = None,
    kind_of: KindOf = kind_by_name,
) -> Changes[UnitContext]:
    """Returns the kind of unit that the engine is told of at each time of a stay.

    The stay began in hospital at `admitted`. `arrivals` has each unit's name and when the patient
    came to it. `emergency_until` is when the Encounter's class stopped being emergency, which
    decides on units of no known kind.
    """
    arrivals = [next(own) for _, own in groupby(arrivals, lambda each: folded(each[0]))]
    kinds = [(since, kind_of(name)) for name, since in arrivals]
    by_unit = [(since, _context(kind, since, admitted)) for since, kind in kinds]
    elsewhere = [since for since, kind in kinds if kind not in (None, "emergency")]
    if emergency_until is None or None in elsewhere:
        return tuple(by_unit)
    ends = [emergency_until, *filter(None, elsewhere)]
    # Some EHRs keep the class for a whole admission that began as an emergency.
    if admitted and arrivals[1:]:
        ends.append(max(arrivals[1][1] or admitted, admitted + _FIRST_DAY))
    end = min(ends)
    later = ((since, context) for since, context in by_unit if since and since > end)
    return ((None, IN_EMERGENCY), (end, value_at(by_unit, end, ON_A_WARD)), *later)


def _context(
    kind: UnitKind | None, since: datetime | None, admitted: datetime | None
) -> UnitContext:
    if kind not in _ICUS:
        return IN_EMERGENCY if kind == "emergency" else ON_A_WARD
    wait = round(max((since - admitted) / HOUR, 0), 2) if since and admitted else None
    return UnitContext(_ICUS[kind], wait, Area.ICU)
