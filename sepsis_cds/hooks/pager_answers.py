"""Taking the answer that a clinician sends back from a pager."""

from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy.exc import NoResultFound

from cds_hooks.config import Answer
from cds_hooks.requests import BadRequestError, OneLine, RequestModel, parse
from sepsis_cds.config.app import STAFF
from sepsis_cds.paging import FRESH
from sepsis_cds.state.answers import why_unheeded
from sepsis_cds.state.events import AnswerGiven
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import assessments, patients, sessions, staff
from sepsis_cds.trail import seals

_ENDED = "That episode has ended, so the answer changed nothing."


class PagerAnswer(RequestModel, frozen=True):
    episode: OneLine
    assessment: int = Field(ge=1, lt=2**63)
    answer: Answer
    user: Annotated[OneLine, Field(max_length=255, pattern=r"\S")]
    name: OneLine | None = None
    comment: str | None = Field(None, max_length=2000)


class PagerReply(BaseModel, frozen=True):
    applied: bool
    note: str | None = None


def take_answer(runner: Runner, body: bytes, signature: str) -> PagerReply:
    """Applies an answer from a pager to its episode, and returns the reply for the pager.

    The caller must have checked the signature. A request that is sent twice counts once.
    """
    sent = parse(body, PagerAnswer)
    user = sent.user if sent.user.partition("/")[0] in STAFF else f"pager:{sent.user}"
    with runner.transaction() as transaction:
        db = transaction.db
        try:
            paged = assessments.get(db, sent.assessment)
        except NoResultFound:
            raise BadRequestError("no page had that assessment") from None
        key = patients.survivor_of(db, paged.inputs.patient).key
        transaction.lock([key])
        patient, now = transaction[key], transaction.now
        if not (patient.episode and patient.warnings.continues(sent.episode)):
            return PagerReply(applied=False, note=_ENDED)
        staff.remember_user(db, user, now)
        if sent.name and not staff.names(db, [user]):
            transaction.entries += seals.name_staff(db, user, sent.name)
        # The snapshot takes the patient's present unit, since a page follows them to a new one.
        seen, shown = paged.snapshot(patient.unit, patient.encounter_id), paged.inputs.at
        given = AnswerGiven(
            sent.answer, user, "pager", now, paged.id, seen, shown, comment=sent.comment
        )
        is_new = sessions.first_use(db, "pager", signature.lower(), now + 2 * FRESH)
        why = (
            transaction.apply(key, given).unheeded
            if is_new
            else why_unheeded(patient, given, runner.setup)
        )
    return PagerReply(applied=not why, note=why.note if why else None)
