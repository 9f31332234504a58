"""What the alert policy is told of a patient. The app shares it, so that pages and cards agree."""

from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.context import AlertContext
from cds_hooks.requests import Call
from sepsis_cds.config.settings import Settings
from sepsis_cds.state.step import Setup
from sepsis_cds.store import PatientState, assessments, cards, staff
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_engine import HOUR
from sepsis_engine.finding import Finding

_TREND = 4 * HOUR


def alert_context(
    setup: Setup,
    now: datetime,
    db: Connection,
    call: Call,
    patient: PatientState,
    finding: Finding,
    notice: str | None = None,
) -> AlertContext:
    settings = setup.settings
    mode = settings.mode_of(patient.unit, now)
    running = patient.warnings.snoozes(now)
    people = {each.user_id for each in running} | (
        patient.episode.people if patient.episode else set()
    )
    return AlertContext(
        now=now,
        call=call,
        finding=finding,
        mode=mode,
        admitted=patient.is_watched,
        unit=patient.unit,
        encounter_id=patient.encounter_id,
        validated_unit=settings.unit(patient.unit).validated,
        screen_warns=setup.screen_warns(patient),
        earlier=_earlier(db, patient.scores.latest) if patient.scores.latest else None,
        last_warning=patient.scores.last_warning,
        care=patient.care,
        unreadable=patient.unreadable_at(now),
        shown=cards.shown_to(db, patient.key, call.user_id, mode, now),
        snoozes=running,
        episode=patient.episode,
        dismissed_organs=patient.warnings.dismissed_organs,
        is_confirmed=bool(patient.warnings.confirmed_at(now)),
        signed=patient.reads.signed,
        names=staff.names(db, people),
        link=_link(settings, patient.id) if settings.app else None,
        notice=notice,
    )


def _earlier(db: Connection, stored: StoredAssessment) -> tuple[datetime, float] | None:
    """Returns the time and value of the risk about four hours ago, to show a card's trend.

    Another model's risk is not used, and there is none while the readings have a gap. Either would
    show a trend that is not there.
    """
    now = stored.inputs
    if now.gap:
        return None
    return assessments.first_risk(db, stored, now.at - _TREND - HOUR, now.at - HOUR)


def _link(settings: Settings, patient_id: str) -> dict[str, str]:
    """Returns the SMART link by which a card opens the app for this patient.

    The EHR hands `appContext` back with the token, so a launch into another chart is noticed.
    """
    return {
        "label": "Risk curve and what-if",
        "url": f"{settings.app_url}/launch",
        "type": "smart",
        "appContext": f"Patient/{patient_id}",
    }
