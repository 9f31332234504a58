"""Reading one patient's chart. There is no cursor to trust: EHRs date results in the past."""

import random
from collections.abc import Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import pairwise
from threading import Event
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError, Found
from fhir_adapter.ehr import Ehr
from fhir_adapter.related import is_contained
from fhir_adapter.results import Refusal, Result, is_from_feed
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.admissions import unless_gone
from sepsis_cds.ingest.copies import COPY
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.ingest.observations import ChartRead, ObservationStore
from sepsis_cds.monitor.locating import Locator
from sepsis_cds.store import Database, PatientState, leases, readings
from sepsis_cds.store.assessments import ON_TIME
from sepsis_cds.store.readings import Digests
from sepsis_engine import HOUR, Clock, from_seconds
from sepsis_engine.finding import Gap

_VANISHED = Refusal("vanished", "the EHR no longer has it")
_OF_SIZE = ("timeout", "too_large", "paging", "incomplete")
"""Failures that a shorter search may escape."""
_SLICE = 6 * HOUR
_CARE_BESIDE_FEED = HOUR / 2
_NEVER = from_seconds(0)
_EXTRAS = "extra_categories"

_log = structlog.get_logger()


class Due(NamedTuple):
    """A patient who has been claimed, with what the store holds of them."""

    patient: PatientState
    former: set[str]
    held: Digests
    feed: FeedHealth | None
    """Given if the HL7 v2 feed stands in for this read."""


