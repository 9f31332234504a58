"""A few stays of some days ago, which the service watches so that there are cases to review."""

from collections.abc import Callable
from datetime import datetime, timedelta

import httpx

from sepsis_cds.config.settings import Settings
from sepsis_cds.demo.ehr import SimulatedEhr
from sepsis_cds.demo.ward import past_stays
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.service import open_service
from sepsis_engine import HOUR, start_of_hour

_DAYS_AGO, _HOURS = 5, 10


class Hands:
    """A clock that the demo can set back."""

    def __init__(self, real: Callable[[], datetime]) -> None:
        self._real = real
        self.set_to: datetime | None = None

    def __call__(self) -> datetime:
        return self.set_to or self._real()


def live_through_the_past(settings: Settings, ehr: SimulatedEhr, clock: Hands) -> None:
    """`clock` is the EHR's. The pages of those days go to nobody, and count as delivered."""
    start = start_of_hour(clock()) - timedelta(days=_DAYS_AGO)
    stays, to_ehr = past_stays(start, _HOURS), ehr.transport()

    def route(request: httpx.Request) -> httpx.Response:
        is_page = settings.paging and str(request.url) == settings.paging.url
        return httpx.Response(200) if is_page else to_ehr.handle_request(request)

    clock.set_to = start
    for stay in stays:
        ehr.admit(stay)
    with open_service(settings, clock, httpx.MockTransport(route)) as service:
        # Without heartbeats, the days until now do not count as downtime.
        jobs = [job for job in service.jobs if job.name != "upkeep"]
        for hour in range(_HOURS + 3):
            clock.set_to = start + hour * HOUR + timedelta(minutes=1)
            for stay in stays if hour == _HOURS else ():
                ehr.discharge(stay.id, died=bool(stay.cultures))
            run_once(jobs)
            run_once(jobs)
    clock.set_to = None
