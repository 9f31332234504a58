"""Which of several copies of an Observation counts. The order of arrival never decides."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from fhir_adapter.results import Refusal, Result

STAGES = {
    "registered": 0,
    "preliminary": 1,
    "unknown": 1,
    "final": 2,
    "appended": 3,
    "amended": 3,
    "corrected": 3,
    "cancelled": 4,
    "entered-in-error": 4,
}
"""Each status, by how late it comes in a result's life."""


class ObservationVersion(NamedTuple):
    result: Result
    number: int | None
    """`meta.versionId`, where that is a number."""
    stage: int


def latest(versions: Iterable[ObservationVersion]) -> list[Result]:
    """One Result for each Observation, in order of first appearance.

    An id that two patients share, with no `meta` to say that the result was moved, is two
    Observations: files made one for each patient often number theirs from 1.
    """
    by_id: defaultdict[str, list[ObservationVersion]] = defaultdict(list)
    for version in versions:
        by_id[version.result.id].append(version)
    results = []
    for copies in by_id.values():
        results += [copies[0].result] if len(copies) == 1 else _newest(copies)
    return results


def _newest(copies: list[ObservationVersion]) -> list[Result]:
    copies = _last(_last(copies, lambda v: v.result.updated), lambda v: v.number)
    patients = sorted({v.result.patient_id for v in copies if v.result.patient_id})
    if len(patients) < 2:
        return [_settle(copies)]
    return [_settle([v for v in copies if v.result.patient_id in (p, None)]) for p in patients]


def _settle(copies: list[ObservationVersion]) -> Result:
    copies = _last(_last(copies, lambda v: v.stage), lambda v: v.result.issued)
    result = min((v.result for v in copies), key=lambda r: (r.patient_id is None, repr(r)))
    said = {frozenset((r.variable, r.value, r.time) for r in v.result.readings()) for v in copies}
    if len(said) == 1:
        return result
    detail = "copies of this Observation differ, and nothing says which is the later"
    variables = sorted({value.variable for v in copies for value in v.result.values})
    refusals = tuple(Refusal("conflicting_versions", detail, name) for name in variables)
    return replace(result, values=(), refusals=refusals)


def _last(
    copies: list[ObservationVersion], mark: Callable[[ObservationVersion], Any]
) -> list[ObservationVersion]:
    """Drops those with a lower mark than another's. A copy without the mark may be the latest."""
    highest = max((mark(v) for v in copies if mark(v) is not None), default=None)
    return [v for v in copies if mark(v) in (highest, None)]
