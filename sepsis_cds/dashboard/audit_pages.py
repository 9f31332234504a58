"""The audit pages: find a patient or a clinician, read a timeline, open a card, export."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from sepsis_cds.audit import wording
from sepsis_cds.audit.export import csv_lines, ndjson_lines
from sepsis_cds.audit.recommendation import recommendation, records_of
from sepsis_cds.audit.selection import Selection, Show, patients_by_mrn, users_named
from sepsis_cds.audit.timeline import patients_in, timeline
from sepsis_cds.config.app import Role
from sepsis_cds.dashboard.access import Key, Viewer, Viewing
from sepsis_cds.dashboard.pages import PageError
from sepsis_cds.dashboard.timeline_pages import Place, TimelinePage
from sepsis_cds.dates import period
from sepsis_cds.store import PatientState, audit_records, cards, patients, staff
from sepsis_cds.store.audit_records import about
from sepsis_cds.trail import records
from sepsis_cds.trail.events import RecordsMerged
from sepsis_engine import InputError

_FORMATS = {
    "csv": (csv_lines, "text/csv"),
    "ndjson": (ndjson_lines, "application/fhir+ndjson"),
}
_MOST_PEOPLE = 50
_LATELY = timedelta(days=7)

_Day = Annotated[date | None, Query(ge=date(2000, 1, 1), le=date(2200, 1, 1))]
_Format = Literal["csv", "ndjson"]


class _Search(BaseModel, frozen=True):
    text: str = Field(max_length=200)


class _Filters:
    """The filters of a timeline page, read from the query string.

    Dates and times are in the hospital's zone, and the period includes both of its ends.
    """

    def __init__(
        self,
        viewer: Viewing,
        since: _Day = None,
        since_time: time | None = None,
        until: _Day = None,
        until_time: time | None = None,
        show: Show = "all",
        who: str = "",
    ) -> None:
        if (since_time or until_time) and not (since or until):
            raise PageError(400, "A time needs its day", "Go back and add the date.")
        since, until = (
            since or (until if since_time else None),
            until or (since if until_time else None),
        )
        clocks = [each and f"{each:%H:%M}" for each in (since_time, until_time)]
        first, last = (
            f"{day} {clock or ''}" if day else None
            for day, clock in zip((since, until), clocks, strict=True)
        )
        try:
            start, end = period(first, last, viewer.pages.site.zone, viewer.pages.clock())
        except InputError:
            raise PageError(
                400, "The dates are the wrong way round", "Go back and swap them."
            ) from None
        self.selection = Selection(since=start, until=end, show=show)
        self.query = {
            "since": since,
            "since_time": clocks[0],
            "until": until,
            "until_time": clocks[1],
        }
        self.query |= {"show": show, "who": who}
        self.who = who


_Filtered = Annotated[_Filters, Depends()]


def audit_home(viewer: Viewing) -> Response:
    viewer.require(Role.AUDIT, "audit")
    with viewer.pages.database.reading() as db:
        latest = [(card, patients.get(db, card.patient)) for card in cards.latest(db)]
        names = staff.names(db, {card.user_id for card, _ in latest})
    viewer.record("audit", patients=sorted({patient.key for _, patient in latest}))
    return viewer.render("audit.html", latest=latest, names=names)


def search(viewer: Viewing, sent: _Search) -> Response:
    """Finds a card, a patient or a clinician from the text in the search box.

    The text is posted, so that a medical record number never appears in a URL.
    """
    viewer.require(Role.AUDIT, "audit")
    with viewer.pages.database.reading() as db:
        card = next((record.card for record in records_of(db, sent.text)), None)
        found = [] if card else patients_by_mrn(db, sent.text)
        people = {} if card or found else _people_like(db, sent.text)
    if card or len(found) + len(people) == 1:
        place = f"patients/{found[0].key}" if found else f"people/{next(iter(people), '')}"
        return RedirectResponse(
            f"{viewer.pages.base}/audit/{f'cards/{card}' if card else place}", 303
        )
    viewer.record("audit", patients=[patient.key for patient in found])
    return viewer.render("audit.html", sought=sent.text, found=found, people=people)


def patient_timeline(
    viewer: Viewing, key: Key, filters: _Filtered, before: Place = None, after: Place = None
) -> Response:
    patient = _audited(viewer, key, "audit")
    with viewer.pages.database.reading() as db:
        selection, users = _of_patient(db, patient, filters)
        lines = list(timeline(db, selection, viewer.pages.site.zone))
        names, merges = staff.names(db, users), _merges(db, patient)
    viewer.record("audit", patient.key)
    return viewer.render(
        "timeline.html",
        patient=patient,
        merges=merges,
        people={_token(user): wording.who(user, names) for user in users},
        filters=filters.query,
        page=TimelinePage.of(lines, before, after),
    )


def person_timeline(
    viewer: Viewing, person: str, filters: _Filtered, before: Place = None, after: Place = None
) -> Response:
    viewer.require(Role.AUDIT, "audit")
    with viewer.pages.database.reading() as db:
        selection = _of_person(viewer, db, person, filters)
        listed = TimelinePage.of(timeline(db, selection, viewer.pages.site.zone), before, after)
        named = patients.get_all(db, {line.patient for line in listed.items if line.patient})
        who = wording.who(selection.user_id, staff.all_names(db))
    viewer.record("audit", patients=[patient.key for patient in named])
    context = {"person": person, "who": who, "named": {p.key: p for p in named}}
    return viewer.render(
        "timeline.html", patient=None, filters=filters.query, page=listed, **context
    )


def one_recommendation(viewer: Viewing, uuid: str) -> Response:
    with viewer.pages.database.reading() as db:
        found = recommendation(db, uuid)
    viewer.require(Role.AUDIT, "recommendation", found.patient.key if found else None)
    if found is None:
        raise PageError(404, "There is no such card", "Check the id, or find the patient by MRN.")
    viewer.record("recommendation", found.patient.key, card=found.record.card)
    site = viewer.pages.site
    followed = [wording.describe(each, site.zone, found.user) for each in found.followed]
    return viewer.render(
        "recommendation.html", found=found, followed=followed, catalogue=site.catalogue.orders
    )


def export(
    viewer: Viewing,
    key: Key,
    kind: _Format,
    filters: _Filtered,
    card: Annotated[str | None, Query(pattern=r"^[0-9a-f-]{36}$")] = None,
) -> Response:
    patient = _audited(viewer, key, "export")
    with viewer.pages.database.reading() as db:
        selection = replace(_of_patient(db, patient, filters)[0], card=card)
    return _download(
        viewer, selection, kind, f"card-{card[:8]}" if card else f"patient-{patient.key}"
    )


def export_person(viewer: Viewing, person: str, kind: _Format, filters: _Filtered) -> Response:
    viewer.require(Role.AUDIT, "export")
    with viewer.pages.database.reading() as db:
        selection = _of_person(viewer, db, person, filters)
    return _download(viewer, selection, kind, f"clinician-{person}")


def _download(viewer: Viewer, selection: Selection, kind: _Format, of: str) -> Response:
    """Records an export in the audit trail, and streams it as a download.

    The file's name holds no medical record number, since browsers keep the names of downloads.
    """
    pages, (write, media_type) = viewer.pages, _FORMATS[kind]
    with pages.database.reading() as db:
        what: dict[str, Any] = {
            "selection": vars(selection),
            "patients": patients_in(db, selection),
        }
    viewer.record("export", selection.patient, card=selection.card, format=kind, **what)

    def lines() -> Iterator[str]:
        with pages.database.reading() as db:
            yield from write(db, selection, pages.site.zone)

    shown = "" if selection.show == "all" else f"-{selection.show}"
    name = (
        f"sepsis-audit-{of}{shown}-{pages.clock().astimezone(pages.site.zone):%Y%m%d-%H%M%S}.{kind}"
    )
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(lines(), media_type=media_type, headers=headers)


def _audited(viewer: Viewer, key: int, page: str) -> PatientState:
    patient = None
    with viewer.pages.database.reading() as db, suppress(NoResultFound):
        patient = patients.survivor_of(db, key)
    viewer.require(Role.AUDIT, page, patient.key if patient else None)
    if patient is None:
        raise PageError(404, "There is no such patient", "Find them by MRN.")
    return patient


def _of_patient(
    db: Connection, patient: PatientState, filters: _Filters
) -> tuple[Selection, list[str]]:
    """Returns the selection for a patient's timeline, and the ids of all users who appear in it."""
    users = audit_records.users(db, about(patients.family(db, patient.key)))
    user = _user_of(filters.who, users) if filters.who else None
    return replace(filters.selection, patient=patient.key, user_id=user), users


