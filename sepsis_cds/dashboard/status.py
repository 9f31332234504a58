"""The one word that a patient is shown under. Unknown is never low."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple, Self

from cds_hooks.config import Mode
from cds_hooks.finding import WHY_UNKNOWN
from engine.assessment import Tier
from sepsis_cds.dashboard.access import Visit
from sepsis_cds.monitor.findings import gap_at
from sepsis_cds.store.assessments import OVERDUE, Stored
from sepsis_cds.store.patients import PatientState

_UNSHOWN = {
    Mode.OFF: "this unit is excluded from monitoring",
    Mode.SILENT: "scores are not shown on this unit while the model is being validated",
}


class Level(StrEnum):
    """In the order of the ward list."""

    FLAG = "flag"
    HIGH = "high"
    MEDIUM = "medium"
    UNMONITORED = "unmonitored"
    LOW = "low"
    UNSHOWN = "unshown"

    @property
    def label(self) -> str:
        special = {"flag": "Red flag", "unmonitored": "Not monitored", "unshown": "Not shown"}
        return special.get(self, self.capitalize())


class Latest(NamedTuple):
    """As much of a stored assessment as a status needs. A ward list reads thousands."""

    patient: int
    at: datetime
    model: int
    encounter_id: str | None
    gap: str | None
    tier: str
    why_unknown: str | None
    risk: float | None
    low: float | None
    high: float | None
    flags: Sequence[str]
    measure_more: bool

    @classmethod
    def of(cls, stored: Stored) -> Self:
        values = vars(stored.inputs) | vars(stored.verdict)
        return cls._make(values[name] for name in cls._fields)


@dataclass(frozen=True)
class Status:
    level: Level
    score: Latest | None = None
    """Only if its risk may be shown as the present one."""
    why: str | None = None
    """Why there is no risk, or why it may be out of date."""
    flags: tuple[str, ...] = ()
    last_warning: tuple[Level, datetime] | None = None
    """What stood when assessments or results stopped, if that was a graver warning than now."""

    @property
    def measure_more(self) -> bool:
        """A red flag already asks for more than that."""
        return bool(self.score and self.score.measure_more and not self.flags)


def status_of(visit: Visit, patient: PatientState, latest: Latest | None, now: datetime) -> Status:
    settings = visit.service.settings
    mode = visit.pages.mode_of(patient.unit)
    if not visit.sees_scores(mode):
        return Status(Level.UNSHOWN, why=_UNSHOWN[mode])
    gap = gap_at(patient, now, settings.polling)
    if patient.encounter is None:
        why = gap.explanation if gap and patient.poll_due else "no current admission is known"
        return Status(Level.UNMONITORED, why=why)
    if latest is None or latest.encounter_id != patient.encounter_id:
        return Status(Level.UNMONITORED, why="no assessment has been made yet")

    warning = Level.FLAG if latest.flags else Level.HIGH if latest.tier == Tier.HIGH else None
    last = patient.last_warning if latest.gap else None
    before = (Level.FLAG if last.flagged else Level.HIGH, last.at) if last else None
    if now - latest.at > OVERDUE:
        stood = (warning, latest.at) if warning else before
        return Status(Level.UNMONITORED, why="the hourly assessment is overdue", last_warning=stood)
    if latest.tier == Tier.UNKNOWN:
        level, shown, reason = Level.UNMONITORED, None, WHY_UNKNOWN[latest.why_unknown]
    elif lapse := gap or latest.gap:
        # As on cards, partial data may warn but may not reassure.
        shown = latest if latest.tier == Tier.HIGH else None
        level, reason = Level.UNMONITORED, WHY_UNKNOWN[lapse]
    else:
        level, shown, reason = Level(latest.tier), latest, None
    rules = visit.service.red_flags.root
    flags = tuple(rules[key].label if key in rules else key for key in latest.flags)
    faded = before if before and warning not in (before[0], Level.FLAG) else None
    return Status(warning or level, shown, reason, flags, faded)
