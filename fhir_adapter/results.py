"""What one Observation says, once it has been read."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sepsis_engine.readings import Reading


class Value(NamedTuple):
    """An accepted value, beside what the EHR sent for it."""

    variable: str
    value: float
    code: str
    """`system|code`."""
    sent_value: str
    sent_unit: str


class Refusal(NamedTuple):
    reason: str
    """One of a fixed set of words, safe to count in logs and metrics."""
    detail: str
    """For the analyst. It may quote the value, so it is never logged."""
    variable: str | None = None
    code: str = ""
    display: str = ""
    unit: str = ""


@dataclass(frozen=True, slots=True)
class Result:
    """A retracted or unreadable Observation is a Result without values."""

    id: str
    patient_id: str | None
    encounter_id: str | None
    time: datetime | None
    issued: datetime | None
    values: tuple[Value, ...]
    """At most one for each variable."""
    refusals: tuple[Refusal, ...]
    updated: datetime | None = None
    """`meta.lastUpdated`, where the EHR sends it."""

    def readings(self) -> list[Reading]:
        if self.time is None:
            return []
        known = max(self.time, self.issued or self.time)
        return [Reading(v.variable, v.value, self.time, known, self.id) for v in self.values]