def _of_person(viewer: Viewer, db: Connection, person: str, filters: _Filters) -> Selection:
    """Returns the selection for a clinician's timeline.

    Without a start date it covers one week, since a clinician sees many patients.
    """
    selection = replace(filters.selection, user_id=_user_of(person, staff.everyone(db)))
    return replace(
        selection, since=selection.since or (selection.until or viewer.pages.clock()) - _LATELY
    )


def _token(user_id: str) -> str:
    """Returns a short hash of a user id, which stands for that user in URLs."""
    return hashlib.sha256(user_id.encode()).hexdigest()[:12]


def _user_of(token: str, users: list[str]) -> str:
    if user := next((each for each in users if _token(each) == token), None):
        return user
    raise PageError(404, "There is no such clinician", "Find them by name or id.")


def _people_like(db: Connection, typed: str) -> dict[str, str]:
    """Finds clinicians by id, or by words of their name in any order.

    The result maps each one's token to their name.
    """
    names, exact, words = (
        staff.all_names(db),
        users_named(db, typed),
        typed.replace(",", " ").casefold().split(),
    )
    found = (
        user
        for user in sorted(staff.everyone(db))
        if user in exact
        or (words and all(word in names.get(user, "").casefold() for word in words))
    )
    return {_token(user): wording.who(user, names) for user in list(found)[:_MOST_PEOPLE]}


def _merges(db: Connection, patient: PatientState) -> list[tuple[PatientState, datetime]]:
    """Returns each record merged into this patient, and when the service learned of the merge."""
    former = {p.id: p for p in patients.get_all(db, patients.family(db, patient.key)[1:])}
    merged = records.read_kind(RecordsMerged, db, about([p.key for p in former.values()]))
    return list(
        {
            r.event.former: (former[r.event.former], r.at)
            for r in merged
            if r.event.former in former
        }.values()
    )
