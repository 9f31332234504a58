"""Pagers that misbehave, over real sockets and with the real scheduler."""

import json
import queue
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from sepsis_cds import paging
from sepsis_cds.config.settings import Destination
from sepsis_cds.monitor.delivery import CALLS_AT_ONCE
from sepsis_cds.monitor.schedule import monitoring
from tests.sepsis_cds.audit.scenes import shocked
from tests.sepsis_cds.harness import START, well

_OPENINGS = {
    "/hangs": b"",
    "/trickles-headers": b"HTTP/1.1 200 OK\r\nX-Slow: ",
    "/trickles-body": b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n",
}


@contextmanager
def pagers():
    """Yields their address, and the pages that arrive. The bad ones never finish a reply."""
    arrived, stop = queue.Queue(), threading.Event()

    class Pager(BaseHTTPRequestHandler):
        def do_POST(self):
            arrived.put(
                (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            with suppress(OSError):
                self.wfile.write(_OPENINGS.get(self.path, b"HTTP/1.1 204 No Content\r\n\r\n"))
                while self.path in _OPENINGS and not stop.wait(0.02):
                    self.wfile.write(b"x" * bool(_OPENINGS[self.path]))

    with ThreadingHTTPServer(("127.0.0.1", 0), Pager) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", arrived
        finally:
            stop.set()
            server.shutdown()


def connect():
    return httpx.AsyncClient(trust_env=False)


@pytest.mark.parametrize(
    ("path", "error"),
    [("/hangs", "TimeoutError"), ("/trickles-headers", "TimeoutError"), ("/trickles-body", None)],
)
def test_a_call_ends_however_the_pager_replies(hospital, monkeypatch, path, error):
    pager = hospital(well(), paging=True).service.pages.pager
    monkeypatch.setattr(paging, "TIMEOUT_SECONDS", 0.3 if error else 60)
    with pagers() as (url, _):
        assert pager.send(connect, Destination(url=url + path), {"id": "1"}, START) == error


def test_one_units_hanging_pager_holds_up_no_other_units_page(hospital, monkeypatch):
    monkeypatch.setattr(paging, "TIMEOUT_SECONDS", 600)
    ward = [shocked(f"stuck{n}", hours=1, unit="4 West") for n in range(3 * CALLS_AT_ONCE)]
    with pagers() as (url, arrived):
        units = {"4 West": {"paging": {"url": f"{url}/hangs"}}}
        h = hospital(*ward, well(), paging={"url": f"{url}/in"}, units=units)
        object.__setattr__(h.service.pages, "connect", connect)
        h.service.runner.membership.beat(monitors=True)
        h.service.census.run()
        h.poll()
        jobs = [job._replace(seconds=0.02) for job in h.service.jobs if job.workers == 8]
        running = monitoring(jobs[-1:])
        running.__enter__()
        stuck = [arrived.get(timeout=30)[0] for _ in range(CALLS_AT_ONCE)]
        h.ehr.add("well", "lactate", 6, h.clock())
        h.poll_now("well")
        path, page = arrived.get(timeout=30)
    running.__exit__(None, None, None)
    assert (set(stuck), path, page["patient"]) == ({"/hangs"}, "/in", "well")
