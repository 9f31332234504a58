"""Works out which earlier result a message revises, and whether it is the newer version."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fhir_adapter.datatypes import LONG_AGO
from fhir_adapter.results import ObservationVersion, Result, Stage

WHOLE_ORDER = "(every result)"
"""This text takes the test's place in an id when an order is cancelled as a whole."""


def names_of(result: Result) -> tuple[str, str]:
    """Returns the two ids that a result may be stored under.

    The second includes the result's time, and is used if another sample of a standing order has the
    first.
    """
    return result.id, f"{result.id}@{result.time:%Y%m%d%H%M%S}" if result.time else result.id


def revise(held: dict[str, Result], result: Result) -> list[Result]:
    """Applies a result to the results in `held`, and returns those that changed."""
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
    """Applies all versions in order, and returns the final state of each result.

    A value that a later message merely repeats keeps the time at which it was first reported.
    """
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
    """Returns whether a result with the same id but another time is a new sample, not a revision.

    It is a revision if it is a correction, finalises a preliminary result, or repeats the same
    values, as when a corrected panel is sent again.
    """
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
