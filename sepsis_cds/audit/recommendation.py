"""Everything behind one card."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from engine.clock import HOUR
from engine.manifest import Manifest
from sepsis_cds.audit import trail, wording
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.trail import Sealed, column
from sepsis_cds.store import assessments, patients, readings
from sepsis_cds.store.assessments import Inputs, Stored
from sepsis_cds.store.columns import storable
from sepsis_cds.store.patients import PatientState
from sepsis_cds.store.readings import Version
from sepsis_cds.store.schema import cards


@dataclass(frozen=True)
class Response:
    at: datetime
    outcome: str
    orders: tuple[str, ...]
    reason: str | None
    comment: str | None


@dataclass(frozen=True)
class Recommendation:
    uuid: str
    seq: int
    at: datetime
    user_id: str | None
    hook: str
    unit: str | None
    rule: str
    why: str
    """The rule in plain words, to follow "because"."""
    shown: bool
    """False in silent mode."""
    card: dict[str, Any]
    """Exactly as it was sent."""
    patient: PatientState
    assessment: Stored
    readings: tuple[Version, ...]
    """The versions that the assessment could see, oldest first."""
    model: str
    config: str
    mapping: str
    feedback: tuple[Response, ...]


def recommendation(db: Connection, card_uuid: str) -> Recommendation | None:
    records = records_of(db, card_uuid)
    hook = next((record for record in records if record.kind == Event.HOOK), None)
    if hook is None or hook.patient is None or hook.card is None:
        return None
    facts = hook.facts
    stored = assessments.get(db, facts["assessment"])
    return Recommendation(
        uuid=hook.card,
        seq=hook.seq,
        at=hook.at,
        user_id=hook.user_id,
        hook=facts["hook"],
        unit=facts["unit"],
        rule=facts["rule"],
        why=wording.why_decided(facts),
        shown=facts["shown"],
        card=facts["card"],
        patient=patients.get(db, hook.patient),
        assessment=stored,
        readings=tuple(seen_by(db, stored.inputs, trail.manifest(db, facts["model"]))),
        model=facts["model"],
        config=facts["config"],
        mapping=trail.config(db, facts["config"])["mapping"],
        feedback=tuple(_response(r) for r in records if r.kind == Event.FEEDBACK),
    )


def records_of(db: Connection, card_uuid: str) -> list[Sealed]:
    """The call that made the card, and what followed from it."""
    uuid = storable(card_uuid).strip().lower().removeprefix("urn:uuid:")
    patient = db.scalar(select(cards.c.patient).where(cards.c.uuid == uuid))
    if patient is None:
        return []
    return list(trail.records(db, column.patient == patient, column.card == uuid))


def seen_by(db: Connection, inputs: Inputs, manifest: Manifest) -> list[Version]:
    bounds = (inputs.patient, inputs.revision, inputs.at - manifest.window_hours * HOUR, inputs.at)
    known = {(r.source, r.variable) for r in readings.values(db, *bounds) if r.known <= inputs.at}
    latest = readings.versions(db, *bounds)
    return sorted(
        (latest[each] for each in known), key=lambda v: (v.time, v.variable, v.observation)
    )


def _response(record: Sealed) -> Response:
    facts = record.facts
    orders = tuple(facts["orders"])
    return Response(
        record.moment("at"), facts["outcome"], orders, facts["reason"], facts["comment"]
    )
