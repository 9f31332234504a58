"""What lists and metrics may say of a patient at this moment, without assessing them again."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from sepsis_cds.config.settings import Settings
from sepsis_cds.state.reads import gap_at
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.store.work import WRITE_BACK, Priority
from sepsis_engine.assessment import Tier
from sepsis_engine.finding import WHY_UNKNOWN
from sepsis_engine.status import Status, status_of, tier_despite_gap

_SCORING_TAKES = timedelta(minutes=5)


class Current(NamedTuple):
    why: str | None
    """Why there is no risk, or why it may be out of date."""
    tier: Tier = Tier.UNKNOWN
    status: Status = Status.UNKNOWN


def current_assessment(
    patient: PatientState, now: datetime, settings: Settings, is_storing: bool = True
) -> Current:
    """Returns the tier and status to show for a patient now, going by their latest assessment.

    When newer results may be missing, that assessment can still warn but cannot reassure.
    """
    gap = gap_at(patient.reads, now, now, settings)
    scores = patient.scores
    latest = patient.scores.latest
    if patient.encounter is None:
        return Current(
            gap.explanation if gap and patient.sought else "no current admission is known"
        )
    if latest is None or latest.inputs.encounter_id != patient.encounter_id:
        return Current("no assessment has been made yet")
    if now - latest.inputs.at > OVERDUE:
        return Current("the hourly assessment is overdue")
    said, lapse = latest.result, WHY_UNKNOWN.get(gap or latest.inputs.gap)
    if not is_storing:
        lapse = "the service cannot store new results"
    elif scores.unscored and (
        scores.priority is Priority.URGENT or now - scores.unscored > _SCORING_TAKES
    ):
        lapse = "newer results have not been scored yet"
    tier = tier_despite_gap(said.tier) if lapse else said.tier
    why = WHY_UNKNOWN[said.why_unknown] if said.why_unknown else lapse
    return Current(why, tier, status_of(tier, said.flags, said.screen))


def unsent(everyone: Iterable[PatientState]) -> dict[str, list[datetime]]:
    """Returns the times since which each undelivered page and write-back has been waiting."""
    waiting: dict[str, list[datetime]] = {"page": [], WRITE_BACK: []}
    for patient in everyone:
        waiting["page"] += (page.due for page in patient.warnings.pages if not page.delivered)
        waiting[WRITE_BACK] += (filing.queued for filing in patient.filings)
    return waiting
