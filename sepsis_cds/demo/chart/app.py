"""The mock chart's pages."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Literal

import httpx
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from cds_hooks.catalogue import Catalogue
from cds_hooks.warning_log import WarningLog
from sepsis_cds.config.settings import APP_PATH
from sepsis_cds.dashboard.formats import card_text
from sepsis_cds.demo.chart.open_chart import OpenChart
from sepsis_cds.demo.chart.pagers import Pagers
from sepsis_cds.demo.ehr import SimulatedEhr
from sepsis_cds.demo.ehr.sign_in import NURSE, STAFF_NAMES, USER
from sepsis_cds.demo.ward import MEDICATIONS
from sepsis_cds.web.server import NO_TELEMETRY
from sepsis_engine import READABLE
from sepsis_engine.text import templates

CHART_PATH = "/chart"
PAGER_PATH = "/pagers/in"

_MENU = {order.loinc: order.label for order in Catalogue.load().orderable} | MEDICATIONS
_USERS = {"doctor": USER, "nurse": NURSE}
_TEMPLATES = templates(__package__, card_text=card_text)

_Who = Literal["doctor", "nurse"]


class _Action(BaseModel, frozen=True):
    name: Literal["pick", "accept", "override", "sign", "check", "carry-out", "acknowledge"]
    value: str = ""

    def apply(self, chart: OpenChart, pagers: Pagers) -> None:
        chart.note = chart.note if self.name == "check" else None
        match self.name:
            case "pick" if self.value in _MENU:
                chart.pick(self.value, _MENU[self.value])
            case "accept":
                chart.accept(self.value)
            case "override":
                chart.override(*self.value.partition(" ")[::2])
            case "sign":
                chart.sign()
            case "check":
                chart.check()
            case "carry-out":
                chart.carry_out(self.value)
            case "acknowledge":
                note = pagers.acknowledge(self.value, chart.user)
                chart.view()
                chart.note = note


def chart_app(
    ehr: SimulatedEhr,
    base_url: str,
    service_url: str,
    hooks: httpx.Client,
    pagers: Pagers,
    warnings_of: Callable[[str], WarningLog],
) -> FastAPI:
    """Builds the web application of the mock chart.

    `hooks` is a client whose base URL is the service's `/cds-services/`. `warnings_of` returns the
    warning log for a patient's FHIR id.
    """
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    charts = {
        (patient_id, who): OpenChart(
            ehr, base_url, hooks, record, user, partial(warnings_of, patient_id)
        )
        for patient_id, record in ehr.records.items()
        for who, user in _USERS.items()
    }
    acting = threading.Lock()
    headers = {
        "Content-Security-Policy": f"default-src 'self'; frame-src 'self' {service_url}",
        "Cache-Control": "no-store",
    }

    def opened(patient_id: str, user: _Who) -> OpenChart:
        if (patient_id, user) not in charts:
            raise HTTPException(404, "there is no such patient")
        return charts[patient_id, user]

    def render(template: str, chart: OpenChart, user: _Who) -> Response:
        page = _TEMPLATES.get_template(template).render(
            chart=chart,
            patient=chart.record.patient,
            ward=[record.patient for record in ehr.records.values()],
            user=user,
            users={who: STAFF_NAMES[each] for who, each in _USERS.items()},
            pages=pagers.of(chart.record.patient.id),
            waiting={warning.episode for warning in chart.warnings().waiting},
            menu=_MENU,
            variables=READABLE,
            service_url=service_url,
        )
        return HTMLResponse(page, headers=headers)

    @app.get("/")
    def first() -> Response:
        # On the synthetic ward, the fourth patient has just arrived and has no labs yet.
        return RedirectResponse(list(ehr.records)[:4][-1])

    @app.get("/{patient_id}")
    def page(patient_id: str, user: _Who = "doctor") -> Response:
        chart = opened(patient_id, user)
        with acting:
            chart.view()
            return render("chart.html", chart, user)

    @app.post(PAGER_PATH)
    async def take_page(request: Request) -> Response:
        return Response(
            status_code=204 if pagers.receive(request.headers, await request.body()) else 401
        )

    @app.post("/{patient_id}")
    def act(patient_id: str, action: _Action, user: _Who = "doctor") -> Response:
        chart = opened(patient_id, user)
        with acting:
            action.apply(chart, pagers)
            return render("panel.html", chart, user)

    @app.get("/{patient_id}/launch")
    def launch(patient_id: str, user: _Who = "doctor") -> Response:
        """Launches the SMART app from this chart, through the link on a card if there is one."""
        links = (link for card in opened(patient_id, user).cards for link in card.get("links", ()))
        link = next(links, {"url": f"{service_url}{APP_PATH}/launch"})
        token = ehr.sign_in.launch(patient_id, link.get("appContext"), _USERS[user])
        query = {"iss": base_url, "launch": token}
        return RedirectResponse(str(httpx.URL(link["url"], params=query)))

    folders = [(__package__, "static"), ("sepsis_cds.dashboard", "static")]
    app.mount("/static", StaticFiles(packages=list(folders)))
    return app
