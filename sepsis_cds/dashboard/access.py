"""Decides what a signed-in user may see in the app, and records each view in the audit trail."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NoReturn

from fastapi import Depends, Path, Request
from fastapi.responses import HTMLResponse
from sqlalchemy.exc import NoResultFound

from cds_hooks.config import Mode
from sepsis_cds.config.app import Role
from sepsis_cds.config.settings import is_among
from sepsis_cds.dashboard.pages import PageError, Pages
from sepsis_cds.store import PatientState, patients, sessions
from sepsis_cds.store.sessions import Session
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import DataViewed

_HOMES = (Role.WARD, Role.OPERATIONS, Role.AUDIT, Role.REVIEW)

# Any caller can claim to be refreshing, so the claim counts only for pages that do.
_REFRESHING_PAGES = ("ward", "patient", "operations")


@dataclass(frozen=True)
class Viewer:
    pages: Pages
    secret: str
    session: Session
    refreshing: bool
    """Whether the request is a page refreshing itself, and not a person opening it."""

    @cached_property
    def roles(self) -> frozenset[Role]:
        """Returns the viewer's roles.

        They are read from the settings for each request, so that a removed role ends at once. A
        session that was launched from one patient's chart keeps only the validation role.
        """
        roles = self.pages.app.roles_of(self.session.user_id, self.session.groups)
        return roles if self.session.patient is None else roles & {Role.VALIDATION}

    @cached_property
    def _units(self) -> list[str] | None:
        return self.pages.app.units_of(self.session.user_id, self.session.groups)

    def covers(self, unit: str | None) -> bool:
        """Returns whether the viewer's ward role, if they have it, extends to this unit."""
        return self._units is None or is_among(unit, self._units)

    @property
    def home(self) -> str:
        if self.session.patient is not None:
            return f"{self.pages.base}/patients/{self.session.patient}"
        return f"{self.pages.base}/{next((r for r in _HOMES if r in self.roles), Role.WARD)}"

    def sees_scores(self, mode: Mode) -> bool:
        return mode is Mode.LIVE or (mode is Mode.SILENT and Role.VALIDATION in self.roles)

    def require(self, role: Role, page: str, patient: int | None = None) -> None:
        if role not in self.roles:
            self._refuse(page, role, patient)

    def patient(self, key: int) -> PatientState:
        """Returns the patient with this key if the viewer may see them, or else raises `PageError`.

        A viewer may see the patient whose chart launched the app or, with the ward role, anyone on
        their ward list.
        """
        launched = self.session.patient
        with self.pages.database.reading() as db:
            try:
                patient = patients.survivor_of(db, key)
            except NoResultFound:
                patient = None
            own = launched and patients.survivor_of(db, launched).key
        if patient and patient.key == own:
            return patient
        if Role.WARD not in self.roles:
            self._refuse("patient", Role.WARD, patient.key if patient else None)
        if patient is None or not patient.is_watched or not self.covers(patient.unit):
            self.record("patient", patient.key if patient else None, outcome="refused")
            raise PageError(
                404, "Not on your ward list", "This patient has left, or is on another unit."
            )
        return patient

    def record(
        self,
        page: str,
        patient: int | None = None,
        marks: Collection[object] = (),
        *,
        outcome: Literal["shown", "refused"] = "shown",
        card: str | None = None,
        **details: Any,
    ) -> None:
        """Records a view in the audit trail. Call this before serving the page.

        `marks` identify what the page shows. An automatic refresh is recorded only if it shows a
        mark that this session has not been shown before.
        """
        new = {f"{page} {mark}" for mark in (f"of {patient}", *marks)} - self.session.audited
        if self.refreshing and page in _REFRESHING_PAGES and outcome == "shown" and not new:
            return
        access: Any = "sign_in" if self.session.patient is None else "launch"
        viewed = DataViewed(page=page, outcome=outcome, access=access, **details)
        with self.pages.database.writing() as db:
            if new and outcome == "shown":
                audited = {"audited": self.session.audited | new}
                sessions.save(db, self.secret, self.session.model_copy(update=audited))
            entry = Entry(viewed, patient, self.session.user_id, card)
            self.pages.chain.append(db, self.pages.clock(), [entry])

    def render(self, template: str, /, **context: object) -> HTMLResponse:
        return self.pages.render(template, viewer=self, **context)

    def _refuse(self, page: str, role: Role, patient: int | None = None) -> NoReturn:
        self.record(page, patient, outcome="refused")
        text = "This window was opened from one patient's chart, and shows that patient only."
        if self.session.patient is None:
            text = f"It needs the {role} role. Ask IT to grant that to {self.session.user_id}."
        raise PageError(403, "You may not open this page", text)


def _viewer(request: Request) -> Viewer:
    pages: Pages = request.app.state.pages
    secret = request.headers.get("Authorization", "").removeprefix("Bearer ")
    with pages.database.reading() as db:
        session = sessions.find(db, secret, pages.clock())
    if session is None:
        text = "Sign in again, or reopen this page from the patient's chart."
        raise PageError(401, "Your session has ended", text)
    request.state.viewer = viewer = Viewer(pages, secret, session, "X-Refresh" in request.headers)
    return viewer


Viewing = Annotated[Viewer, Depends(_viewer)]
Key = Annotated[int, Path(ge=1, lt=2**31)]
"""A patient's key in the store. Unlike a FHIR id or an MRN, it may appear in an address."""
