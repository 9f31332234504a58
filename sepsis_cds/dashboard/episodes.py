"""Takes answers to a warning in the app, and lists the answers given so far."""

from datetime import datetime, tzinfo

from fastapi import Response
from pydantic import AwareDatetime, BaseModel, Field
from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from cds_hooks.config import Answer, Mode
from sepsis_cds.audit import wording
from sepsis_cds.dashboard.access import Key, Viewing
from sepsis_cds.dashboard.pages import PageError
from sepsis_cds.state.events import AnswerGiven
from sepsis_cds.store import assessments, patients, staff
from sepsis_cds.store.audit_records import about, between, of_kind
from sepsis_cds.trail import records
from sepsis_cds.trail.events import EpisodeChanged, SnoozeChanged

_MOST_EVENTS_LISTED = 20


class _Sent(BaseModel, frozen=True):
    answer: Answer
    assessment: int = Field(ge=1, lt=2**63)
    shown: AwareDatetime
    """`assessment` is the id of the assessment on screen, and `shown` is when it was drawn."""
    comment: str | None = Field(None, max_length=2000)


def answer_warning(viewer: Viewing, key: Key, sent: _Sent) -> Response:
    pages, key = viewer.pages, viewer.patient(key).key
    gone = PageError(
        409,
        "This assessment is no longer shown",
        "Your answer was not recorded. Open the patient again.",
    )
    with pages.runner.transaction([key]) as transaction:
        db, patient, now = transaction.db, transaction[key], transaction.now
        try:
            shown = assessments.get(db, sent.assessment)
        except NoResultFound:
            raise gone from None
        live = patient.encounter and pages.mode_of(patient.unit) is Mode.LIVE
        if not (live and shown.inputs.patient in patients.family(db, key)):
            raise gone
        seen = shown.snapshot(shown.inputs.unit, shown.inputs.encounter_id)
        given = AnswerGiven(
            sent.answer,
            viewer.session.user_id,
            "app",
            now,
            shown.id,
            seen,
            sent.shown,
            comment=sent.comment,
        )
        transaction.apply(key, given)
    return Response(status_code=204)


def history(
    db: Connection, keys: list[int], since: datetime, zone: tzinfo
) -> list[tuple[datetime, str]]:
    """Returns the time and text of a patient's latest episode and snooze events, newest first."""
    kinds = of_kind(EpisodeChanged.KIND, SnoozeChanged.KIND)
    told = list(records.read(db, about(keys), kinds, *between(since, None)))[-_MOST_EVENTS_LISTED:]
    names = staff.names(db, {record.user_id for record in told if record.user_id})
    return [
        (each.at, wording.describe(each, zone, names.get(user, user)))
        for each in reversed(told)
        for user in [each.user_id or ""]
    ]
