"""The real service and the simulated EHR, talking over loopback."""

import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import httpx
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Mount, Router
from starlette.types import ASGIApp

from fhir_adapter.config import EhrConfig
from sepsis_cds.config.secret_files import demo_key_file
from sepsis_cds.config.settings import ServerSettings
from sepsis_cds.demo import site
from sepsis_cds.demo.chart.app import CHART_PATH, chart_app
from sepsis_cds.demo.ehr import SimulatedEhr
from sepsis_cds.demo.ehr.dialect import ADMITTED_CLASSES
from sepsis_cds.demo.ward import SimulatedPatient
from sepsis_cds.service import Service, open_service
from sepsis_cds.web.server import listen, web_server
from sepsis_engine import utc_now

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Demo:
    service: Service
    ehr: SimulatedEhr
    ward: list[SimulatedPatient]
    listener: socket.socket


@contextmanager
def open_demo(
    port: int, database: str | None, make_ward: Callable[[datetime], list[SimulatedPatient]]
) -> Iterator[Demo]:
    """Without a database, nothing outlasts the block. The service is not yet answering."""
    with ExitStack() as stack:
        listener = stack.enter_context(listen(_LOOPBACK, port))
        ehr_listener = stack.enter_context(listen(_LOOPBACK, 0))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sepsis-cds-")))
        key_file = site.ensure_key(demo_key_file() if database else folder / "audit.key")
        database = database or f"sqlite:///{folder / 'demo.db'}"

        ward = make_ward(site.ward_start(database, key_file, utc_now()))
        ehr = SimulatedEhr(ward, utc_now, epic=True)
        url, ehr_url = _address(listener), _address(ehr_listener)
        base_url = f"{ehr_url}/fhir"
        hooks = httpx.Client(base_url=f"{url}/cds-services/", trust_env=False, timeout=30)
        chart = chart_app(ehr, base_url, url, stack.enter_context(hooks))
        # As for the FHIR server, no other site may reach the chart by renaming loopback.
        guarded = TrustedHostMiddleware(chart, [_LOOPBACK])
        hospital = Router([Mount(CHART_PATH, guarded), Mount("", ehr.app(base_url))])
        stack.enter_context(serving(hospital, ehr_listener))

        app = ehr.register_app(base_url, url) | {"links": {"Mock chart": f"{ehr_url}{CHART_PATH}/"}}
        units = {patient.unit for patient in ward}
        # Visitors who write their own prefetch use the standard classes.
        classes = [*ADMITTED_CLASSES, *EhrConfig.model_fields["encounter_classes"].default]
        config = ehr.config(base_url, folder, encounter_classes=classes)
        settings = site.demo_settings(url, config, app, database, key_file, units)
        yield Demo(stack.enter_context(open_service(settings)), ehr, ward, listener)


def _address(listener: socket.socket) -> str:
    return f"http://{_LOOPBACK}:{listener.getsockname()[1]}"


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    server = web_server(app, ServerSettings())
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
