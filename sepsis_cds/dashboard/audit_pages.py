"""The audit pages: find a patient, read their timeline, open one recommendation, export."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Annotated, Literal

from fastapi import Depends, Query, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from pydantic import BaseModel, Field
from sqlalchemy.exc import NoResultFound

from sepsis_cds.audit.export import csv_lines, ndjson_lines
from sepsis_cds.audit.recommendation import recommendation, records_of
from sepsis_cds.audit.selection import Selection, patients_by_mrn
from sepsis_cds.audit.timeline import GAP, timeline
from sepsis_cds.config.app import Role
from sepsis_cds.dashboard.access import Key, Viewer, Viewing
from sepsis_cds.dashboard.formats import Page, PageNumber
from sepsis_cds.dashboard.pages import PageError
from sepsis_cds.store import PatientState, cards, patients
from sepsis_cds.trail import events

_SHOWN = {
    "all": None,
    "decisions": {
        events.HookAnswered.KIND,
        events.FeedbackReceived.KIND,
        events.SnoozeChanged.KIND,
        events.PageUpdated.KIND,
        events.MonitoringChanged.KIND,
        GAP,
    },
    "views": {events.DataViewed.KIND},
}
_FORMATS = {
    "csv": (csv_lines, "text/csv"),
    "ndjson": (ndjson_lines, "application/fhir+ndjson"),
}

_Day = Annotated[date | None, Query(ge=date(2000, 1, 1), le=date(9000, 1, 1))]


class _Search(BaseModel, frozen=True):
    text: str = Field(max_length=200, pattern=r"^[^\x00-\x1f]+$")


class _Days:
    """Both ends count, on the hospital's calendar."""

    def __init__(self, viewer: Viewing, since: _Day = None, until: _Day = None) -> None:
        if since and until and until < since:
            raise PageError(400, "The dates are the wrong way round", "Go back and swap them.")
        self.since, self.until = since, until
        zone = viewer.pages.site.zone
        self.start = datetime.combine(since, time(), zone) if since else None
        self.end = datetime.combine(until + timedelta(days=1), time(), zone) if until else None


_Period = Annotated[_Days, Depends()]


def audit_home(viewer: Viewing) -> Response:
    viewer.require(Role.AUDIT, "audit")
    with viewer.pages.database.reading() as db:
        latest = [(card, patients.get(db, card.patient)) for card in cards.latest(db)]
    viewer.record("audit", patients=sorted({patient.key for _, patient in latest}))
    return viewer.render("audit.html", latest=latest)


def search(viewer: Viewing, sent: _Search) -> Response:
    """Posted, so that a record number is never part of an address."""
    viewer.require(Role.AUDIT, "audit")
    with viewer.pages.database.reading() as db:
        card = next((record.card for record in records_of(db, sent.text)), None)
        found = [] if card else patients_by_mrn(db, sent.text)
    if card or len(found) == 1:
        place = f"cards/{card}" if card else f"patients/{found[0].key}"
        return RedirectResponse(f"{viewer.pages.base}/audit/{place}", 303)
    viewer.record("audit", patients=[patient.key for patient in found])
    return viewer.render("audit.html", sought=sent.text, found=found)


def patient_timeline(
    viewer: Viewing,
    key: Key,
    days: _Period,
    show: Literal["all", "decisions", "views"] = "all",
    page: PageNumber = 1,
) -> Response:
    patient, kinds = _audited(viewer, key, "audit"), _SHOWN[show]
    with viewer.pages.database.reading() as db:
        lines = timeline(db, patient.key, days.start, days.end, viewer.pages.site.zone)
    newest_first = [line for line in reversed(lines) if kinds is None or line.kind in kinds]
    viewer.record("audit", patient.key)
    listed = Page.of(newest_first, page)
    return viewer.render("timeline.html", patient=patient, days=days, show=show, page=listed)


def one_recommendation(viewer: Viewing, uuid: str) -> Response:
    viewer.require(Role.AUDIT, "recommendation")
    with viewer.pages.database.reading() as db:
        found = recommendation(db, uuid)
    if found is None:
        raise PageError(404, "There is no such card", "Check the id, or find the patient by MRN.")
    viewer.record("recommendation", found.patient.key, card=found.record.card)
    catalogue = viewer.pages.site.catalogue.orders
    return viewer.render("recommendation.html", found=found, catalogue=catalogue)


def export(
    viewer: Viewing,
    key: Key,
    kind: Literal["csv", "ndjson"],
    days: _Period,
    card: Annotated[str | None, Query(pattern=r"^[0-9a-f-]{36}$")] = None,
) -> Response:
    patient = _audited(viewer, key, "export")
    selection = Selection(patient.key, card=card, since=days.start, until=days.end)
    viewer.record("export", patient.key, card=card, format=kind, since=days.start, until=days.end)
    write, media_type = _FORMATS[kind]

    def lines() -> Iterator[str]:
        with viewer.pages.database.reading() as db:
            yield from write(db, selection, viewer.pages.site.zone)

    return StreamingResponse(lines(), media_type=media_type)


def _audited(viewer: Viewer, key: int, page: str) -> PatientState:
    viewer.require(Role.AUDIT, page)
    with viewer.pages.database.reading() as db:
        try:
            return patients.survivor(db, patients.get(db, key))
        except NoResultFound:
            raise PageError(404, "There is no such patient", "Find them by MRN.") from None
