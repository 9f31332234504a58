"""Which result a later message revises, and whether it is the newer version."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fhir_adapter.datatypes import LONG_AGO
from fhir_adapter.results import ObservationVersion, Result, Stage


def names_of(result: Result) -> tuple[str, str]:
    """Its id, and the one it takes if that belongs to another sample of a standing order."""
    return result.id, f"{result.id}@{result.time:%Y%m%d%H%M%S}" if result.time else result.id


def revise(held: dict[str, Result], result: Result) -> Result | None:
    """Puts it among those held, and returns it under its name there. None if it is no news."""
    first, own = names_of(result)
    name = own if own in held or _is_another_sample(result, held.get(first)) else first
    if any(refusal.reason == "pending" for refusal in result.refusals):
        return None
    if (old := held.get(name)) and not _supersedes(result, old):
        return None
    held[name] = replace(result, id=name)
    return held[name]


def settled(versions: Iterable[ObservationVersion]) -> list[Result]:
    """What is left of them all. A value that is only repeated stays known from its first report."""
    held: dict[str, Result] = {}
    first_reported: dict[object, datetime | None] = {}
    unverified = []
    for result, _ in sorted(versions, key=_order):
        if result.stage is Stage.PENDING:
            unverified.append(result)
        elif new := revise(held, result):
            said = (new.id, new.time, _numbers(new))
            first_reported.setdefault(said, new.issued)
    kept = (replace(r, issued=first_reported[r.id, r.time, _numbers(r)]) for r in held.values())
    return [*kept, *unverified]


def _order(version: ObservationVersion) -> tuple[datetime, bool, int]:
    result, place = version
    return result.updated or LONG_AGO, result.stage is Stage.CORRECTED, place or 0


def _is_another_sample(new: Result, old: Result | None) -> bool:
    """Only a correction changes a final result's time, though its panel is then sent again."""
    if not (old and old.time and new.time) or old.time == new.time:
        return False
    follows = old.stage is Stage.PRELIMINARY and new.stage is Stage.FINAL
    return not (new.stage > Stage.FINAL or follows or _numbers(new) == _numbers(old))


def _supersedes(new: Result, old: Result) -> bool:
    says_nothing = not new.values and {r.reason for r in new.refusals} == {"no_value"}
    if old.values and (says_nothing or new.stage < Stage.FINAL <= old.stage):
        return False
    if not (new.updated and old.updated):
        return True
    # `issued` is OBR-22 where that was sent, and `updated` is MSH-7.
    if new.issued and old.issued and new.issued != new.updated and old.issued != old.updated:
        return (new.issued, new.updated) >= (old.issued, old.updated)
    return new.updated >= old.updated


def _numbers(result: Result) -> frozenset[tuple[str, float]]:
    return frozenset((value.variable, value.value) for value in result.values)
