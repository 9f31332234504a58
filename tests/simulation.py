"""The adapter joined to the simulated EHR, in this process or over loopback."""

import socket
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache

import httpx
import uvicorn

from fhir_adapter.config import EhrConfig
from fhir_adapter.ehr import Ehr
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from sepsis_cds.demo.ward import synthetic_ward

NOW = datetime(2026, 3, 2, 14, 20, 30, tzinfo=UTC)
BASE = "https://ehr.invalid/fhir"
SHOCK, SEPTIC, TREATED, ARRIVAL, STALE, CHILD = (f"synthetic-0{n}" for n in range(1, 7))


@cache
def small_ward():
    return synthetic_ward(NOW, size=6, future_hours=4)


def readings_in(resources):
    results = ObservationReader(CodeMap.load()).read_all(resources)
    return sorted(reading for result in results for reading in result.readings())


def answered_by(handler, **settings):
    """An Ehr whose every request goes to a function, which returns JSON or a Response."""

    def answer(request):
        reply = handler(request)
        return reply if isinstance(reply, httpx.Response) else httpx.Response(200, json=reply)

    table = {"base_url": BASE, "zone": "UTC", "auth": {"kind": "none"}, "requests_per_second": 1e6}
    config = EhrConfig.model_validate(table | settings)
    return Ehr(config, clock=lambda: NOW, transport=httpx.MockTransport(answer))


def bundle(*resources, following=None, **more):
    links = {"link": [{"relation": "next", "url": following}]} if following else {}
    return {"resourceType": "Bundle", "entry": [{"resource": r} for r in resources]} | links | more


@contextmanager
def served(simulated, **tls):
    """Yields the base address of the simulated EHR on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        base = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}/api/FHIR/R4"
        config = uvicorn.Config(
            simulated.app(base), log_config=None, access_log=False, date_header=False, **tls
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield base
        finally:
            server.should_exit = True
            thread.join()
