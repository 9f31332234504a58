"""Polls and sweeps: claimed together, read by many threads, and stored together."""

import threading
from collections import deque
from dataclasses import replace
from datetime import datetime, timedelta

import structlog
from sqlalchemy.exc import OperationalError

from cds_hooks.order_plan import unconfirmed
from fhir_adapter.care import Care
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.ingest.observations import ChartRead, ObservationStore
from sepsis_cds.monitor.charts import ChartReader, Due
from sepsis_cds.store import Database, PatientState, overview, patients, readings
from sepsis_cds.store.leases import lease
from sepsis_engine import Clock

TOGETHER = 24
"""About this many patients share a transaction, for which their hooks may wait."""

_SWEEP_RETRY = timedelta(minutes=15)
_BEHIND = timedelta(seconds=30)

_log = structlog.get_logger()

_Read = tuple[PatientState, ChartRead]


class Poller:
    """Safe to share between threads."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        clock: Clock,
        charts: ChartReader,
        observations: ObservationStore,
    ) -> None:
        self._settings, self._feed = settings.polling, settings.feed
        self._database, self._clock = database, clock
        self._charts, self._observations = charts, observations
        self._claimed: deque[Due] = deque()
        self._unstored: list[_Read] = []
        self._claiming, self._gathering = threading.Lock(), threading.Lock()

    def poll_next(self) -> bool:
        """False when nobody is due."""
        with self._claiming:
            if not self._claimed:
                now = self._clock()
                self._claimed += self._claim(
                    "poll", lease(now, now + self._settings.interval), TOGETHER
                )
            due = self._claimed.popleft() if self._claimed else None
        if due:
            self._gather(due, sweep=False)
        return due is not None

    def sweep_next(self) -> bool:
        """While polls are behind, a sweep waits for up to a round of its own."""
        now, every = self._clock(), self._settings.sweep
        leased = lease(now, now + min(_SWEEP_RETRY, every), furthest=now + every)
        due = self._claim("sweep", leased | {"now": now - every * self.is_behind()}, 1)
        for each in due:
            self._gather(each, sweep=True)
        return bool(due)

    def is_behind(self) -> bool:
        with self._database.reading() as db:
            due = overview.longest_due(db)
        return due is not None and self._clock() - due > _BEHIND

    def store(self) -> None:
        """All that has been read. No patient waits for a slower one."""
        with self._gathering:
            reads, self._unstored = self._unstored, []
        while reads:
            # A sweep and a poll of one patient are stored one after the other.
            first = {patient.key: place for place, (patient, _) in reversed(list(enumerate(reads)))}
            self._store([reads[place] for place in sorted(first.values())])
            reads = [read for place, read in enumerate(reads) if first[read[0].key] != place]

    def stop(self) -> None:
        """Stores what was read, and hands back whoever was claimed but not reached."""
        self.store()
        with self._database.writing() as db:
            unread = patients.lock_all(db, [due.patient.key for due in self._claimed]).values()
            patients.change_all(
                db, {p.key: {"poll_due": self._clock()} for p in unread if p.poll_due}
            )
        self._claimed.clear()

    def _claim(self, work: patients.Work, leased: dict[str, datetime], most: int) -> list[Due]:
        with self._database.writing_one() as db:
            claimed = patients.claim(db, work, leased, most)
        if not claimed:
            return []
        now, charts, sweep = self._clock(), self._charts, work == "sweep"
        with self._database.reading() as db:
            charts.recall_extras(db)
            feed = FeedHealth.read(db, self._feed, now)
            spared = {p.key: feed for p in claimed if feed and charts.is_spared(feed, p, sweep)}
            to_read = (p for p in claimed if p.revision and p.key not in spared)
            held = readings.digests(db, {p.key: charts.start_of(p, now, sweep) for p in to_read})
            former = patients.former_ids(db, claimed)
        return [Due(p, former[p.key], held[p.key], spared.get(p.key)) for p in claimed]

    def _gather(self, due: Due, sweep: bool) -> None:
        read = self._charts.read(due, sweep)
        with self._gathering:
            self._unstored.append((due.patient, read))
            full = len(self._unstored) >= TOGETHER
        # A whole window is too much to keep a hook waiting behind two dozen of them.
        if full or len(read.batch.results) > 10 * TOGETHER:
            self.store()

    def _store(self, reads: list[_Read]) -> None:
        try:
            with self._database.writing() as db:
                locked = patients.lock_all(db, [patient.key for patient, _ in reads])
                feed = FeedHealth.read(db, self._feed, self._clock())
                added = self._observations.store(
                    db, [_as_now(*each, locked[each[0].key]) for each in reads]
                )
                if feed:
                    feed.note_misses(
                        db, ((locked[key], new.versions) for key, new in added.items())
                    )
        except OperationalError:
            raise
        except Exception:
            (patient, read), *others = reads
            if others:
                # One patient's fault must not cost the others their values.
                for each in reads:
                    self._store([each])
                return
            _log.exception("poll_failed", kind="internal")
            if read.error != "internal":
                self._store([(patient, ChartRead(began=self._clock(), error="internal"))])


def _as_now(claimed: PatientState, read: ChartRead, patient: PatientState) -> _Read:
    """The patient may have changed while their chart was being read."""
    if patient.poll_due is None:
        return patient, ChartRead(read.batch)
    if patient.revision != claimed.revision:
        read = read._replace(batch=replace(read.batch, second_hand=True))
    if read.batch.whole_window and patient.missed_since:
        read = read._replace(learned={**read.learned, "backfill_due": read.began})
    if isinstance(care := read.learned.get("care"), Care) and care != patient.care:
        more: dict[str, object] = (
            {"signed": unconfirmed(patient.signed, care)} if patient.signed else {}
        )
        more |= (
            {"bundle_due": read.learned["care_read"]}
            if patient.episode and patient.episode.confirmed
            else {}
        )
        read = read._replace(learned={**read.learned, **more})
    return patient, read
