"""Which pages and write-backs an assessment sets off."""

from uuid import uuid4

from pydantic import TypeAdapter
from sqlalchemy import Connection

from cds_hooks.config import Mode
from cds_hooks.finding import Finding
from cds_hooks.situation import holding, standing_of
from engine.assessment import Tier
from engine.clock import HOUR
from fhir_adapter.patients import Encounter
from fhir_adapter.write_back import Filing
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.service import Service
from sepsis_cds.store import outbox, patients, snoozes
from sepsis_cds.store.assessments import Kind, Stored
from sepsis_cds.store.outbox import Channel, Message
from sepsis_cds.store.patients import PatientState

FILING = TypeAdapter(Filing)

_CLOSING = "scores are not filed on this unit"


def queue(
    service: Service,
    db: Connection,
    patient: PatientState,
    stored: Stored,
    finding: Finding,
    before: Stored | None,
) -> list[Entry]:
    """The patient must be locked. The entries returned commit before anything leaves."""
    if patient.encounter is None:
        return []
    now, live = service.clock(), service.settings.mode_of(patient.unit) is Mode.LIVE
    wanted = {
        Channel.PAGE: _page(service, db, patient, finding, live),
        Channel.WRITE_BACK: _filing(service, patient, stored, finding, before),
    }
    entries = []
    for channel, payload in wanted.items():
        if payload:
            message = Message(str(payload["id"]), channel, patient.key, stored.id, payload, now)
            if live:
                outbox.add(db, message)
            entries.append(entry(message, "queued" if live else "silent"))
    return entries


def queue_closing(
    service: Service, db: Connection, patient: PatientState, moving_to: Encounter | None
) -> list[Entry]:
    """The last score must not look current on a unit where no other will follow it."""
    settings, now = service.settings, service.clock()
    if not (settings.ehr.write_back and moving_to and patient.latest_assessment):
        return []
    if patient.encounter is None or settings.mode_of(patient.unit) is not Mode.LIVE:
        return []
    if settings.mode_of(moving_to.unit) is Mode.LIVE:
        return []
    model = service.active.model.hash
    filing = Filing(
        str(uuid4()), patient.id, moving_to.id, now, model, Tier.UNKNOWN, reason=_CLOSING
    )
    payload = FILING.dump_python(filing, mode="json")
    message = Message(
        filing.id, Channel.WRITE_BACK, patient.key, patient.latest_assessment, payload, now
    )
    outbox.add(db, message)
    return [entry(message, "queued")]


def is_closing(message: Message) -> bool:
    return message.payload.get("reason") == _CLOSING


def entry(message: Message, outcome: str, error: str | None = None) -> Entry:
    body = {"id": message.id, "assessment": message.assessment, "outcome": outcome, "error": error}
    # A write-back holds nothing that its assessment's record does not.
    if message.kind is Channel.PAGE and outcome in ("queued", "silent"):
        return Entry(Event.PAGE, body | {"payload": message.payload}, message.patient)
    return Entry(Event(message.kind), body, message.patient)


def _page(
    service: Service, db: Connection, patient: PatientState, finding: Finding, live: bool
) -> dict[str, object] | None:
    """Once for each episode of the high tier, and of each red flag."""
    paging, now = service.settings.paging, service.clock()
    warnings = {f"flag:{flag.key}": f"Red-flag rule: {flag.label}" for flag in finding.flags}
    if finding.tier is Tier.HIGH:
        warnings["high"] = "High sepsis risk"
    if paging is None or not warnings:
        return None

    # An episode that began in silent mode has paged nobody.
    names = {name if live else f"silent:{name}" for name in warnings}
    ended = (now - paging.episode_hours * HOUR).timestamp()
    running = {name: seen for name, seen in patient.episodes.items() if seen > ended}
    standing = standing_of(finding, patient.unit, patient.encounter_id)
    snoozed = holding(snoozes.running(db, patient.key, now), standing, now)
    new = set() if snoozed else names - running.keys()
    seen = dict.fromkeys(new | (names & running.keys()), now.timestamp())
    patients.change(db, patient.key, episodes=running | seen)
    if not new:
        return None
    return {
        "id": str(uuid4()),
        "assessed": finding.assessment.at.isoformat(),
        "warnings": list(warnings.values()),
        "tier": finding.tier,
        "risk": finding.risk,
        "patient": patient.id,
        "mrn": patient.profile and patient.profile.mrn,
        "encounter": patient.encounter_id,
        "unit": patient.unit,
        "bed": patient.encounter and patient.encounter.bed,
    }


def _filing(
    service: Service, patient: PatientState, stored: Stored, finding: Finding, before: Stored | None
) -> dict[str, object] | None:
    """Each hour, and between hours when the tier or the flags change, as when scoring lapses."""
    filed = (
        before
        and before.kind is not Kind.BACKFILL
        and (before.verdict.tier, before.verdict.flags) == (finding.tier, finding.flag_keys)
        and service.settings.mode_of(before.inputs.unit) is service.settings.mode_of(patient.unit)
    )
    if service.settings.ehr.write_back is None or (stored.kind is Kind.UPDATE and filed):
        return None
    assert patient.encounter
    assessment, why = finding.assessment, finding.why_unknown
    filing = Filing(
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
    )
    return dict(FILING.dump_python(filing, mode="json"))
