"""An answer that a pager sends back."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy.exc import NoResultFound

from cds_hooks.config import AlertConfig, Answer
from cds_hooks.requests import BadRequestError, OneLine, RequestModel, parse
from sepsis_cds.config.app import STAFF
from sepsis_cds.ingest import answers
from sepsis_cds.ingest.answers import Given, Taken
from sepsis_cds.paging import FRESH
from sepsis_cds.store import Database, assessments, patients, sessions, staff
from sepsis_cds.trail import Chain, seals
from sepsis_engine import Clock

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


@dataclass(frozen=True)
class PagerAnswers:
    alerts: AlertConfig
    database: Database
    chain: Chain
    clock: Clock

    def take(self, body: bytes, signature: str) -> PagerReply:
        """The signature must have been checked. A call that is sent twice counts once."""
        sent, now = parse(body, PagerAnswer), self.clock()
        user = sent.user if sent.user.partition("/")[0] in STAFF else f"pager:{sent.user}"
        with self.database.writing() as db:
            try:
                paged = assessments.get(db, sent.assessment)
            except NoResultFound:
                raise BadRequestError("no page had that assessment") from None
            key = patients.survivor(db, patients.get(db, paged.inputs.patient)).key
            patient = patients.lock(db, key)
            if not (patient.episode and patient.episode.id == sent.episode):
                return PagerReply(applied=False, note=_ENDED)
            staff.meet(db, user, now)
            unnamed = sent.name and not staff.names(db, [user])
            named = seals.name_staff(db, user, sent.name) if sent.name and unnamed else []
            # A page follows its patient to a new unit.
            seen = paged.snapshot(patient.unit, patient.encounter_id)
            given = Given(
                sent.answer,
                user,
                "pager",
                now,
                paged.id,
                seen,
                paged.inputs.at,
                comment=sent.comment,
            )
            if sessions.first_use(db, "pager", signature.lower(), now + 2 * FRESH):
                taken = answers.take(db, patient, given, self.alerts, now)
            else:
                taken = Taken([], answers.why_unheeded(db, patient, given))
            self.chain.append(db, now, named + taken.entries)
        return PagerReply(applied=not taken.unheeded, note=taken.note)
