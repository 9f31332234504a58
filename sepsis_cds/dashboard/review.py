"""The review pages: a week's cases, one stay's picture, and a reviewer's verdict on it."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated

from fastapi import Query
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from sepsis_cds.config.app import Role
from sepsis_cds.dashboard.access import Key, Viewer, Viewing
from sepsis_cds.dashboard.pages import PageError
from sepsis_cds.dashboard.stay_picture import StayPicture
from sepsis_cds.dates import onset_time
from sepsis_cds.review.cases import Outcome, Reason
from sepsis_cds.review.job import CaseJob
from sepsis_cds.review.recorded import cases_of_patient
from sepsis_cds.review.trend import NO_UNIT
from sepsis_cds.store import cases, patients, staff, visits
from sepsis_cds.store.audit_records import about
from sepsis_cds.store.cases import StoredCase
from sepsis_cds.trail import Entry, records
from sepsis_cds.trail.events import VerdictGiven
from sepsis_engine import HOUR, InputError
from sepsis_engine.labels.history import Sepsis

OPEN = "open"
"""The outcome of a stay that was warned of, or has a verdict, and is in none of the four."""
OUTCOMES = {
    Outcome.MISSED: "Missed",
    Outcome.LATE: "Late",
    Outcome.CAUGHT: "Caught",
    Outcome.FALSE_ALARM: "False alarm",
    OPEN: "Other",
}

_WEEK = timedelta(days=7)
_BEFORE_THE_STAY = 48 * HOUR
_Day = Annotated[date | None, Query(ge=date(2000, 1, 1), le=date(2200, 1, 1))]


class _Sent(BaseModel, frozen=True):
    sepsis: Sepsis
    onset: str = Field("", max_length=60)
    note: str = Field("", max_length=2000)


def stay_token(case: StoredCase) -> str:
    """Stands for the Encounter in an address, where its id may not appear."""
    return hashlib.sha256(f"{case.patient} {case.encounter_id}".encode()).hexdigest()[:12]


def _outcome(case: StoredCase) -> str | None:
    return case.outcome or (OPEN if case.first_warning or case.reviewed else None)


@dataclass(frozen=True)
class ReviewPages:
    job: CaseJob

    def week(
        self, viewer: Viewing, until: _Day = None, unit: str = "", outcome: str = ""
    ) -> HTMLResponse:
        """Lists the cases of seven days and of the day after them, which is today by default."""
        viewer.require(Role.REVIEW, "review")
        pages = viewer.pages
        today = pages.clock().astimezone(pages.site.zone).date()
        last = until or today
        since, end = (
            datetime.combine(day, time(), pages.site.zone)
            for day in (last - _WEEK, last + timedelta(1))
        )
        with pages.database.reading() as db:
            found = [each for each in cases.between(db, since, end) if _outcome(each)]
            listed = [
                c for c in found if unit in ("", c.unit or NO_UNIT) and outcome in ("", _outcome(c))
            ]
            people = {each.key: each for each in patients.get_all(db, {c.patient for c in listed})}
            can_label = self.job.labeller(db) is not None
        counts = defaultdict[str, Counter[str | None]](Counter)
        for each in found:
            counts[each.unit or NO_UNIT][_outcome(each)] += 1
        order = list(OUTCOMES)
        listed.sort(key=lambda c: (order.index(_outcome(c) or OPEN), c.unit or "", c.at))
        viewer.record("review", patients=tuple(people), since=since, until=end)
        return viewer.render(
            "review.html",
            first=last - _WEEK,
            last=last,
            earlier=last - _WEEK,
            later=min(last + _WEEK, today) if last < today else None,
            unit=unit,
            outcome=outcome,
            outcomes=OUTCOMES,
            reasons={each.value: each.explanation for each in Reason},
            counts=dict(sorted(counts.items())),
            rows=[(c, _outcome(c), people[c.patient], stay_token(c)) for c in listed],
            can_label=can_label,
        )

    def case(self, viewer: Viewing, key: Key, stay: str) -> HTMLResponse:
        return self._case_page(viewer, key, stay)

    def give_verdict(self, viewer: Viewing, key: Key, stay: str, sent: _Sent) -> HTMLResponse:
        viewer.require(Role.REVIEW, "case", key)
        pages = viewer.pages
        with pages.database.reading() as db:
            stored = _stored(db, key, stay)
            kept = {v.encounter.id: v for v in visits.of_patient(db, patients.family(db, key))}
        if not (visit := kept.get(stored.encounter_id)):
            raise _no_such_case()
        encounter = visit.encounter
        try:
            onset = _onset(
                sent, viewer, encounter.start or stored.at, encounter.end or pages.clock()
            )
        except InputError as error:
            return self._case_page(
                viewer, key, stay, sent, f"The verdict was not recorded: {error}."
            )
        given = VerdictGiven(
            encounter=encounter.id,
            numbers=encounter.numbers,
            sepsis=sent.sepsis,
            onset=onset,
            note=sent.note.strip(),
        )
        with pages.database.writing() as db:
            patients.lock_all(db, patients.family(db, key))
            pages.chain.append(db, pages.clock(), [Entry(given, key, viewer.session.user_id)])
            self.job.store(db, key, self.job.summarised(db, key))
        return self._case_page(viewer, key, stay)

    def _case_page(
        self, viewer: Viewer, key: int, stay: str, sent: _Sent | None = None, refusal: str = ""
    ) -> HTMLResponse:
        viewer.require(Role.REVIEW, "case", key)
        pages, zone = viewer.pages, viewer.pages.site.zone
        with pages.database.reading() as db:
            stored, labeller = _stored(db, key, stay), self.job.labeller(db)
            source, found = cases_of_patient(db, key, labeller, zone) if labeller else (None, [])
            case = next((each for each in found if each.stay.id == stored.encounter_id), None)
            if not (case and source):
                raise _no_such_case()
            keys = patients.family(db, key)
            given = records.read_kind(VerdictGiven, db, about(keys))
            verdicts = [each for each in given if each.event.encounter == case.stay.id]
            names = staff.names(db, {each.user_id for each in verdicts if each.user_id})
            picture = StayPicture.of(db, keys, case, pages.site.manifest)
            patient = patients.survivor_of(db, key)
        viewer.record("case", patient.key)
        onset = f"{case.onset.astimezone(zone):%Y-%m-%d %H:%M}" if case.onset else ""
        return viewer.render(
            "case.html",
            own=f"{pages.base}/review/patients/{key}/{stay}",
            patient=patient,
            case=case,
            outcome=OUTCOMES.get(
                case.outcome or "", "Not labelled" if case.stay.sepsis is None else "Not septic"
            ),
            label=next(each for each in source.labels if each.encounter == case.stay.id),
            picture=picture,
            verdicts=verdicts[::-1],
            names=names,
            typed=sent or {"sepsis": None, "onset": onset, "note": ""},
            refusal=refusal,
        )


def _stored(db: Connection, key: int, token: str) -> StoredCase:
    try:
        own = cases.of_patient(db, patients.family(db, key))
    except NoResultFound:
        own = []
    if found := next((each for each in own if stay_token(each) == token), None):
        return found
    raise _no_such_case()


def _no_such_case() -> PageError:
    return PageError(404, "There is no such case", "Its records may have been deleted by now.")


def _onset(sent: _Sent, viewer: Viewer, start: datetime, end: datetime) -> datetime | None:
    if sent.sepsis is not Sepsis.YES:
        return None
    if not sent.onset.strip():
        raise InputError("sepsis needs its onset")
    onset = onset_time(sent.onset, viewer.pages.site.zone, None)
    if not start - _BEFORE_THE_STAY <= onset <= end:
        raise InputError("the onset must fall in the stay, or in the two days before it")
    return onset
