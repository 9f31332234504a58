"""The routes that begin and end a session."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from sepsis_cds.dashboard.access import Visit, Visiting
from sepsis_cds.dashboard.pages import PageError, Pages
from sepsis_cds.dashboard.smart import Identity, SignInError, Smart
from sepsis_cds.store import patients, sessions, tokens
from sepsis_cds.store.sessions import Session

_Given = Annotated[str, Query(min_length=1, max_length=16_000)]
_Printable = Annotated[str, Field(pattern=r"^[ -~]+$")]


class _Callback(BaseModel, frozen=True):
    code: _Printable
    state: _Printable
    verifier: _Printable


def sign_in_routes(pages: Pages) -> APIRouter:
    routes = pages.router(signed_in=False)
    smart = Smart(pages.service, pages.app)

    @routes.get("/launch")
    def launch(iss: _Given, launch: _Given) -> Response:
        return pages.render("shell.html", start=smart.start(iss, launch))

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
        visit = _begin(pages, smart.finish(sent.code, sent.state, sent.verifier))
        seconds = 60 * pages.app.session_minutes
        return JSONResponse({"secret": visit.secret, "home": visit.home, "seconds": seconds})

    @routes.post("/sign-out")
    def sign_out(visit: Visiting) -> Response:
        with pages.service.database.writing() as db:
            sessions.end(db, visit.secret)
        done = PageError(401, "You have signed out", "The EHR itself may still be signed in.")
        return pages.render("problem.html", problem=done)

    return routes


def _begin(pages: Pages, who: Identity) -> Visit:
    now = pages.service.clock()
    with pages.service.database.writing() as db:
        if not tokens.first_use(db, pages.app.issuer, who.nonce, who.expires):
            raise SignInError("replayed")
        patient = patients.ensure(db, who.patient_id) if who.patient_id else None
        session = Session(user_id=who.user_id, name=who.name, groups=who.groups, patient=patient)
        expires = now + timedelta(minutes=pages.app.session_minutes)
        return Visit(pages, sessions.begin(db, session, now, expires), session, refreshing=False)
