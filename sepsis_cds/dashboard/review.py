"""The review pages: a week's cases, one stay's picture, and a reviewer's verdict on it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated, NamedTuple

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
from sepsis_cds.store import PatientState, cases, patients, staff, visits
from sepsis_cds.store.audit_records import about
from sepsis_cds.store.cases import StoredCase
from sepsis_cds.store.columns import storable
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


class _Searched(BaseModel, frozen=True):
    mrn: str = Field(max_length=200)


def stay_token(case: StoredCase) -> str:
    """Stands for the Encounter in an address, where its id may not appear."""
    return hashlib.sha256(f"{case.patient} {case.encounter_id}".encode()).hexdigest()[:12]


def _outcome(case: StoredCase) -> str | None:
    return case.outcome or (OPEN if case.first_warning or case.reviewed else None)


class _Row(NamedTuple):
    case: StoredCase
    patient: PatientState
    token: str
    outcome: str
    reason: str | None


def _rows(db: Connection, listed: Sequence[StoredCase]) -> list[_Row]:
    people = {each.key: each for each in patients.get_all(db, {c.patient for c in listed})}
    return [
        _Row(
            case,
            people[case.patient],
            stay_token(case),
            _in_words(case.outcome, case.labelled),
            case.reason and Reason(case.reason).explanation,
        )
        for case in listed
    ]


def _in_words(outcome: str | None, is_labelled: bool) -> str:
    return OUTCOMES[outcome] if outcome else "Not septic" if is_labelled else "Not labelled"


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
            order = list(OUTCOMES)
            listed.sort(key=lambda c: (order.index(_outcome(c) or OPEN), c.unit or "", c.at))
            rows = _rows(db, listed)
            can_label = self.job.labeller(db) is not None
        counts = defaultdict[str, Counter[str | None]](Counter)
        for each in found:
            counts[each.unit or NO_UNIT][_outcome(each)] += 1
        viewer.record(
            "review", patients=tuple({each.patient for each in listed}), since=since, until=end
        )
        return viewer.render(
            "review.html",
            first=last - _WEEK,
            last=last,
            earlier=last - _WEEK,
            later=min(last + _WEEK, today) if last < today else None,
            unit=unit,
            outcome=outcome,
            outcomes=OUTCOMES,
            counts=dict(sorted(counts.items())),
            rows=rows,
            can_label=can_label,
        )

    def stays_of(self, viewer: Viewing, sent: _Searched) -> HTMLResponse:
        """Lists all of a patient's stays, so that one that is no case can be given a verdict."""
        viewer.require(Role.REVIEW, "review")
        with viewer.pages.database.reading() as db:
            named = patients.with_mrn(db, storable(sent.mrn.strip()))
            listed = cases.of_patient(db, {k for key in named for k in patients.family(db, key)})
            rows = _rows(db, sorted(listed, key=lambda each: each.at, reverse=True))
        viewer.record("review", patients=tuple({each.patient for each in listed}))
        return viewer.render("review_stays.html", rows=rows, mrn=sent.mrn)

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
            outcome=_in_words(case.outcome, case.stay.sepsis is not None),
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
