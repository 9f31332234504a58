"""Which result a later message revises, and whether it is the newer version."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fhir_adapter.datatypes import LONG_AGO
from fhir_adapter.results import ObservationVersion, Result, Stage

WHOLE_ORDER = "(every result)"
"""This stands in an id for the test, when an order is cancelled without naming its results."""


def names_of(result: Result) -> tuple[str, str]:
    """Its id, and the one it takes if that belongs to another sample of a standing order."""
    return result.id, f"{result.id}@{result.time:%Y%m%d%H%M%S}" if result.time else result.id


def revise(held: dict[str, Result], result: Result) -> list[Result]:
    """Puts a result among those held, and returns what changed, under the names it has there."""
    order, is_whole_order, whose = result.id.partition(WHOLE_ORDER)
    if not is_whole_order:
        return list(filter(None, [_revise_one(held, result)]))
    of_order = [
        old
        for name, old in held.items()
        if name.startswith(order) and name.partition("@")[0].endswith(whose)
    ]
    # A standing order has several samples, and the time says which of them is cancelled.
    of_sample = [old for old in of_order if old.time == result.time]
    is_one_sample = len({old.time for old in of_order}) == 1
    cancelled = (
        replace(result, id=old.id, time=old.time)
        for old in (of_order if is_one_sample else of_sample)
    )
    return list(filter(None, (_revise_one(held, each) for each in cancelled)))


def _revise_one(held: dict[str, Result], result: Result) -> Result | None:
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
            continue
        for new in revise(held, result):
            first_reported.setdefault((new.id, new.time, _numbers(new)), new.issued)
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
