"""Runs the real service and the simulated EHR, which talk to each other over loopback."""

import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Mount, Router
from starlette.types import ASGIApp

from cds_hooks.warning_log import WarningLog
from fhir_adapter.config import EhrConfig
from sepsis_cds.config.secret_files import demo_key_file
from sepsis_cds.config.settings import ServerSettings
from sepsis_cds.demo import site
from sepsis_cds.demo.chart.app import CHART_PATH, PAGER_PATH, chart_app
from sepsis_cds.demo.chart.pagers import Pagers
from sepsis_cds.demo.ehr import SimulatedEhr
from sepsis_cds.demo.ehr.dialect import ADMITTED_CLASSES
from sepsis_cds.demo.past import Hands, live_through_the_past
from sepsis_cds.demo.restarting import MakeWard, continued_ward, discharge_others
from sepsis_cds.demo.ward import SimulatedPatient
from sepsis_cds.paging import Pager
from sepsis_cds.service import Service, open_service
from sepsis_cds.store import Database, audit_records, patients
from sepsis_cds.web.server import listen, web_server
from sepsis_engine import utc_now

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Demo:
    service: Service
    ehr: SimulatedEhr
    ward: list[SimulatedPatient]
    listener: socket.socket
    mllp: socket.socket | None


@contextmanager
def open_demo(
    port: int,
    database: str | None,
    make_ward: MakeWard,
    escalate_minutes: float = 5,
    hl7_port: int | None = None,
    with_cases: bool = False,
) -> Iterator[Demo]:
    """Starts the simulated EHR, opens the service, and yields both.

    The caller must still serve the service on `Demo.listener`. If `database` is None, a temporary
    one is used and deleted when the `with` block ends.
    """
    with ExitStack() as stack:
        listener = stack.enter_context(listen(_LOOPBACK, port))
        mllp = None if hl7_port is None else stack.enter_context(listen(_LOOPBACK, hl7_port))
        ehr_listener = stack.enter_context(listen(_LOOPBACK, 0))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sepsis-cds-")))
        key_file = site.ensure_key(demo_key_file() if database else folder / "audit.key")
        database = database or f"sqlite:///{folder / 'demo.db'}"

        ward = continued_ward(database, key_file, make_ward, utc_now())
        clock = Hands(utc_now)
        ehr = SimulatedEhr(ward, clock, epic=True)
        url, ehr_url = _address(listener), _address(ehr_listener)
        base_url = f"{ehr_url}/fhir"
        hooks = httpx.Client(base_url=f"{url}/cds-services/", trust_env=False, timeout=30)
        pager = {"url": f"{ehr_url}{CHART_PATH}{PAGER_PATH}"}
        secret = site.ensure_key(folder / "paging.key")
        paging = pager | {
            "secret_file": secret,
            "escalation": pager,
            "escalate_minutes": escalate_minutes,
        }
        pagers = Pagers(Pager(secret, ()), stack.enter_context(hooks), utc_now)
        chart = chart_app(ehr, base_url, url, hooks, pagers, lambda id: _warnings(service, id))
        # As on the FHIR server, the Host header is checked against DNS rebinding.
        guarded = TrustedHostMiddleware(chart, [_LOOPBACK])
        hospital = Router([Mount(CHART_PATH, guarded), Mount("", ehr.app(base_url))])
        stack.enter_context(serving(hospital, ehr_listener))

        app = ehr.register_app(base_url, url) | {"links": {"Mock chart": f"{ehr_url}{CHART_PATH}/"}}
        units = {patient.unit for patient in ward}
        # Visitors who write their own prefetch use the standard classes.
        classes = [*ADMITTED_CLASSES, *EhrConfig.model_fields["encounter_classes"].default]
        config = ehr.config(base_url, folder, encounter_classes=classes)
        settings = site.demo_settings(
            url, config, app, database, key_file, units, paging, site.FEED if mllp else None
        )
        if with_cases and _is_new(database):
            live_through_the_past(settings, ehr, clock)
        service = stack.enter_context(open_service(settings))
        discharge_others(service.runner, ward)
        yield Demo(service, ehr, ward, listener, mllp)


def _is_new(url: str) -> bool:
    with closing(Database.open(url)) as database, database.reading() as db:
        return audit_records.first_key_id(db) is None


def _warnings(service: Service, patient_id: str) -> WarningLog:
    with service.database.reading() as db:
        patient = patients.find(db, patient_id)
    return patient.warnings if patient else WarningLog()


def _address(listener: socket.socket) -> str:
    return f"http://{_LOOPBACK}:{listener.getsockname()[1]}"


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    server = web_server(app, ServerSettings())
    # The simulated EHR dates its answers by its own clock.
    server.config.date_header = False
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
