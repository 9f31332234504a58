"""Joins the app to the web application."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from sepsis_cds.dashboard import audit_pages, patient
from sepsis_cds.dashboard.access import Visiting
from sepsis_cds.dashboard.links import PREFIX
from sepsis_cds.dashboard.operations import operations
from sepsis_cds.dashboard.pages import Pages
from sepsis_cds.dashboard.sign_in import sign_in_routes
from sepsis_cds.dashboard.ward import ward
from sepsis_cds.service import Service


def add_app(app: FastAPI, service: Service) -> None:
    if service.settings.app is None:
        return
    app.state.pages = pages = Pages(service, service.settings.app)
    routes = pages.router()
    routes.get("/")(_home)
    routes.get("/ward")(ward)
    routes.get("/patients/{key}")(patient.patient_page)
    routes.get("/patients/{key}/what-if")(patient.what_if_parts)
    routes.post("/patients/{key}/resume")(patient.resume_alerts)
    routes.get("/operations")(operations)
    routes.get("/audit")(audit_pages.audit_home)
    routes.post("/audit")(audit_pages.search)
    routes.get("/audit/patients/{key}")(audit_pages.patient_timeline)
    routes.get("/audit/patients/{key}/export.{kind}")(audit_pages.export)
    routes.get("/audit/cards/{uuid}")(audit_pages.one_recommendation)
    app.include_router(routes)
    app.include_router(sign_in_routes(pages))
    app.mount(f"{PREFIX}/static", StaticFiles(packages=[(__package__, "static")]))

    @app.get("/", include_in_schema=False)
    @app.get(PREFIX, include_in_schema=False)
    def front_door() -> RedirectResponse:
        return RedirectResponse(f"{service.settings.public_url}{PREFIX}/")


def _home(visit: Visiting) -> RedirectResponse:
    return RedirectResponse(visit.home)
