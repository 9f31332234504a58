"""Gathers everything that the audit trail knows about one card."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from sepsis_cds.audit import other_answers, signings, wording
from sepsis_cds.store import PatientState, artefacts, assessments, cards, patients, readings, staff
from sepsis_cds.store.assessments import AssessmentInputs, StoredAssessment
from sepsis_cds.store.audit_records import about, of_card
from sepsis_cds.store.columns import storable
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, Sealed, records
from sepsis_cds.trail.events import EpisodeChanged, FeedbackReceived, HookAnswered, SnoozeChanged
from sepsis_engine import HOUR
from sepsis_engine.manifest import Manifest


@dataclass(frozen=True)
class Recommendation:
    record: Sealed[HookAnswered]
    card: dict[str, Any]
    """The card's JSON, exactly as it was sent."""
    why: str
    """The rule that decided on the card, in plain words that can follow "because"."""
    patient: PatientState
    assessment: StoredAssessment
    readings: list[ReadingVersion]
    """The versions of the readings that the assessment could see, oldest first."""
    mapping: str
    user: str
    """The clinician whom the card was for: their name if it is known, and their id."""
    feedback: list[FeedbackReceived]
    signed: list[str]
    """The names of the orders that the clinician went to sign within an hour of the card."""
    followed: list[Sealed[Event]]
    """The records of what the answer to the card did to the episode and its snoozes."""
    elsewhere: list[str]
    """A sentence on any answer given in the app or by pager within an hour after the card."""


def recommendation(db: Connection, card_uuid: str) -> Recommendation | None:
    found = records_of(db, card_uuid)
    record = next(records.only(HookAnswered, found), None)
    if not (record and record.patient and record.event.card and record.event.assessment):
        return None
    call, stored = record.event, assessments.get(db, record.event.assessment)
    family = patients.family(db, record.patient)
    signed = signings.read(db, family, record.at, record.at)
    answers = other_answers.read(db, family, record.at, record.at) if call.shown else []
    names = staff.names(db, {each.user_id or "" for each in (record, *answers)})
    return Recommendation(
        record=record,
        card=record.event.card,
        why=wording.why_decided(call.rule),
        patient=patients.get(db, record.patient),
        assessment=stored,
        readings=seen_by(db, stored.inputs, artefacts.load_manifest(db, call.model)),
        mapping=artefacts.load_json(db, call.config)["mapping"],
        feedback=[each.event for each in records.only(FeedbackReceived, found)],
        user=wording.who(record.user_id, names),
        signed=signings.names_following(signed, record.user_id, record.at) if call.shown else [],
        followed=[each for each in found if isinstance(each.event, EpisodeChanged | SnoozeChanged)],
        elsewhere=other_answers.described(answers, record.at, names, records.site_zone(db)),
    )


def records_of(db: Connection, card_uuid: str) -> list[Sealed[Event]]:
    """Returns the record of the hook call that made a card, and those that followed from it."""
    card = cards.find(db, storable(card_uuid).strip().lower().removeprefix("urn:uuid:"))
    return (
        list(records.read(db, about(patients.family(db, card.patient)), of_card(card.uuid)))
        if card
        else []
    )


def seen_by(db: Connection, inputs: AssessmentInputs, manifest: Manifest) -> list[ReadingVersion]:
    bounds = (inputs.patient, inputs.revision, inputs.at - manifest.window_hours * HOUR, inputs.at)
    known = {(r.source, r.variable) for r in readings.values(db, *bounds) if r.known <= inputs.at}
    latest = readings.versions(db, *bounds)
    return sorted(
        (latest[each] for each in known), key=lambda v: (v.time, v.variable, v.observation)
    )
