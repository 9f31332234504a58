"""Adds the app's routes to the web application."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from sepsis_cds.config.settings import APP_PATH
from sepsis_cds.dashboard import audit_pages
from sepsis_cds.dashboard.access import Viewing
from sepsis_cds.dashboard.episodes import answer_warning
from sepsis_cds.dashboard.operations import operations
from sepsis_cds.dashboard.pages import PageError, Pages
from sepsis_cds.dashboard.patient import PatientPages
from sepsis_cds.dashboard.review import ReviewPages
from sepsis_cds.dashboard.sign_in import sign_in_routes
from sepsis_cds.dashboard.smart import Smart
from sepsis_cds.dashboard.trend import trend_page
from sepsis_cds.dashboard.ward import ward


def add_app(
    app: FastAPI, pages: Pages, patient: PatientPages, review: ReviewPages, smart: Smart
) -> None:
    app.state.pages = pages
    routes = pages.router()
    routes.get("/")(_home)
    routes.get("/ward")(ward)
    routes.get("/patients/{key}")(patient.page)
    routes.get("/patients/{key}/what-if")(patient.what_if_parts)
    routes.post("/patients/{key}/answer")(answer_warning)
    routes.get("/operations")(operations)
    routes.get("/audit")(audit_pages.audit_home)
    routes.post("/audit")(audit_pages.search)
    routes.get("/audit/patients/{key}")(audit_pages.patient_timeline)
    routes.get("/audit/patients/{key}/export.{kind}")(audit_pages.export)
    routes.get("/audit/people/{person}")(audit_pages.person_timeline)
    routes.get("/audit/people/{person}/export.{kind}")(audit_pages.export_person)
    routes.get("/audit/cards/{uuid}")(audit_pages.one_recommendation)
    routes.get("/review")(review.week)
    routes.post("/review/stays")(review.stays_of)
    routes.get("/review/trend")(trend_page)
    routes.get("/review/patients/{key}/{stay}")(review.case)
    routes.post("/review/patients/{key}/{stay}")(review.give_verdict)
    app.include_router(routes)
    app.include_router(sign_in_routes(pages, smart))
    app.mount(f"{APP_PATH}/static", StaticFiles(packages=[(__package__, "static")]))
    elsewhere = pages.router(signed_in=False)
    elsewhere.get("/{mistyped:path}")(_no_such_page)
    app.include_router(elsewhere)

    @app.get("/", include_in_schema=False)
    @app.get(APP_PATH, include_in_schema=False)
    def front_door() -> RedirectResponse:
        return RedirectResponse(f"{pages.settings.app_url}/")


def _home(viewer: Viewing) -> RedirectResponse:
    return RedirectResponse(viewer.home)


def _no_such_page() -> None:
    raise PageError(404, "There is no such page", "Check the address, or go back.")
