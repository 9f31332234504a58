"""Reading one patient's chart from the EHR, for a poll or a sweep.

Each read overlaps the last in place of keeping a cursor, because EHRs date results in the past.
"""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import pairwise
from threading import Event as Flag
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from fhir_adapter.client import EhrError, Found
from fhir_adapter.ehr import Ehr
from fhir_adapter.pacing import Deadline
from fhir_adapter.past import Past
from fhir_adapter.related import is_contained
from fhir_adapter.results import Refusal, Result, is_from_feed
from sepsis_cds.ingest.observations import Batch
from sepsis_cds.state.advance import advance
from sepsis_cds.state.events import ChartRead, Event
from sepsis_cds.state.history import needs_past
from sepsis_cds.state.locating import Locator, unless_gone
from sepsis_cds.state.reads import gap_of_read, needs_context, needs_whole_window
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import PatientState, leases
from sepsis_cds.store.readings import Digests
from sepsis_engine import HOUR
from sepsis_engine.finding import Gap

_VANISHED = Refusal("vanished", "the EHR no longer has it")
_OF_SIZE = ("timeout", "too_large", "paging", "incomplete")
"""The kinds of failure that a search over a shorter period may avoid."""
_SLICE = 6 * HOUR
_EXTRAS = "extra_categories"

_log = structlog.get_logger()


class Due(NamedTuple):
    """A patient who has been claimed, with what the store holds of them."""

    patient: PatientState
    former: set[str]
    held: Digests
    sweep: bool


class ReadOutcome(NamedTuple):
    due: Due
    read: ChartRead
    located: list[Event]
    batch: Batch = Batch()


