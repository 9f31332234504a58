"""The mock chart's pages."""

import threading
from typing import Literal

import httpx
from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from cds_hooks.catalogue import Catalogue
from sepsis_cds.config.settings import APP_PATH
from sepsis_cds.dashboard.formats import card_text
from sepsis_cds.demo.chart.open_chart import OpenChart
from sepsis_cds.demo.ehr import SimulatedEhr
from sepsis_engine import READABLE
from sepsis_engine.text import templates

CHART_PATH = "/chart"

_MENU = {order.loinc: order.label for order in Catalogue.load().orderable}
_TEMPLATES = templates(__package__, card_text=card_text)


class _Action(BaseModel, frozen=True):
    name: Literal["pick", "accept", "override", "sign", "check"]
    value: str = ""

    def apply(self, chart: OpenChart) -> None:
        match self.name:
            case "pick" if self.value in _MENU:
                chart.pick(self.value, _MENU[self.value])
            case "accept":
                chart.accept(self.value)
            case "override":
                chart.override(self.value)
            case "sign":
                chart.sign()
            case "check":
                chart.check()


def chart_app(ehr: SimulatedEhr, base_url: str, service_url: str, hooks: httpx.Client) -> FastAPI:
    """`hooks` has the service's `/cds-services/` as its base."""
    app = FastAPI(openapi_url=None)
    charts = {id_: OpenChart(ehr, base_url, hooks, record) for id_, record in ehr.records.items()}
    acting = threading.Lock()
    headers = {
        "Content-Security-Policy": f"default-src 'self'; frame-src 'self' {service_url}",
        "Cache-Control": "no-store",
    }

    def opened(patient_id: str) -> OpenChart:
        if patient_id not in charts:
            raise HTTPException(404, "there is no such patient")
        return charts[patient_id]

    def render(template: str, chart: OpenChart) -> Response:
        page = _TEMPLATES.get_template(template).render(
            chart=chart,
            patient=chart.record.patient,
            ward=[record.patient for record in ehr.records.values()],
            menu=_MENU,
            variables=READABLE,
            service_url=service_url,
        )
        return HTMLResponse(page, headers=headers)

    @app.get("/")
    def first() -> Response:
        # On the synthetic ward, the fourth patient has just arrived and has no labs yet.
        return RedirectResponse(list(charts)[:4][-1])

    @app.get("/{patient_id}")
    def page(patient_id: str) -> Response:
        with acting:
            opened(patient_id).view()
            return render("chart.html", opened(patient_id))

    @app.post("/{patient_id}")
    def act(patient_id: str, action: _Action) -> Response:
        chart = opened(patient_id)
        with acting:
            action.apply(chart)
            return render("panel.html", chart)

    @app.get("/{patient_id}/launch")
    def launch(patient_id: str) -> Response:
        """By the link on the card, where there is one."""
        links = (link for card in opened(patient_id).cards for link in card.get("links", ()))
        link = next(links, {"url": f"{service_url}{APP_PATH}/launch"})
        token = ehr.sign_in.launch(patient_id, link.get("appContext"))
        query = {"iss": base_url, "launch": token}
        return RedirectResponse(str(httpx.URL(link["url"], params=query)))

    folders = [(__package__, "static"), ("sepsis_cds.dashboard", "static")]
    app.mount("/static", StaticFiles(packages=list(folders)))
    return app