@dataclass(frozen=True)
class ChartReader:
    settings: Settings
    database: Database
    clock: Clock
    ehr: Ehr
    locator: Locator
    observations: ObservationStore
    _extras_matter: Event = field(default_factory=Event)
    """Set once an extra category has held a value that no other search finds."""

    def start_of(self, patient: PatientState, now: datetime, sweep: bool) -> datetime:
        """How far back the read goes."""
        start = self.observations.window_start(patient, now)
        if sweep or patient.polled is None or _needs_whole_window(patient, now):
            return start
        return max(start, patient.polled - self.settings.polling.overlap_hours * HOUR)

    def is_spared(self, feed: FeedHealth, patient: PatientState, sweep: bool) -> bool:
        """Whether the HL7 v2 feed makes this read needless."""
        if _needs_whole_window(patient, feed.now) or not feed.covers(patient):
            return False
        if not sweep:
            return True
        next_round = feed.now + self.settings.polling.sweep / 2
        reconciled = patient.swept and next_round - patient.swept < feed.settings.reconcile
        return bool(reconciled and feed.keeps_census and not patient.missed_since)

    def recall_extras(self, db: Connection) -> None:
        """Another replica, or this one before a restart, may have found that they matter."""
        if not self._extras_matter.is_set() and leases.last_success(db, _EXTRAS):
            self._extras_matter.set()

    def read(self, due: Due, sweep: bool) -> ChartRead:
        """Never raises. A sweep that fails leaves the polls' standing as it is."""
        began = self.clock()
        try:
            if due.feed and sweep:
                return ChartRead(learned={"sweep_due": began + self.settings.polling.sweep})
            return self._beside_feed(due, began) if due.feed else self._read(due, began, sweep)
        except EhrError as error:
            kind = error.kind
            _log.warning("sweep_failed" if sweep else "poll_failed", kind=kind, remedy=error.remedy)
        except Exception:
            kind = "internal"
            _log.exception("sweep_failed" if sweep else "poll_failed", kind=kind)
        return (
            ChartRead(learned={"sweep_error": kind})
            if sweep
            else ChartRead(began=began, error=kind)
        )

    def _beside_feed(self, due: Due, began: datetime) -> ChartRead:
        """The feed brings no orders, so a patient with a warning still has those read."""
        patient, learned = (
            due.patient,
            dict[str, object](fed=began, poll_tried=began, score_due=began),
        )
        if patient.needs_context(began):
            if not (due.feed and due.feed.keeps_census):
                self.locator.follow(patient, due.former)
            if patient.signed or abs(began - (patient.care_read or _NEVER)) >= _CARE_BESIDE_FEED:
                learned |= {"care": self.ehr.care(patient.id), "care_read": began}
        return ChartRead(learned=learned)

    def _read(self, due: Due, began: datetime, sweep: bool) -> ChartRead:
        (patient, former, held, _), mode_of = due, self.settings.mode_of
        whole, off = sweep or _needs_whole_window(patient, began), mode_of(patient.unit) is Mode.OFF
        context = whole or patient.needs_context(began)
        # A failure may be how a merge first shows.
        if (whole and not off) or patient.poll_error or not (patient.encounter and patient.profile):
            patient = self.locator.locate(patient, former)
        elif context or off or patient.is_ahead_of_fhir:
            patient = self.locator.follow(patient, former)
        if patient.encounter is None or mode_of(patient.unit) is Mode.OFF:
            return ChartRead(learned={"sweep_due": None} if patient.sweep_due else {})
        former = former.union(patient.profile.replaces if patient.profile else ())

        since = self.start_of(patient, began, sweep)
        learned: dict[str, object] = {}
        if sweep:
            found = self._sweep(patient, former, since, began)
        else:
            found, learned = self._poll(patient, former, since, began)
        batch = self.observations.read_unseen(patient, found.resources, held)
        if not self._extras_matter.is_set() and found.only_in_extras & {
            *held,
            *(result.id for result in batch.results if result.values),
        }:
            with self.database.writing() as db:
                leases.claim(db, _EXTRAS, began, began)
                leases.finish(db, _EXTRAS, began)
        if whole and found.complete:
            missing = self._missing(patient, held.keys() - batch.seen, since)
            batch = replace(batch, results=batch.results + missing, whole_window=True)
            learned = self._swept(patient, began)
        elif sweep:
            learned = {"sweep_error": Gap.INCOMPLETE}
        if context:
            learned |= {"care": self.ehr.care(patient.id), "care_read": began}
        return ChartRead(batch, began, None if found.complete else Gap.INCOMPLETE, learned)

    def _poll(
        self, patient: PatientState, former: set[str], since: datetime, now: datetime
    ) -> tuple[Found, dict[str, object]]:
        """A backlog too large for one search is left to a sweep, so that new values get through."""
        polling = self.settings.polling
        recent = now - polling.overlap_hours * HOUR - polling.stale_after
        if since >= recent:
            return self._search(patient, former, since, extras=False), {}
        learned: dict[str, object] = {}
        if not (patient.sweep_error in _OF_SIZE and patient.sweep_due):
            try:
                return self._search(patient, former, since), {}
            except EhrError as error:
                if error.kind not in _OF_SIZE:
                    raise
                learned = {"sweep_error": error.kind, "sweep_due": now}
        return replace(self._search(patient, former, recent), complete=False), learned

    def _sweep(
        self, patient: PatientState, former: set[str], since: datetime, now: datetime
    ) -> Found:
        """In slices, if the last one may have failed for its size."""
        slices = max((now - since) // _SLICE, 1) if patient.sweep_error in _OF_SIZE else 1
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
        """What a whole sweep left out is asked for by id: it may be gone, or only have moved."""
        if not (unseen := {n for n in unseen if not (is_contained(n) or is_from_feed(n))}):
            return []
        with self.database.reading() as db:
            held = readings.versions(db, patient.key, patient.revision, since).values()
        results = []
        for observation in sorted(
            {v.observation for v in held if v.refusal in (None, COPY)} & unseen
        ):
            try:
                resource = self.ehr.observation(observation)
            except EhrError as error:
                # It is kept until the next sweep. What this one found must not be lost over it.
                _log.warning("absence_unconfirmed", kind=error.kind, remedy=error.remedy)
                if error.transient:
                    break
                continue
            gone = Result(observation, patient.id, None, None, None, (), (_VANISHED,))
            results.append(self.observations.reader.read(resource) if resource else gone)
        return results

    def _swept(self, patient: PatientState, began: datetime) -> dict[str, object]:
        # Patients who were all met at once must not all be swept in the same minute ever after.
        steady = patient.swept and abs(began - patient.swept) < 2 * self.settings.polling.sweep
        share = 1 if steady else random.Random(patient.key).random()
        return {
            "swept": began,
            "sweep_error": None,
            "sweep_due": began + self.settings.polling.sweep * share,
        }


def _needs_whole_window(patient: PatientState, now: datetime) -> bool:
    """They are new, or were last polled by a clock that was ahead."""
    return patient.sweep_due is None or bool(patient.polled and patient.polled > now + ON_TIME)


def _joined(parts: list[Found]) -> Found:
    resources, extras = [r for p in parts for r in p.resources], (p.only_in_extras for p in parts)
    return Found(resources, all(p.complete for p in parts), (), frozenset().union(*extras))


@lru_cache(maxsize=256)
def _log_once(notice: str) -> None:
    """Epic repeats its notices in every search."""
    _log.warning("ehr_notice", notice=notice)
