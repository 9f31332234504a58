"""Which pages and write-backs an assessment sets off."""

from datetime import datetime
from uuid import uuid4

from pydantic import TypeAdapter
from sqlalchemy import Connection

from cds_hooks.config import Mode
from cds_hooks.context import RiskSnapshot, active_snooze
from fhir_adapter.patients import Encounter
from fhir_adapter.write_back import UNVALIDATED, WriteBack
from sepsis_cds.config.settings import Settings
from sepsis_cds.store import PatientState, outbox, patients, snoozes
from sepsis_cds.store.assessments import ON_TIME, AssessmentKind, AssessmentResult, StoredAssessment
from sepsis_cds.store.outbox import Channel, Message
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import PageUpdated, WriteBackUpdated
from sepsis_engine import HOUR
from sepsis_engine.assessment import Tier
from sepsis_engine.finding import Finding

WRITE_BACK = TypeAdapter(WriteBack)

_CLOSING = "scores are not filed on this unit"


def queue(
    settings: Settings,
    now: datetime,
    db: Connection,
    patient: PatientState,
    stored: StoredAssessment,
    finding: Finding,
    before: StoredAssessment | None,
) -> list[Entry]:
    """The patient must be locked. The entries returned commit before anything leaves."""
    if patient.encounter is None:
        return []
    live = settings.mode_of(patient.unit) is Mode.LIVE
    wanted = {
        Channel.PAGE: _page(settings, now, db, patient, finding, before, live),
        Channel.WRITE_BACK: _write_back(settings, patient, stored, finding, before),
    }
    if live and wanted[Channel.WRITE_BACK] and not patient.filed:
        patients.change(db, patient.key, filed=True)
    entries = []
    for channel, payload in wanted.items():
        if payload:
            message = Message(str(payload["id"]), channel, patient.key, stored.id, payload, now)
            if live:
                outbox.add(db, message)
            entries.append(entry(message, "queued" if live else "silent"))
    return entries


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


def _page(
    settings: Settings,
    now: datetime,
    db: Connection,
    patient: PatientState,
    finding: Finding,
    before: StoredAssessment | None,
    live: bool,
) -> dict[str, object] | None:
    """Once for each episode of a red flag, the high tier, or a positive screen where that warns."""
    paging = settings.paging
    warnings = {f"flag:{flag.key}": f"Red-flag rule: {flag.label}" for flag in finding.flags}
    if finding.tier is Tier.HIGH:
        warnings["high"] = "High sepsis risk"
    if finding.screen.organs and settings.unit(patient.unit).screen_warns:
        organs = ", ".join(met.label.lower() for met in finding.screen.organs)
        warnings["screen"] = f"Positive sepsis screen: {organs}"
    if paging is None or not warnings:
        return None

    # An episode that began in silent mode has paged nobody.
    names = {name if live else f"silent:{name}" for name in warnings}
    ended = (now - paging.episode_hours * HOUR).timestamp()
    # Without new values, only the clock can have moved, and it may have jumped.
    if before and before.inputs.revision == patient.revision:
        ended = min(ended, before.inputs.at.timestamp() - ON_TIME.total_seconds())
    running = {name: seen for name, seen in patient.episodes.items() if seen > ended}
    snapshot = RiskSnapshot.of(finding, patient.unit, patient.encounter_id)
    snoozed = active_snooze(snoozes.running(db, patient.key, now), snapshot, now)
    new = set() if snoozed else names - running.keys()
    seen = dict.fromkeys(new | (names & running.keys()), now.timestamp())
    patients.change(db, patient.key, episodes={**patient.episodes, **seen})
    if not new:
        return None
    return {
        "id": str(uuid4()),
        "assessed": finding.assessment.at.isoformat(),
        "warnings": list(warnings.values()),
        "note": None if settings.unit(patient.unit).validated else UNVALIDATED,
        "status": finding.status,
        "tier": finding.tier,
        "risk": finding.risk,
        "patient": patient.id,
        "mrn": patient.profile and patient.profile.mrn,
        "encounter": patient.encounter_id,
        "unit": patient.unit,
        "bed": patient.encounter and patient.encounter.bed,
    }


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
