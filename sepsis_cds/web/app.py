"""The web application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC
from importlib.metadata import version

from apscheduler.schedulers.background import BackgroundScheduler
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from sepsis_cds.dashboard.pages import Pages
from sepsis_cds.dashboard.patient import PatientPages
from sepsis_cds.dashboard.review import ReviewPages
from sepsis_cds.dashboard.routes import add_app
from sepsis_cds.dashboard.smart import Smart
from sepsis_cds.service import Service
from sepsis_cds.state.membership import BEAT
from sepsis_cds.web.gate import Gate
from sepsis_cds.web.hooks import hook_routes
from sepsis_cds.web.middleware import Guard, handle_errors
from sepsis_cds.web.operations import WardMetrics, operations_routes
from sepsis_cds.web.pager import pager_routes
from sepsis_cds.web.server import NO_TELEMETRY


def create_app(
    service: Service,
    *,
    hooks: bool = True,
    monitor: bool = True,
    notice: str | None = None,
    without_authentication: bool = False,
) -> FastAPI:
    """Builds the web application, with the routes for this process's roles.

    `notice` is a text that marks every card. Only the demo runs without authentication.
    """
    settings, database, clock = service.settings, service.database, service.clock
    runner = service.runner
    gate = Gate(settings, database, service.chain, clock, service.http, service.metrics)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        scheduler = BackgroundScheduler(timezone=UTC)
        scheduler.add_job(gate.tidy, "cron", second=0, misfire_grace_time=None)
        scheduler.add_job(runner.membership.beat, "interval", seconds=BEAT.seconds)
        scheduler.start()
        yield
        scheduler.shutdown()
        gate.tidy()

    app = FastAPI(
        title="sepsis-cds",
        version=version("sepsis-cds"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry=NO_TELEMETRY,
    )
    ward = WardMetrics(settings, database, clock, service.ehr.http)
    app.include_router(operations_routes(database, service.ehr.http, service.metrics, ward))
    if monitor:
        service.metrics.role.labels("monitor").set(1)
    if hooks:
        service.metrics.role.labels("api").set(1)
        app.include_router(
            hook_routes(service.answerer, None if without_authentication else gate, notice)
        )
    if hooks and service.pages:
        app.include_router(pager_routes(service.pages.pager, runner, gate))
    if hooks and settings.app:
        pages = Pages(settings.app, runner)
        smart = Smart(settings, settings.app, service.http, clock)
        add_app(app, pages, PatientPages(service.ehr), ReviewPages(service.cases), smart)

    @app.get("/.well-known/jwks.json")
    def public_keys() -> dict[str, object]:
        """Returns the public keys with which the EHR checks this service's requests for tokens."""
        return dict(service.ehr.jwks())

    handle_errors(app)
    app.add_middleware(Guard, hook_seconds=service.metrics.hook_seconds)
    # CORS is added last, so that it is outermost and errors carry its headers too.
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.trust.origins,
        allow_methods=("GET", "POST"),
        allow_headers=("Authorization", "Content-Type"),
        allow_private_network=True,
    )
    return app