@dataclass(frozen=True)
class ChartReader:
    runner: Runner
    ehr: Ehr
    locator: Locator
    _extras_matter: Flag = field(default_factory=Flag)
    """Whether polls must search Epic's extra categories too.

    It is set once an extra category has held a value that no other search finds.
    """

    def start_of(self, patient: PatientState, now: datetime, sweep: bool) -> datetime:
        """Returns the earliest time that a poll or sweep of this patient must read from."""
        start, polled = self.runner.observations.window_start(patient, now), patient.reads.polled
        if sweep or polled is None or needs_whole_window(patient, now):
            return start
        return max(start, polled - self.runner.setup.settings.polling.overlap_hours * HOUR)

    def recall_extras(self, db: Connection) -> None:
        """Learns from the database whether every search must include the extra categories.

        Another replica, or this one before a restart, may have found that they matter.
        """
        if not self._extras_matter.is_set() and leases.last_success(db, _EXTRAS):
            self._extras_matter.set()

    def read(self, due: Due) -> ReadOutcome:
        """Locates the patient and reads their chart, and returns what is to be committed.

        It never raises. A failure is returned as a failed read, together with whatever had been
        learned of where the patient is.
        """
        began, located = self.runner.clock(), list[Event]()
        event = "sweep_failed" if due.sweep else "poll_failed"
        try:
            located = self._locate(due, began)
            return self._read(due, located, began)
        except EhrError as error:
            kind = error.kind
            _log.warning(event, kind=kind, remedy=error.remedy)
        except Exception:
            kind = "internal"
            _log.exception(event, kind=kind)
        return ReadOutcome(due, failure(due, began, kind), located)

    def _locate(self, due: Due, now: datetime) -> list[Event]:
        patient, reads = due.patient, due.patient.reads
        is_monitored = self.runner.setup.is_monitored(patient)
        whole = is_monitored and (due.sweep or needs_whole_window(patient, now))
        # After a failure the Patient is read again, since a failure may be how a merge first shows.
        if whole or reads.error or not (patient.encounter and patient.profile):
            return self.locator.locate(patient, due.former)
        in_doubt = reads.asked or patient.whereabouts.is_unconfirmed(now) or not is_monitored
        return (
            self.locator.follow(patient, due.former)
            if in_doubt or needs_context(patient, now)
            else []
        )

    def _read(self, due: Due, located: list[Event], began: datetime) -> ReadOutcome:
        (patient, former, held, sweep), runner = due, self.runner
        for event in located:
            patient = advance(patient, event, began, runner.setup).patient
        if not runner.setup.is_monitored(patient):
            read = ChartRead(began, gap_of_read(True, self.ehr.http), sweep, looked=False)
            return ReadOutcome(due, read, located)
        former = former.union(patient.profile.replaces if patient.profile else ())
        whole = sweep or needs_whole_window(patient, began)
        since = self.start_of(patient, began, sweep)
        if sweep:
            found = self._sweep(patient, former, since, began)
            sweep_error = None if found.complete else Gap.INCOMPLETE.value
        else:
            found, sweep_error = self._poll(patient, former, since, began)
        batch = runner.observations.read(patient, found.resources, held)
        if not self._extras_matter.is_set() and found.only_in_extras & {
            *held,
            *(result.id for result in batch.results if result.values),
        }:
            with runner.database.writing() as db:
                leases.claim(db, _EXTRAS, began, began)
                leases.finish(db, _EXTRAS, began)
        error = gap_of_read(found.complete, self.ehr.http)
        if whole and not error:
            missing = self._missing(patient, held.keys() - batch.seen, since)
            batch = replace(batch, results=batch.results + missing, whole_window=True)
        care = self.ehr.care(patient.id) if whole or needs_context(patient, began) else None
        past = self._past(patient, began) if whole and needs_past(patient, began) else None
        read = ChartRead(began, error, sweep, batch.whole_window, sweep_error, True, care, past)
        return ReadOutcome(due, read, located, batch)

    def _past(self, patient: PatientState, now: datetime) -> Past | None:
        """Reads the patient's diagnoses and earlier results, or returns None if that fails.

        The search has its own deadline, so that a slow or failed one cannot cost the patient their
        current results.
        """
        admitted = (patient.encounter.start if patient.encounter else None) or now
        deadline = Deadline(self.ehr.config.timeout_seconds)
        try:
            return self.ehr.past.read(
                patient.id, admitted, self.runner.observations.reader, deadline
            )
        except EhrError as error:
            _log.warning("history_unread", kind=error.kind, remedy=error.remedy)
            return None

    def _poll(
        self, patient: PatientState, former: set[str], since: datetime, now: datetime
    ) -> tuple[Found, str | None]:
        """Searches for a poll's Observations, and returns them with why any backlog went unread.

        A backlog too large for one search is left to a sweep, so that new values get through.
        """
        settings, failed = self.runner.setup.settings, None
        recent = now - settings.polling.overlap_hours * HOUR - settings.stale_after
        if since >= recent:
            return self._search(patient, former, since, extras=False), None
        if patient.reads.sweep_error not in _OF_SIZE:
            try:
                return self._search(patient, former, since), None
            except EhrError as error:
                if error.kind not in _OF_SIZE:
                    raise
                failed = error.kind
        return replace(self._search(patient, former, recent), complete=False), failed

    def _sweep(
        self, patient: PatientState, former: set[str], since: datetime, now: datetime
    ) -> Found:
        """Searches for the Observations of the patient's whole window.

        If the last sweep may have failed for its size, the window is searched in slices.
        """
        slices = max((now - since) // _SLICE, 1) if patient.reads.sweep_error in _OF_SIZE else 1
        edges = [*(since + number * _SLICE for number in range(slices)), None]
        return _joined([self._search(patient, former, *edge) for edge in pairwise(edges)])

    def _search(
        self,
        patient: PatientState,
        former: set[str],
        since: datetime | None,
        until: datetime | None = None,
        extras: bool = True,
    ) -> Found:
        search = partial(
            self.ehr.observations,
            since=since,
            until=until,
            extras=extras or self._extras_matter.is_set(),
        )
        parts = [search(patient.id)]
        for former_id in sorted(former):
            with unless_gone():
                parts.append(search(former_id))
        for notice in parts[0].notices:
            _log_once(notice)
        return _joined(parts)

    def _missing(self, patient: PatientState, unseen: Set[str], since: datetime) -> list[Result]:
        """Asks by id for each stored Observation that a read of the whole window did not bring.

        Such an Observation may be gone, or may only have moved. One that is gone is returned as a
        refusal, which ends its value.
        """
        if not (unseen := {n for n in unseen if not (is_contained(n) or is_from_feed(n))}):
            return []
        with self.runner.database.reading() as db:
            held = self.runner.observations.in_force(db, patient, self.runner.clock())
        results = []
        for observation in sorted({v.observation for v in held if v.time > since} & unseen):
            try:
                resource = self.ehr.observation(observation)
            except EhrError as error:
                # The stored value is kept until the next sweep. This failure must not lose what the
                # present sweep found.
                _log.warning("absence_unconfirmed", kind=error.kind, remedy=error.remedy)
                if error.transient:
                    break
                continue
            gone = Result(observation, patient.id, None, None, None, (), (_VANISHED,))
            results.append(self.runner.observations.reader.read(resource) if resource else gone)
        return results


def failure(due: Due, began: datetime, kind: str) -> ChartRead:
    return ChartRead(began, kind, due.sweep, sweep_error=kind if due.sweep else None, looked=False)


def _joined(parts: list[Found]) -> Found:
    resources, extras = [r for p in parts for r in p.resources], (p.only_in_extras for p in parts)
    return Found(resources, all(p.complete for p in parts), (), frozenset().union(*extras))


@lru_cache(maxsize=256)
def _log_once(notice: str) -> None:
    """Logs a notice from the EHR only the first time, since Epic repeats them in every search."""
    _log.warning("ehr_notice", notice=notice)
