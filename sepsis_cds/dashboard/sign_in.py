"""The routes that begin and end a session."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from sepsis_cds.dashboard.access import Viewer, Viewing
from sepsis_cds.dashboard.pages import PageError, Pages
from sepsis_cds.dashboard.smart import Identity, SignInError, Smart
from sepsis_cds.store import patients, sessions, staff
from sepsis_cds.store.sessions import Session
from sepsis_cds.trail import seals

_Given = Annotated[str, Query(min_length=1, max_length=16_000)]
_Printable = Annotated[str, Field(pattern=r"^[ -~]+$")]


class _Callback(BaseModel, frozen=True):
    code: _Printable
    state: _Printable
    verifier: _Printable


def sign_in_routes(pages: Pages, smart: Smart) -> APIRouter:
    routes = pages.router(signed_in=False)

    @routes.get("/launch")
    def launch(iss: _Given, launch: _Given) -> Response:
        return pages.render("shell.html", start=smart.start(iss, launch), launched=True)

    @routes.get("/sign-in")
    def sign_in() -> Response:
        return pages.render("shell.html", start=smart.start())

    @routes.get("/callback")
    def callback(code: str | None = None) -> Response:
        if not code:
            raise PageError(403, "Sign-in failed", "The EHR did not allow the sign-in.")
        return pages.render("shell.html", callback=True)

    @routes.post("/session")
    def begin(sent: _Callback) -> Response:
        viewer = _begin(pages, smart.finish(sent.code, sent.state, sent.verifier))
        seconds = 60 * pages.app.session_minutes
        return JSONResponse({"secret": viewer.secret, "home": viewer.home, "seconds": seconds})

    @routes.post("/sign-out")
    def sign_out(viewer: Viewing) -> Response:
        with pages.database.writing() as db:
            sessions.end(db, viewer.secret)
        done = PageError(401, "You have signed out", "The EHR itself may still be signed in.")
        return pages.render("problem.html", problem=done)

    return routes


def _begin(pages: Pages, who: Identity) -> Viewer:
    now = pages.clock()
    with pages.database.writing() as db:
        if not sessions.first_use(db, pages.app.issuer, who.nonce, who.expires):
            raise SignInError("replayed")
        patient = patients.ensure(db, who.patient_id) if who.patient_id else None
        session = Session(user_id=who.user_id, name=who.name, groups=who.groups, patient=patient)
        expires = now + timedelta(minutes=pages.app.session_minutes)
        secret = sessions.begin(db, session, now, expires)
        staff.remember_user(db, who.user_id, now)
        pages.chain.append(db, now, seals.name_staff(db, who.user_id, who.name or ""))
    return Viewer(pages, secret, session, refreshing=False)
