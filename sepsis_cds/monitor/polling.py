"""Polls and sweeps: claimed together, read by many threads, and stored and scored together."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import structlog
from sqlalchemy.exc import DBAPIError

from sepsis_cds.ingest.feed_health import FeedHealth, misses
from sepsis_cds.monitor.charts import ChartReader, Due, ReadOutcome, failure
from sepsis_cds.monitor.scoring import TOGETHER
from sepsis_cds.state.runner import Runner, retry_singly
from sepsis_cds.store import PatientState, feed_counts, patients, readings, work
from sepsis_cds.store.work import POLL, SWEEP, Claim, Priority
from sepsis_engine import from_seconds

_WAVE = timedelta(seconds=5)
"""The polls that fall due within this time start together, so that they fill a batch."""
_SWEEPS_TOGETHER, _SWEEP_LEASE = 4, timedelta(minutes=15)
_BEHIND = timedelta(seconds=30)

_log = structlog.get_logger()


class Poller:
    """Claims the polls and sweeps that are due, reads the charts, and commits them in batches.

    One Poller is safe to share between threads.
    """

    def __init__(
        self, runner: Runner, charts: ChartReader, polled: Callable[[PatientState], None]
    ) -> None:
        """Sets up a poller that calls `polled` with each patient once their read is committed."""
        self._runner, self._charts, self._polled = runner, charts, polled
        self._settings = runner.setup.settings
        self._claimed = {POLL: deque[Due](), SWEEP: deque[Due]()}
        self._unstored: list[ReadOutcome] = []
        self._claiming, self._gathering = threading.Lock(), threading.Lock()

    def poll_next(self) -> bool:
        """Reads one patient's chart, and returns False when nobody is due."""
        return self._read_next(POLL, self._polls_due)

    def sweep_next(self) -> bool:
        return self._read_next(SWEEP, self._sweeps_due)

    def is_behind(self) -> bool:
        with self._runner.database.reading() as db:
            due = work.longest_due(db, POLL, self._runner.clock())
        return due is not None and self._runner.clock() - due > _BEHIND + self._settings.poll_slack

    def store(self) -> None:
        """Commits every read that has finished, without waiting for those still under way."""
        with self._gathering:
            outcomes, self._unstored = self._unstored, []
        while outcomes:
            # A sweep and a poll of one patient are stored one after the other.
            first = {each.due.patient.key: each for each in reversed(outcomes)}
            try:
                retry_singly(self._commit, list(first.values()), self._fail)
            except DBAPIError:
                # The reads are kept for the next try, so that a passing fault in the database does
                # not cost these patients a whole interval.
                recent = self._runner.clock() - _BEHIND
                with self._gathering:
                    self._unstored += (each for each in outcomes if each.read.began > recent)
                raise
            outcomes = [each for each in outcomes if first[each.due.patient.key] is not each]

    def stop(self) -> None:
        """Stores what was read, and releases the patients who were claimed but not yet read."""
        self.store()
        for kind, unread in self._claimed.items():
            keys = [unread.pop().patient.key for _ in range(len(unread))]
            with self._runner.transaction(keys) as transaction:
                transaction.finish(kind, keys)

    def _polls_due(self, now: datetime) -> Claim:
        """Returns the claim for the polls that are due in the present wave.

        A healthy feed lets a well patient's poll wait longer, but it never takes the poll's place.
        """
        interval, slack = self._settings.polling.interval, self._settings.poll_slack
        if slack:
            with self._runner.database.reading() as db:
                feed = FeedHealth.read(db, self._settings.feed, now)
            slack *= bool(feed and feed.is_healthy)
        wave = min(_WAVE, interval / 10)
        end = _start_of_wave(now, wave) + wave
        by = {Priority.SOON: end, Priority.ROUTINE: end - slack}
        return Claim([POLL], interval, interval, TOGETHER, by)

    def _sweeps_due(self, now: datetime) -> Claim:
        """Returns the claim for the sweeps that are due.

        While polls are behind, a sweep is put off by up to one sweep interval.
        """
        every = self._settings.polling.sweep
        by = _start_of_wave(now, _WAVE) - every * self.is_behind()
        furthest = max(every, self._settings.polling.interval)
        return Claim([SWEEP], _SWEEP_LEASE, furthest, _SWEEPS_TOGETHER, dict.fromkeys(Priority, by))

    def _read_next(self, kind: str, due_at: Callable[[datetime], Claim]) -> bool:
        claimed = self._claimed[kind]
        with self._claiming:
            claimed += () if claimed else self._claim(due_at(self._runner.clock()))
            if not claimed:
                return False
            due = claimed.popleft()
        outcome = self._charts.read(due)
        with self._gathering:
            self._unstored.append(outcome)
            is_full = len(self._unstored) >= TOGETHER
        # A read with very many results, such as a whole window, is stored at once. A full batch of
        # those would keep a hook call waiting too long.
        if is_full or len(outcome.batch.results) > 8 * TOGETHER:
            self.store()
        return True

    def _claim(self, what: Claim) -> list[Due]:
        if not (keys := self._runner.claim(what)):
            return []
        now, charts, sweep = self._runner.clock(), self._charts, SWEEP in what.kinds
        with self._runner.database.reading() as db:
            charts.recall_extras(db)
            claimed = patients.get_all(db, keys)
            since = {p.key: charts.start_of(p, now, sweep) for p in claimed if p.revision}
            held, former = readings.digests(db, since), patients.former_ids(db, claimed)
        return [Due(p, former[p.key], held[p.key], sweep) for p in claimed]

    def _commit(self, outcomes: Sequence[ReadOutcome]) -> None:
        feed = self._settings.feed
        with self._runner.transaction([each.due.patient.key for each in outcomes]) as transaction:
            batches, reads = {}, {}
            for due, read, located, batch in outcomes:
                key, before = due.patient.key, due.patient
                transaction.finish(SWEEP if due.sweep else POLL, [key])
                # A read that began before a merge or its undoing may hold the wrong chart.
                if transaction[key].listing.corrected != before.listing.corrected:
                    continue
                for event in located:
                    transaction.apply(key, event)
                # Something newer may have been stored while the chart was being read.
                is_overtaken = transaction[key].revision != before.revision
                batches[key], reads[key] = replace(batch, second_hand=is_overtaken), read
            stored, now = transaction.store(batches), transaction.now
            if feed:
                found = (misses(feed, transaction[k], s.versions, now) for k, s in stored.items())
                feed_counts.add(transaction.db, (miss for own in found for miss in own), now)
            for key, read in reads.items():
                transaction.apply(key, read)
            transaction.score(list(reads))
        for key, read in reads.items():
            self._runner.observations.metrics.polls.labels(read.error or "ok").inc()
            self._polled(transaction[key])

    def _fail(self, outcome: ReadOutcome) -> None:
        """Records a failed poll for a patient whose read could not be committed.

        A fault of our own must show as a failure, so that the patient is not taken to be well.
        """
        _log.exception("poll_failed", kind="internal")
        read = failure(outcome.due, self._runner.clock(), "internal")
        self._runner.commit(outcome.due.patient.key, read, finished=SWEEP if read.sweep else POLL)


def _start_of_wave(now: datetime, wave: timedelta) -> datetime:
    return now - (now - from_seconds(0)) % wave
