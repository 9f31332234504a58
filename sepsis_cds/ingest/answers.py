"""A clinician's answer to a warning, whether from a card, the app or a pager."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import Connection

from cds_hooks.config import AlertConfig, Answer
from cds_hooks.episode import Episode, RiskSnapshot, Signature, Snooze
from sepsis_cds.ingest import episodes
from sepsis_cds.store import PatientState, assessments, patients, snoozes
from sepsis_cds.store.audit_records import about, between, by_user
from sepsis_cds.store.cards import DOUBLE_CLICK
from sepsis_cds.trail import Entry, records
from sepsis_cds.trail.events import EpisodeChanged, SnoozeChanged, Via
from sepsis_engine import HOUR
from sepsis_engine.text import Explained


class Unheeded(Explained):
    """Why an answer did not do all that it would have."""

    OTHER_STAY = "other_stay", "it was about an Encounter that has ended"
    NEWER_WARNING = "newer_warning", "a graver warning has come since, and still needs an answer"
    CONFIRMED_SINCE = "confirmed_since", "sepsis has been confirmed since"
    CHANGED = "changed", "the patient has worsened or moved since, so alerts go on"


_END_SNOOZES = (Answer.RESUME, Answer.SUSPECTED_SEPSIS)


@dataclass(frozen=True)
class Given:
    answer: Answer
    user_id: str
    via: Via
    at: datetime
    assessment: int
    seen: RiskSnapshot
    shown: datetime
    """These three say what the clinician was looking at."""
    card: str | None = None
    comment: str | None = None


class Taken(NamedTuple):
    entries: list[Entry]
    """The caller appends these in the same transaction."""
    unheeded: Unheeded | None = None

    @property
    def note(self) -> str | None:
        return self.unheeded and f"The answer was recorded, but {self.unheeded.explanation}."


def take(
    db: Connection, patient: PatientState, given: Given, alerts: AlertConfig, now: datetime
) -> Taken:
    """The patient must be locked. An answer that would change nothing is not recorded again."""
    answer, running = given.answer, snoozes.running(db, patient.key, now)
    if any(
        (s.user_id, s.reason) == (given.user_id, answer) and abs(s.start - given.at) < DOUBLE_CLICK
        for s in running
    ):
        return Taken([])
    why = why_unheeded(db, patient, given)
    if why and _was_just_unheeded(db, patient, given):
        return Taken([], why)
    episode, event = _answered(patient.episode, given, why)
    said: dict[str, Any] = {"answer": answer, "via": given.via, "comment": given.comment}
    entries = []
    if event:
        due = (
            {"bundle_due": now if event == "confirmed" else None} if event != "acknowledged" else {}
        )
        patients.change(db, patient.key, episode=episode, **due)
        entries.append(episodes.entry(patient, episode, event, given.at, **said))
    if running and answer in _END_SNOOZES and why is not Unheeded.OTHER_STAY:
        snoozes.end_all(db, patient.key, given.user_id, given.at)
        entries.append(Entry(SnoozeChanged(reason=Answer.RESUME, start=given.at), patient.key))
    if why:
        entries.append(episodes.entry(patient, episode, "unheeded", given.at, why=why, **said))
    elif answer.snoozes:
        until = given.at + getattr(alerts.snooze_hours, answer) * HOUR
        snoozes.add(db, patient.key, Snooze(given.user_id, answer, given.at, until, given.seen))
        snoozed = SnoozeChanged(reason=answer, start=given.at, until=until, snapshot=given.seen)
        entries.append(Entry(snoozed, patient.key))
    return Taken([replace(each, user_id=given.user_id, card=given.card) for each in entries], why)


def why_unheeded(db: Connection, patient: PatientState, given: Given) -> Unheeded | None:
    episode, answer, seen = patient.episode, given.answer, given.seen
    if answer is Answer.RESUME:
        return None
    if seen.encounter_id not in (None, patient.encounter_id):
        return Unheeded.OTHER_STAY
    if episode and episode.confirmed and answer.dismisses and answer is not Answer.ALREADY_TREATING:
        own = episode.confirmed.user_id == given.user_id
        if (given.at if own else given.shown) < episode.confirmed.at:
            return Unheeded.CONFIRMED_SINCE
    if answer is Answer.COMFORT_CARE:
        return None
    waiting = episode and not episode.acknowledged and given.assessment < episode.assessment
    if episode and waiting and episode.snapshot.is_worse_than(seen):
        return Unheeded.NEWER_WARNING
    if answer.snoozes and patient.latest_assessment:
        latest = assessments.get(db, patient.latest_assessment)
        if latest.snapshot(patient.unit, patient.encounter_id).change_since(seen):
            return Unheeded.CHANGED
    return None


def _was_just_unheeded(db: Connection, patient: PatientState, given: Given) -> bool:
    lately = (about([patient.key]), by_user(given.user_id), *between(given.at - DOUBLE_CLICK, None))
    last = records.newest(EpisodeChanged, db, *lately)
    return last is not None and (last.event.event, last.event.answer) == ("unheeded", given.answer)


def _answered(
    episode: Episode | None, given: Given, why: Unheeded | None
) -> tuple[Episode | None, str | None]:
    """The episode afterwards, and what happened to it, if anything."""
    answer, signed = given.answer, Signature(user_id=given.user_id, at=given.at)
    confirms = answer is Answer.SUSPECTED_SEPSIS and why is not Unheeded.OTHER_STAY
    if episode is None and confirms:
        times = {"raised": given.at, "warned": given.at}
        episode = Episode(
            id=str(uuid4()), assessment=given.assessment, warnings=(), snapshot=given.seen, **times
        )
    if episode is None:
        return None, None
    if answer is Answer.RESUME:
        # It says nothing of a warning that has come since the snooze.
        reopened = episode.but(acknowledged=signed, dismissed=None, reason=None)
        return (reopened, "acknowledged") if episode.dismissed else (episode, None)
    event = None
    if not episode.acknowledged and why in (None, Unheeded.CHANGED):
        episode, event = episode.but(acknowledged=signed), "acknowledged"
    if confirms and not episode.confirmed:
        return episode.but(confirmed=signed, dismissed=None, reason=None), "confirmed"
    treating = answer is Answer.ALREADY_TREATING and episode.confirmed
    if answer.dismisses and not (why or treating):
        closed = episode.but(dismissed=signed, reason=answer, snapshot=given.seen)
        return closed.but(confirmed=None, bundle=()), "dismissed"
    return episode, event
