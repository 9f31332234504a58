"""The monitor's jobs. What is due is in the database, so any replica may run any of them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from engine.clock import HOUR, from_seconds, start_of_hour
from sepsis_cds.audit.upkeep import upkeep
from sepsis_cds.monitor import admissions, delivery, polling, scoring
from sepsis_cds.service import Service
from sepsis_cds.store import patients
from sepsis_cds.store.outbox import Channel

_SCORE_LEASE = timedelta(minutes=1)

_log = structlog.get_logger()


class _Job(NamedTuple):
    step: Callable[[Service], bool | None]
    """True while more is due."""
    workers: int
    offset: float


def poll_next(service: Service) -> bool:
    """False when nobody is due."""
    now = service.clock()
    with service.database.writing_one() as db:
        patient = patients.claim_poll(db, now, now + service.settings.polling.interval)
    if patient:
        polling.poll(service, patient)
    return patient is not None


def score_next(service: Service) -> bool:
    """Apart from polling, so that a slow EHR cannot hold up the hour."""
    now = service.clock()
    leased = now + _SCORE_LEASE
    with service.database.writing_one() as db:
        due = patients.claim_scores(db, now, leased, scoring.TOGETHER)
    if due:
        scoring.score(service, due)
        with service.database.writing_one() as db:
            keys = [patient.key for patient in due]
            patients.release_scores(db, keys, leased, until=start_of_hour(now) + HOUR)
    # Stragglers wait for the next second, and so for company.
    return len(due) == scoring.TOGETHER


def _page_next(service: Service) -> bool:
    return delivery.deliver_next(service, Channel.PAGE)


def _file_next(service: Service) -> bool:
    return delivery.deliver_next(service, Channel.WRITE_BACK)


def run_once(service: Service) -> None:
    """All that is due now, in this thread."""
    upkeep(service)
    admissions.take_census(service)
    for step in (poll_next, score_next, _page_next, _file_next):
        while step(service):
            pass


@contextmanager
def monitoring(service: Service) -> Iterator[None]:
    """Runs the jobs in the background. On leaving, each finishes the patient it has in hand."""
    stopping = threading.Event()

    def drain(step: Callable[[Service], bool | None]) -> None:
        try:
            while not stopping.is_set() and step(service):
                pass
        except Exception:
            _log.exception("job_failed")

    threads = service.settings.polling.threads
    # Each starts later in the second than the one that gives it work.
    jobs = [
        _Job(upkeep, workers=1, offset=0),
        _Job(admissions.take_census, workers=1, offset=0),
        _Job(poll_next, workers=threads, offset=0),
        _Job(score_next, workers=1, offset=0.6),
        _Job(_page_next, workers=2, offset=0.9),
        _Job(_file_next, workers=threads, offset=0.9),
    ]
    pool = ThreadPoolExecutor(sum(job.workers for job in jobs))
    scheduler = BackgroundScheduler(executors={"default": pool}, timezone=UTC)
    for job in jobs:
        # Each tick adds a worker while work remains, so one slow patient holds up only one.
        scheduler.add_job(
            drain,
            IntervalTrigger(seconds=1, start_date=from_seconds(job.offset), timezone=UTC),
            [job.step],
            max_instances=job.workers,
            misfire_grace_time=None,
        )
    scheduler.start()
    service.metrics.role.labels("monitor").set(1)
    threading.Thread(target=_keep_ticking, args=(scheduler, stopping), daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        scheduler.shutdown()


def _keep_ticking(scheduler: BackgroundScheduler, stopping: threading.Event) -> None:
    """APScheduler goes by the wall clock, and would sit out any time that it is set back by."""
    while not stopping.wait(10):
        now = datetime.now(UTC)
        for job in scheduler.get_jobs():
            if job.next_run_time > now + timedelta(seconds=10):
                job.modify(next_run_time=now)
