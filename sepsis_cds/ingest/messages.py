"""Putting pages and write-backs into the outbox."""

from collections.abc import Sequence
from datetime import datetime
from uuid import uuid4

from pydantic import TypeAdapter
from sqlalchemy import Connection

from cds_hooks.config import Mode
from fhir_adapter.patients import Encounter
from fhir_adapter.results import is_from_feed
from fhir_adapter.write_back import UNVALIDATED, WriteBack
from sepsis_cds.config.settings import ANSWER_PATH, Settings
from sepsis_cds.store import PatientState, outbox, patients
from sepsis_cds.store.assessments import AssessmentKind, AssessmentResult, StoredAssessment
from sepsis_cds.store.outbox import Channel, Message
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import PageUpdated, WriteBackUpdated
from sepsis_engine.assessment import Tier
from sepsis_engine.finding import Finding

WRITE_BACK = TypeAdapter(WriteBack)

_CLOSING = "scores are not filed on this unit"


def queue_page(
    settings: Settings,
    now: datetime,
    db: Connection,
    patient: PatientState,
    stored: StoredAssessment,
    warnings: Sequence[str],
    episode: str | None,
    escalation: bool = False,
) -> Entry:
    """The patient must be locked. The entry returned commits before anything leaves."""
    page = {
        "id": str(uuid4()),
        "assessed": stored.inputs.at.isoformat(),
        "warnings": list(warnings),
        "note": None if settings.unit(patient.unit).validated else UNVALIDATED,
        "status": stored.result.status,
        "tier": stored.result.tier,
        "risk": stored.result.risk,
        "patient": patient.id,
        "mrn": patient.profile and patient.profile.mrn,
        "encounter": patient.encounter_id,
        "unit": patient.unit,
        "bed": patient.encounter and patient.encounter.bed,
        "escalation": escalation,
        "episode": episode,
        "assessment": stored.id,
        "answer_url": settings.public_url + ANSWER_PATH,
    }
    return _queue(
        settings,
        db,
        patient,
        Message(str(page["id"]), Channel.PAGE, patient.key, stored.id, page, now),
    )


def queue_write_back(
    settings: Settings,
    now: datetime,
    db: Connection,
    patient: PatientState,
    stored: StoredAssessment,
    finding: Finding,
    before: StoredAssessment | None,
) -> list[Entry]:
    if not (score := _write_back(settings, patient, stored, finding, before)):
        return []
    if settings.mode_of(patient.unit) is Mode.LIVE and not patient.filed:
        patients.change(db, patient.key, filed=True)
    message = Message(str(score["id"]), Channel.WRITE_BACK, patient.key, stored.id, score, now)
    return [_queue(settings, db, patient, message)]


def _queue(settings: Settings, db: Connection, patient: PatientState, message: Message) -> Entry:
    if settings.mode_of(patient.unit) is not Mode.LIVE:
        return entry(message, "silent")
    outbox.add(db, message)
    return entry(message, "queued")


def queue_closing(
    settings: Settings,
    now: datetime,
    db: Connection,
    patient: PatientState,
    moving_to: Encounter,
    model: str,
) -> list[Entry]:
    """The last score must not look current on a unit where no other will follow it."""
    if not (patient.filed and patient.latest_assessment):
        return []
    if settings.mode_of(moving_to.unit) is Mode.LIVE:
        return []
    patients.change(db, patient.key, filed=False)
    score = WriteBack(
        str(uuid4()), patient.id, moving_to.id, now, model, Tier.UNKNOWN, reason=_CLOSING
    )
    payload = WRITE_BACK.dump_python(score, mode="json")
    message = Message(
        score.id, Channel.WRITE_BACK, patient.key, patient.latest_assessment, payload, now
    )
    outbox.add(db, message)
    return [entry(message, "queued")]


def is_closing(message: Message) -> bool:
    return message.payload.get("reason") == _CLOSING


def entry(message: Message, outcome: str, error: str | None = None) -> Entry:
    kind = PageUpdated if message.kind is Channel.PAGE else WriteBackUpdated
    event = kind(id=message.id, assessment=message.assessment, outcome=outcome, error=error)
    # A write-back holds nothing that its assessment's record does not.
    if kind is PageUpdated and outcome in ("queued", "silent", "delivered"):
        event = event.model_copy(update={"payload": message.payload})
    return Entry(event, message.patient)


def _write_back(
    settings: Settings,
    patient: PatientState,
    stored: StoredAssessment,
    finding: Finding,
    before: StoredAssessment | None,
) -> dict[str, object] | None:
    """Each hour, and between hours when the status, the tier or the flags change."""
    written = (
        before
        and before.kind is not AssessmentKind.BACKFILL
        and _summary(before.result) == _summary(stored.result)
        and (patient.filed or settings.mode_of(patient.unit) is not Mode.LIVE)
    )
    if settings.ehr.write_back is None or (stored.kind is AssessmentKind.UPDATE and written):
        return None
    assert patient.encounter
    if is_from_feed(patient.encounter.id):
        return None  # The EHR has no Encounter to file it under yet.
    assessment, why = finding.assessment, finding.why_unknown
    score = WriteBack(
        id=str(uuid4()),
        patient_id=patient.id,
        encounter_id=patient.encounter.id,
        at=assessment.at,
        model=assessment.model,
        tier=finding.tier,
        risk=finding.risk,
        band=assessment.estimate.band if assessment.estimate else None,
        reason=why.explanation if why else None,
        flags=tuple(flag.label for flag in finding.flags),
        screen=tuple(met.label for met in finding.screen.organs),
        unvalidated=not settings.unit(patient.unit).validated,
    )
    return dict(WRITE_BACK.dump_python(score, mode="json"))


def _summary(result: AssessmentResult) -> tuple[object, ...]:
    return result.status, result.tier, result.flags
