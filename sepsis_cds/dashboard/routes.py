"""Joins the app to the web application."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from sepsis_cds.dashboard.links import PREFIX
from sepsis_cds.service import Service


def add_app(app: FastAPI, service: Service) -> None:
    if service.settings.app is None:
        return
    app.mount(f"{PREFIX}/static", StaticFiles(packages=[(__package__, "static")]))
