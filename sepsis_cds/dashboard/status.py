"""The one word that a patient is shown under. Unknown is never low."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from cds_hooks.config import Mode
from sepsis_cds.dashboard.access import Viewer
from sepsis_cds.scoring.findings import gap_at
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.store.overview import LatestAssessment
from sepsis_engine.assessment import Tier
from sepsis_engine.finding import WHY_UNKNOWN
from sepsis_engine.status import Status, status_of, tier_despite_gap

_UNSHOWN = {
    Mode.OFF: "this unit is excluded from monitoring",
    Mode.SILENT: "scores are not shown on this unit while the model is being validated",
}


class Level(StrEnum):
    """In the order of the ward list."""

    FLAG = "flag"
    HIGH = "high"
    SCREEN = "screen"
    MEDIUM = "medium"
    UNMONITORED = "unmonitored"
    LOW = "low"
    UNSHOWN = "unshown"

    @property
    def label(self) -> str:
        special = {"flag": "Red flag", "unmonitored": "Not monitored", "unshown": "Not shown"}
        return (special | {"screen": "Screen positive"}).get(self, self.capitalize())


_LEVELS = {
    Status.RED_FLAG: Level.FLAG,
    Status.HIGH: Level.HIGH,
    Status.SCREEN_POSITIVE: Level.SCREEN,
    Status.MEDIUM: Level.MEDIUM,
    Status.LOW: Level.LOW,
    Status.UNKNOWN: Level.UNMONITORED,
}


@dataclass(frozen=True)
class Shown:
    level: Level
    score: LatestAssessment | None = None
    """Only if its risk may be shown as the present one."""
    why: str | None = None
    """Why there is no risk, or why it may be out of date."""
    reasons: Sequence[str] = ()
    """Why they need attention."""
    last_warning: tuple[Level, datetime] | None = None
    """The warning when assessments or results stopped, if it was graver than the present one."""


def shown_as(
    viewer: Viewer, patient: PatientState, latest: LatestAssessment | None, now: datetime
) -> Shown:
    settings = viewer.pages.settings
    mode = viewer.pages.mode_of(patient.unit)
    if not viewer.sees_scores(mode):
        return Shown(Level.UNSHOWN, why=_UNSHOWN[mode])
    gap = gap_at(patient, now, settings.polling)
    if patient.encounter is None:
        why = gap.explanation if gap and patient.poll_due else "no current admission is known"
        return Shown(Level.UNMONITORED, why=why)
    if latest is None or latest.encounter_id != patient.encounter_id:
        return Shown(Level.UNMONITORED, why="no assessment has been made yet")

    status = status_of(latest.tier, latest.flags, latest.screen)
    last = patient.last_warning if latest.gap else None
    before = (_LEVELS[last.status], last.at) if last else None
    if now - latest.at > OVERDUE:
        then = (_LEVELS[status], latest.at) if status.needs_attention else before
        return Shown(Level.UNMONITORED, why="the hourly assessment is overdue", last_warning=then)

    lapse = gap or latest.gap
    tier = tier_despite_gap(latest.tier) if lapse else latest.tier
    reason = latest.why_unknown if latest.tier == Tier.UNKNOWN else lapse
    level = _LEVELS[status_of(tier, latest.flags, latest.screen)]
    return Shown(
        level,
        None if tier == Tier.UNKNOWN else latest,
        WHY_UNKNOWN[reason] if reason else None,
        patient.reasons,
        before if before and level not in (before[0], Level.FLAG) else None,
    )
