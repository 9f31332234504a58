"""Sending the pages and write-backs that are owed."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

import httpx
import structlog

from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from sepsis_cds.config.settings import LONGEST_ESCALATION
from sepsis_cds.paging import Pager
from sepsis_cds.state import filings, pages
from sepsis_cds.state.events import Event, FilingTried, PageTried, Tick
from sepsis_cds.state.locating import Locator
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import PatientState, patients
from sepsis_cds.store.work import WRITE_BACK, Claim, page_to

CALLS_AT_ONCE = 4
"""The most pages that may be on their way to one destination at once.

The limit keeps a destination that hangs from taking more threads.
"""

_PAGE_LEASE, _FILING_LEASE = timedelta(seconds=30), timedelta(minutes=5)
_JUST_LOCATED = timedelta(seconds=30)

_log = structlog.get_logger()


@dataclass(frozen=True)
class PageJob:
    runner: Runner
    locator: Locator
    pager: Pager
    connect: Callable[[], httpx.AsyncClient]
    _calls: Counter[str] = field(default_factory=Counter)
    _claiming: threading.Lock = field(default_factory=threading.Lock)

    def send_next(self) -> bool:
        """Sends one page, and returns False when none is due."""
        kinds = {page_to(to.url) for to in self.runner.setup.settings.destinations.values()}
        with self._claiming:
            free = sorted(kind for kind in kinds if self._calls[kind] < CALLS_AT_ONCE)
            claimed = self.runner.claim(Claim(free, _PAGE_LEASE, LONGEST_ESCALATION))
            self._calls.update(claimed.values())
        try:
            for key, kind in claimed.items():
                self.runner.commit(key, *self._send(key, kind), finished=kind)
        finally:
            with self._claiming:
                self._calls.subtract(claimed.values())
        return bool(claimed)

    def _send(self, key: int, kind: str) -> list[Event]:
        runner = self.runner
        # The Tick puts an escalation whose time has come on record, before it is sent.
        patient = runner.commit(key, *self._whereabouts(runner.get(key)), Tick())
        now = runner.clock()
        unsent = (page for page in patient.warnings.pages if not page.delivered)
        due = (p for p in unsent if page_to(p.to or "") == kind and pages.next_try(p, now) <= now)
        if (page := next(due, None)) is None:
            return []
        to = runner.setup.settings.destination(patient.unit, page.escalation)
        assert to
        payload = pages.payload(patient, page, runner.setup)
        if error := self.pager.send(self.connect, to, payload, now):
            _log.warning("delivery_failed", channel="page", kind=error)
        return [PageTried(page, payload, error)]

    def _whereabouts(self, patient: PatientState) -> list[Event]:
        """Checks where the patient is before a page is sent, and returns the events that say so.

        A patient who was well may have moved or left since their Encounter was last read. A failed
        check does not hold up the page.
        """
        read = patient.whereabouts.read
        deadline = self.runner.setup.settings.polling.hook_deadline_seconds
        if not (read and abs(self.runner.clock() - read) < _JUST_LOCATED):
            with self.runner.database.reading() as db:
                former = patients.former_ids(db, [patient])[patient.key]
            with suppress(EhrError):
                return self.locator.follow(patient, former, deadline)
        return []


@dataclass(frozen=True)
class WriteBackJob:
    runner: Runner
    ehr: Ehr

    def file_next(self) -> bool:
        """Files one score, and returns False when none is due."""
        runner = self.runner
        claimed = runner.claim(Claim([WRITE_BACK], _FILING_LEASE, filings.LONGEST_RETRY))
        for key in claimed:
            patient, now, tried = runner.commit(key, Tick()), runner.clock(), []
            for filing in [f for f in patient.filings if filings.next_try(f, now) <= now][:1]:
                try:
                    self.ehr.write_back(filing.score)
                except EhrError as error:
                    _log.warning("delivery_failed", channel=WRITE_BACK, kind=error.kind)
                    tried.append(FilingTried(filing.score.id, error.kind))
                else:
                    tried.append(FilingTried(filing.score.id, None))
            runner.commit(key, *tried, finished=WRITE_BACK)
        return bool(claimed)
