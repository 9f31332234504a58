"""Runs the monitor's jobs. What is due is in the database, so any replica may run any."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from sepsis_engine import from_seconds

_log = structlog.get_logger()


class Job(NamedTuple):
    name: str
    step: Callable[[], bool | None]
    """The function that does a little of the work, and returns True while more is due."""
    workers: int = 1
    seconds: float = 1
    """How often the job looks for work."""
    offset: float = 0
    """How many seconds into each period the job starts, to follow the job that gives it work."""
    stop: Callable[[], None] = lambda: None


def run_once(jobs: Sequence[Job]) -> None:
    """Runs each job in this thread until it has nothing more that is due."""
    for job in jobs:
        while job.step():
            pass


@contextmanager
def monitoring(jobs: Sequence[Job]) -> Iterator[None]:
    """Runs the jobs in the background. On leaving, each finishes the patient it has in hand."""
    stopping = threading.Event()

    def drain(job: Job) -> None:
        try:
            while not stopping.is_set() and job.step():
                pass
        except Exception:
            _log.exception("job_failed", job=job.name)

    pool = ThreadPoolExecutor(sum(job.workers for job in jobs))
    scheduler = BackgroundScheduler(executors={"default": pool}, timezone=UTC)
    for job in jobs:
        # Each tick adds a worker while work remains, so one slow patient holds up only one.
        ticks = IntervalTrigger(
            seconds=job.seconds, start_date=from_seconds(job.offset), timezone=UTC
        )
        scheduler.add_job(drain, ticks, [job], max_instances=job.workers, misfire_grace_time=None)
    scheduler.start()
    threading.Thread(target=_keep_ticking, args=(scheduler, stopping), daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        scheduler.shutdown()
        for job in jobs:
            try:
                job.stop()
            except Exception:
                _log.exception("job_failed", job=job.name)


def _keep_ticking(scheduler: BackgroundScheduler, stopping: threading.Event) -> None:
    """Keeps the jobs running when the wall clock is set back.

    APScheduler goes by that clock, and would otherwise wait until it had caught up again.
    """
    while not stopping.wait(10):
        now = datetime.now(UTC)
        for job in scheduler.get_jobs():
            if job.next_run_time > now + timedelta(seconds=10):
                job.modify(next_run_time=now)
