"""What a clinician's answer does, whether it comes from a card, the app or a pager."""

from typing import Any

from cds_hooks.config import Answer
from cds_hooks.episode import Episode
from cds_hooks.warning_log import Answered, WarningLog
from sepsis_cds.state.events import AnswerGiven
from sepsis_cds.state.step import Setup, Step, id_from
from sepsis_cds.store import PatientState
from sepsis_cds.store.cards import DOUBLE_CLICK
from sepsis_cds.trail.events import EpisodeChanged, SnoozeChanged, Unheeded
from sepsis_engine.assessment import Question

_UNDOING = (Answer.RESUME, Answer.WITHDRAW_CONFIRMATION)


def given(step: Step, event: AnswerGiven) -> None:
    """Applies a clinician's answer to the patient's warnings, and records what it changed.

    An answer that would change nothing, and has no comment, is not recorded again.
    """
    patient, answer, before = step.patient, event.answer, step.patient.warnings
    step.unheeded = why = why_unheeded(patient, event, step.setup)
    if _is_double_click(before, event):
        return
    fact = _fact(step, event, why)
    after = before.adding(fact)
    resumed = before.snoozing(step.now) and not after.snoozing(step.now) and not fact.snoozes_until
    change = _change(patient.episode, after.episode, fact)
    if change or resumed or why or fact.snoozes_until:
        step.change(after)

    def record(what: Any, **more: Any) -> None:
        episode = after.episode or before.episode
        said = {"answer": answer, "via": event.via, "comment": event.comment, **more}
        changed = EpisodeChanged(
            id=episode and episode.id, event=what, at=event.at, unit=patient.unit, **said
        )
        step.record(changed, event.user_id, event.card)

    if change or (event.comment and not why):
        record(change or "commented")
    if change and after.episode is None and before.episode:
        step.record_episode(before.episode.id, "ended", why="withdrawn")
    if resumed:
        step.record(SnoozeChanged(reason=Answer.RESUME, start=event.at), event.user_id, event.card)
    if why:
        record("unheeded", why=why)
    if until := fact.snoozes_until:
        snoozed = SnoozeChanged(reason=answer, start=event.at, until=until, snapshot=event.seen)
        step.record(snoozed, event.user_id, event.card)


def why_unheeded(patient: PatientState, event: AnswerGiven, setup: Setup) -> Unheeded | None:
    episode, answer, seen = patient.episode, event.answer, event.seen
    if answer is Answer.RESUME:
        return None
    has_followed = seen.question is Question.THIS_VISIT and patient.encounter
    if seen.encounter_id not in (None, patient.encounter_id) and not (
        has_followed and patient.warnings.has_warned_in(seen.encounter_id)
    ):
        return Unheeded.OTHER_STAY
    stops_bundle = answer.dismisses or answer is Answer.WITHDRAW_CONFIRMATION
    if episode and episode.confirmed and stops_bundle and answer is not Answer.ALREADY_TREATING:
        own = episode.confirmed.user_id == event.user_id
        if (event.at if own else event.shown) < episode.confirmed.at:
            return Unheeded.CONFIRMED_SINCE
    if answer in (Answer.COMFORT_CARE, Answer.WITHDRAW_CONFIRMATION):
        return None
    waiting = episode and not episode.acknowledged and event.assessment < episode.assessment
    if episode and waiting and episode.snapshot.is_worse_than(seen):
        return Unheeded.NEWER_WARNING
    if answer.snoozes and (present := setup.undismissed(patient)) and present.change_since(seen):
        return Unheeded.CHANGED
    return None


def _fact(step: Step, event: AnswerGiven, why: Unheeded | None) -> Answered:
    answer, episode = event.answer, step.patient.episode
    is_treated = answer is Answer.ALREADY_TREATING and episode and episode.confirmed
    hours = step.setup.settings.alerts.snooze_hours
    return Answered(
        episode=episode.id if episode else id_from(step.patient.id, event.assessment, event.at),
        at=event.at,
        assessment=event.assessment,
        answer=answer,
        user_id=event.user_id,
        seen=event.seen,
        is_void=why in (Unheeded.OTHER_STAY, Unheeded.CONFIRMED_SINCE),
        acknowledges=answer not in _UNDOING and why in (None, Unheeded.CHANGED),
        dismisses=answer.dismisses and not (why or is_treated),
        snoozes_until=hours.until(answer, event.at) if answer.snoozes and not why else None,
    )


def _is_double_click(log: WarningLog, event: AnswerGiven) -> bool:
    last = log.facts[-1] if log.facts else None
    return (
        isinstance(last, Answered)
        and (last.user_id, last.answer) == (event.user_id, event.answer)
        and last.assessment == event.assessment
        and abs(last.at - event.at) < DOUBLE_CLICK
    )


def _change(before: Episode | None, after: Episode | None, fact: Answered) -> str | None:
    """Returns the trail's word for what the answer did to the episode, if it did anything."""
    if before == after:
        return None
    if fact.answer in _UNDOING:
        return "resumed" if fact.answer is Answer.RESUME else "withdrawn"
    if after and after.confirmed and not (before and before.confirmed):
        return "confirmed"
    return "dismissed" if fact.dismisses else "acknowledged"
