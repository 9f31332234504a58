"""What the alert policy is told of a patient. The app shares it, so that pages and cards agree."""

from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.finding import Finding
from cds_hooks.requests import Call
from cds_hooks.situation import Situation
from engine.clock import HOUR
from sepsis_cds.dashboard.links import card_link
from sepsis_cds.service import Service
from sepsis_cds.store import assessments, cards, readings, snoozes
from sepsis_cds.store.assessments import Stored
from sepsis_cds.store.patients import PatientState

_TREND = 4 * HOUR
_UNREADABLE = 12 * HOUR


def situation_of(
    service: Service,
    db: Connection,
    call: Call,
    patient: PatientState,
    stored: Stored,
    finding: Finding,
    notice: str | None = None,
) -> Situation:
    now, settings = service.clock(), service.settings
    mode = settings.mode_of(patient.unit)
    return Situation(
        now=now,
        call=call,
        finding=finding,
        mode=mode,
        admitted=patient.poll_due is not None,
        unit=patient.unit,
        encounter_id=patient.encounter_id,
        validated_unit=settings.unit(patient.unit).validated,
        earlier=_earlier(db, stored),
        last_warning=patient.last_warning,
        care=patient.care,
        unreadable=readings.unreadable(db, patient, now - _UNREADABLE),
        shown=cards.shown_to(db, patient.key, call.user_id, mode, now),
        snoozes=snoozes.running(db, patient.key, now),
        link=card_link(settings, patient.id),
        notice=notice,
    )


def _earlier(db: Connection, stored: Stored) -> tuple[datetime, float] | None:
    """Another model's risk, or data that is only ageing, would show a trend that is not there."""
    now = stored.inputs
    if now.gap:
        return None
    return assessments.first_risk(db, now.patient, now.model, now.at - _TREND - HOUR, now.at - HOUR)
