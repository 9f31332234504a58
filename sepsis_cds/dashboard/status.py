"""Chooses the one word under which the app shows a patient.

An unknown risk is never shown as low.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from cds_hooks.config import Mode
from sepsis_cds.dashboard.access import Viewer
from sepsis_cds.state.overview import current_assessment
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_engine.assessment import Tier
from sepsis_engine.finding import RaisedWarning
from sepsis_engine.status import Status

_UNSHOWN = {
    Mode.OFF: "this unit is excluded from monitoring",
    Mode.SILENT: "scores are not shown on this unit while the model is being validated",
}


class Level(StrEnum):
    """The words that a patient can be shown under, in the order of the ward list."""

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
    score: StoredAssessment | None = None
    """The latest assessment, set only if its risk may be shown as current."""
    why: str | None = None
    """Why there is no risk, or why it may be out of date."""
    lapsed: RaisedWarning | None = None
    """A graver warning than the present one, which has ended only for want of newer values."""

    @property
    def urgency(self) -> Level:
        return _LEVELS[self.lapsed.status] if self.lapsed else self.level


def shown_as(viewer: Viewer, patient: PatientState, now: datetime) -> Shown:
    pages, latest = viewer.pages, patient.scores.latest
    mode = pages.mode_of(patient.unit)
    if not viewer.sees_scores(mode):
        return Shown(Level.UNSHOWN, why=_UNSHOWN[mode])
    why, tier, status = current_assessment(
        patient, now, pages.settings, not pages.database.refuses_writes
    )
    if latest is None or latest.inputs.encounter_id != patient.encounter_id:
        return Shown(Level.UNMONITORED, why=why)

    last = patient.scores.last_warning
    lapsed = last if last and last.status.is_graver_than(status) else None
    return Shown(_LEVELS[status], None if tier == Tier.UNKNOWN else latest, why, lapsed)
