"""Joins the app to the web application."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from sepsis_cds.config.settings import APP_PATH
from sepsis_cds.dashboard import audit_pages
from sepsis_cds.dashboard.access import Viewing
from sepsis_cds.dashboard.operations import operations
from sepsis_cds.dashboard.pages import Pages
from sepsis_cds.dashboard.patient import PatientPages, resume_alerts
from sepsis_cds.dashboard.sign_in import sign_in_routes
from sepsis_cds.dashboard.smart import Smart
from sepsis_cds.dashboard.ward import ward


def add_app(app: FastAPI, pages: Pages, patient: PatientPages, smart: Smart) -> None:
    app.state.pages = pages
    routes = pages.router()
    routes.get("/")(_home)
    routes.get("/ward")(ward)
    routes.get("/patients/{key}")(patient.page)
    routes.get("/patients/{key}/what-if")(patient.what_if_parts)
    routes.post("/patients/{key}/resume")(resume_alerts)
    routes.get("/operations")(operations)
    routes.get("/audit")(audit_pages.audit_home)
    routes.post("/audit")(audit_pages.search)
    routes.get("/audit/patients/{key}")(audit_pages.patient_timeline)
    routes.get("/audit/patients/{key}/export.{kind}")(audit_pages.export)
    routes.get("/audit/cards/{uuid}")(audit_pages.one_recommendation)
    app.include_router(routes)
    app.include_router(sign_in_routes(pages, smart))
    app.mount(f"{APP_PATH}/static", StaticFiles(packages=[(__package__, "static")]))

    @app.get("/", include_in_schema=False)
    @app.get(APP_PATH, include_in_schema=False)
    def front_door() -> RedirectResponse:
        return RedirectResponse(f"{pages.settings.app_url}/")


def _home(viewer: Viewing) -> RedirectResponse:
    return RedirectResponse(viewer.home)
