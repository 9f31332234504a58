"""The one word that a patient is shown under. Unknown is never low."""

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
from sepsis_engine.finding import WHY_UNKNOWN, RaisedWarning, tier_despite_gap, warning_of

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


@dataclass(frozen=True)
class Status:
    level: Level
    score: LatestAssessment | None = None
    """Only if its risk may be shown as the present one."""
    why: str | None = None
    """Why there is no risk, or why it may be out of date."""
    flags: tuple[str, ...] = ()
    last_warning: tuple[Level, datetime] | None = None
    """The warning when assessments or results stopped, if it was graver than the present one."""

    @property
    def measure_more(self) -> bool:
        """A red flag already asks for more than that."""
        return bool(self.score and self.score.measure_more and not self.flags)


def status_of(
    viewer: Viewer, patient: PatientState, latest: LatestAssessment | None, now: datetime
) -> Status:
    settings = viewer.pages.settings
    mode = viewer.pages.mode_of(patient.unit)
    if not viewer.sees_scores(mode):
        return Status(Level.UNSHOWN, why=_UNSHOWN[mode])
    gap = gap_at(patient, now, settings.polling)
    if patient.encounter is None:
        why = gap.explanation if gap and patient.poll_due else "no current admission is known"
        return Status(Level.UNMONITORED, why=why)
    if latest is None or latest.encounter_id != patient.encounter_id:
        return Status(Level.UNMONITORED, why="no assessment has been made yet")

    current = _level_of(warning_of(latest.tier, latest.flags, latest.at))
    warning = current[0] if current else None
    before = _level_of(patient.last_warning) if latest.gap else None
    if now - latest.at > OVERDUE:
        return Status(
            Level.UNMONITORED,
            why="the hourly assessment is overdue",
            last_warning=current or before,
        )
    if latest.tier == Tier.UNKNOWN:
        level, shown, reason = Level.UNMONITORED, None, WHY_UNKNOWN[latest.why_unknown]
    elif lapse := gap or latest.gap:
        shown = None if tier_despite_gap(latest.tier) is Tier.UNKNOWN else latest
        level, reason = Level.UNMONITORED, WHY_UNKNOWN[lapse]
    else:
        level, shown, reason = Level(latest.tier), latest, None
    rules = viewer.pages.site.red_flags.root
    flags = tuple(rules[key].label if key in rules else key for key in latest.flags)
    faded = before if before and warning not in (before[0], Level.FLAG) else None
    return Status(warning or level, shown, reason, flags, faded)


def _level_of(warning: RaisedWarning | None) -> tuple[Level, datetime] | None:
    return (Level.FLAG if warning.flagged else Level.HIGH, warning.at) if warning else None
