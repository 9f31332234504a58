"""The hospital's pagers, each of which can be down, hang, trickle or lose its reply."""

import json
from datetime import timedelta

import httpx

from sepsis_cds.paging import TIMEOUT_SECONDS

FIRST = {"4 West": "/west", "East ICU": "/east"}
SECOND = {"4 West": "/west-charge"}
PATHS = ("/in", "/rapid-response", *FIRST.values(), *SECOND.values())


def path_for(unit, escalation):
    return SECOND.get(unit, "/rapid-response") if escalation else FIRST.get(unit, "/in")


class Pagers:
    def __init__(self, day):
        self.day, self.received, self._hanging = day, [], 0

    def is_up(self, path):
        return all(
            self.day.faults.get(name) not in (path, "all") for name in ("pager_down", "pager_hangs")
        )

    def receive(self, request, replica):
        day, path = self.day, request.url.path
        day.oracle.saw_page(json.loads(request.content), path)
        if day.faults.get("pager_hangs") in (path, "all"):
            self._hang(replica)
            raise httpx.ReadTimeout("simulated", request=request)
        if not self.is_up(path):
            return httpx.Response(503)
        self.received.append(request)
        day.oracle.delivered(json.loads(request.content), path)
        if "pager_loses_replies" in day.faults and day.rng.random() < 0.5:
            raise httpx.ReadError("simulated", request=request)
        return httpx.Response(
            200, content=self._trickle() if "pager_trickles" in day.faults else b""
        )

    def _hang(self, replica):
        """The service's other workers go on while this one waits for its time-out."""
        self._hanging += 1
        try:
            while self._hanging < 20 and replica.service.pages.send_next():
                pass
        finally:
            self._hanging -= 1
        self.day.now += timedelta(seconds=TIMEOUT_SECONDS * (not self._hanging))

    async def _trickle(self):
        """Whoever waits for this body waits for five minutes."""
        self.day.now += timedelta(minutes=5)
        yield b"ok"
