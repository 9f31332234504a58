"""The monitor's jobs. What is due is in the database, so any replica may run any of them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from sepsis_cds.audit.upkeep import upkeep
from sepsis_cds.monitor import admissions, delivery, polling, scoring
from sepsis_cds.service import Service
from sepsis_cds.store import patients
from sepsis_cds.store.outbox import Channel

_log = structlog.get_logger()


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
    with service.database.writing_one() as db:
        due = patients.claim_scores(db, service.clock(), scoring.TOGETHER)
    scoring.score(service, due)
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
    jobs: list[tuple[Callable[[Service], bool | None], int]] = [
        (upkeep, 1),
        (admissions.take_census, 1),
        (poll_next, threads),
        (score_next, 1),
        (_page_next, 2),
        (_file_next, threads),
    ]
    pool = ThreadPoolExecutor(sum(workers for _, workers in jobs))
    scheduler = BackgroundScheduler(executors={"default": pool}, timezone=UTC)
    for step, workers in jobs:
        # Each tick adds a worker while work remains, so one slow patient holds up only one.
        scheduler.add_job(
            drain, "interval", [step], seconds=1, max_instances=workers, misfire_grace_time=None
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
