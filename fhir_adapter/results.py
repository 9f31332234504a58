"""Defines the result of reading an Observation, and chooses among several copies of one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal, NamedTuple, get_args

from sepsis_engine import Reading

Reason = Literal[
    "malformed",
    "retracted",
    "pending",
    "unknown_status",
    "unknown_modifier",
    "not_the_patient",
    "unmapped_code",
    "different_test",
    "ignored_by_site",
    "conflicting_codes",
    "wrong_specimen",
    "doubted_by_device",
    "no_value",
    "not_a_number",
    "ambiguous_number",
    "no_unit",
    "unknown_unit",
    "conflicting_units",
    "implausible",
    "conflicting_values",
    "no_time",
    "no_zone",
    "ambiguous_time",
    "long_period",
    "conflicting_versions",
]

REASONS: tuple[Reason, ...] = get_args(Reason)
UNREADABLE = frozenset(REASONS) - {
    *("retracted", "pending", "not_the_patient", "unmapped_code", "different_test"),
    *("ignored_by_site", "wrong_specimen", "long_period", "doubted_by_device"),
}
"""The reasons for refusal that leave a real result unknown, so that a clinician must be told."""


class RefusedValueError(Exception):
    """Stops the reading of one value. The reader catches this error and returns a `Refusal`."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


class Value(NamedTuple):
    """An accepted value, beside what the EHR sent for it."""

    variable: str
    value: float
    code: str
    """The code that the value was recognised by, as `system|code`."""
    sent_value: str
    sent_unit: str


class Refusal(NamedTuple):
    reason: str
    """One of a fixed set of words, which is safe to count in logs and metrics."""
    detail: str
    """An explanation for the analyst. It may quote the value, so it is never logged."""
    variable: str | None = None
    code: str = ""
    display: str = ""
    unit: str = ""
    sent: str = ""
    specimen: str = ""
    """`sent` and `specimen` are set only if a mapping could mend the refusal, to suggest one."""


MENDABLE = ("unmapped_code", "no_unit", "unknown_unit")
RETRACTED = ("cancelled", "entered-in-error")


class Stage(IntEnum):
    """The statuses of a result, ordered by how late in its life each one comes."""

    PENDING = 0
    PRELIMINARY = 1
    FINAL = 2
    CORRECTED = 3
    CANCELLED = 4
    IN_ERROR = 5


STAGES = {
    "registered": Stage.PENDING,
    **dict.fromkeys(("preliminary", "unknown"), Stage.PRELIMINARY),
    "final": Stage.FINAL,
    **dict.fromkeys(("appended", "amended", "corrected"), Stage.CORRECTED),
    "cancelled": Stage.CANCELLED,
    "entered-in-error": Stage.IN_ERROR,
}
FEED_PREFIX = "hl7:"
"""The prefix of every id that is made from an HL7 v2 message. No FHIR id can hold a colon."""


def is_from_feed(resource_id: str) -> bool:
    return resource_id.startswith(FEED_PREFIX)


@dataclass(frozen=True, slots=True)
class Result:
    """The values and refusals read from one Observation.

    A retracted or unreadable Observation has no values.
    """

    id: str
    patient_id: str | None
    encounter_id: str | None
    time: datetime | None
    issued: datetime | None
    values: tuple[Value, ...]
    """The accepted values, of which there is at most one for each variable."""
    refusals: tuple[Refusal, ...]
    updated: datetime | None = None
    """The Observation's `meta.lastUpdated`, if the EHR sends it."""
    day: datetime | None = None
    """The end of the Observation's day, set if it has a date but no readable time."""
    stage: Stage = Stage.FINAL
    withdrawn: tuple[Value, ...] = ()
    """The values that a retracted Observation still shows."""

    def readings(self) -> list[Reading]:
        if self.time is None:
            return []
        known = max(self.time, self.issued or self.time)
        return [Reading(v.variable, v.value, self.time, known, self.id) for v in self.values]


class ObservationVersion(NamedTuple):
    result: Result
    number: int | None
    """The Observation's `meta.versionId`, if that is a number."""


def latest(versions: Iterable[ObservationVersion]) -> list[Result]:
    """Returns the latest version of each Observation, in order of first appearance.

    If two patients have the same id and no `meta` shows that the result was moved, both are kept.
    Files that are made one for each patient often number their Observations from 1.
    """
    by_id: defaultdict[str, list[ObservationVersion]] = defaultdict(list)
    for version in versions:
        by_id[version.result.id].append(version)
    results = []
    for copies in by_id.values():
        results += [copies[0].result] if len(copies) == 1 else _newest(copies)
    return results


def _newest(copies: list[ObservationVersion]) -> list[Result]:
    copies = _with_highest(_with_highest(copies, lambda v: v.result.updated), lambda v: v.number)
    patients = sorted({v.result.patient_id for v in copies if v.result.patient_id})
    if len(patients) < 2:
        return [_settle(copies)]
    return [_settle([v for v in copies if v.result.patient_id in (p, None)]) for p in patients]


def _settle(copies: list[ObservationVersion]) -> Result:
    copies = _with_highest(
        _with_highest(copies, lambda v: v.result.stage), lambda v: v.result.issued
    )
    result = min((v.result for v in copies), key=lambda r: (r.patient_id is None, repr(r)))
    said = {frozenset((r.variable, r.value, r.time) for r in v.result.readings()) for v in copies}
    if len(said) == 1:
        return result
    detail = "copies of this Observation differ, and nothing says which is the later"
    variables = sorted({value.variable for v in copies for value in v.result.values})
    refusals = tuple(Refusal("conflicting_versions", detail, name) for name in variables)
    return replace(result, values=(), refusals=refusals)


def _with_highest(
    copies: list[ObservationVersion], mark: Callable[[ObservationVersion], Any]
) -> list[ObservationVersion]:
    """Returns the copies with the highest `mark`, and any without one, as they may be later."""
    highest = max((mark(v) for v in copies if mark(v) is not None), default=None)
    return [v for v in copies if mark(v) in (highest, None)]
