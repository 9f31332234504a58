"""Does the trail's periodic work: recording downtime, taking checkpoints and pruning."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog
from sqlalchemy import Connection

from sepsis_cds.audit import checkpoints, retention
from sepsis_cds.config.settings import Settings
from sepsis_cds.store import Database, leases, replicas
from sepsis_cds.store.leases import HEARTBEAT, STOPPED
from sepsis_cds.store.replicas import PRESUMED_DEAD
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.chain import read_keys
from sepsis_cds.trail.events import DowntimeEnded
from sepsis_engine import Clock

CHECKPOINT, RETENTION, LIVED = "checkpoint", "retention", "lived"

_BEAT = timedelta(minutes=1)
_PRUNE_EVERY = timedelta(hours=1)
_MOST_PRUNING_STEPS = 10

_log = structlog.get_logger()


@dataclass(frozen=True)
class Upkeep:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    started: datetime

    def run(self) -> None:
        """Writes the heartbeat, records any downtime, and checkpoints and prunes when due.

        Any number of replicas may call this as often as they like, because leases pick one to do
        the work.
        """
        now, audit = self.clock(), self.settings.audit
        longest = longest_pause(self.settings.polling.interval)
        with self.database.writing() as db:
            last = leases.last_success(db, HEARTBEAT)
            if is_first := last is not None and last < self.started <= now:
                leases.make_due(db, HEARTBEAT, now)
            # A full disk may accept a heartbeat and yet refuse results. After a refused write, all
            # replicas stop beating for long enough that the time is recorded as downtime.
            if refused := self.database.refused_within(longest):
                leases.make_due(db, HEARTBEAT, min(refused, now) + longest + _BEAT)
            if not leases.claim(db, HEARTBEAT, now, now + _BEAT, furthest=now + longest + _BEAT):
                return
            leases.finish(db, HEARTBEAT, now)
            checkpoint = leases.claim(db, CHECKPOINT, now, now + audit.checkpoint_minutes * _BEAT)
            prune = audit.retention_days and leases.claim(db, RETENTION, now, now + _PRUNE_EVERY)
            lived = (
                _cautious_now(db, now, last, audit.retention_days) if audit.retention_days else now
            )
            if last and is_first and now - last <= longest:
                last, longest = _last_seen(db, last), PRESUMED_DEAD
            if last and now - last > longest:
                self.chain.append(db, now, [Entry(DowntimeEnded(event="down", since=last))])
        if checkpoint:
            self._checkpoint(now)
        if audit.retention_days and prune:
            self._prune(lived - timedelta(days=audit.retention_days), now)

    def _checkpoint(self, now: datetime) -> None:
        with self.database.reading() as db:
            checkpoint = checkpoints.take(db, now)
        assert checkpoint
        _log.info("audit_checkpoint", checkpoint=str(checkpoint))
        error = None
        try:
            if path := self.settings.audit.checkpoint_file:
                checkpoints.append(path, checkpoint)
        except OSError as failure:
            error = "unwritable"
            _log.error("checkpoint_failed", kind=error, cause=failure.strerror)
        with self.database.writing() as db:
            leases.finish(db, CHECKPOINT, now, error)

    def _prune(self, before: datetime, now: datetime) -> None:
        error, more = None, False
        try:
            keys = read_keys([self.settings.audit.key_file, *self.settings.audit.old_key_files])
            steps = range(_MOST_PRUNING_STEPS)
            more = all(retention.prune(self.database, self.chain, keys, before, now) for _ in steps)
        except retention.UnsoundError as unsound:
            error = "unsound"
            _log.error("pruning_refused", record=unsound.args[0], remedy="Run `audit verify`.")
        with self.database.writing() as db:
            leases.finish(db, RETENTION, now, error)
            if more:
                # The rest waits for the next beat, so that a backlog is not taken for downtime.
                leases.make_due(db, RETENTION, now)


def longest_pause(polling_interval: timedelta) -> timedelta:
    """Returns the longest time between heartbeats that is not downtime, since no poll is missed."""
    return polling_interval + _BEAT


def _last_seen(db: Connection, last_beat: datetime) -> datetime:
    """Returns the last time that a monitor from before the last heartbeat was seen running."""
    monitors = (r for r in replicas.everyone(db) if r.standing is not None)
    seen = (each.seen for each in monitors if each.started <= last_beat)
    return max([last_beat, leases.last_success(db, STOPPED) or last_beat, *seen])


def _cautious_now(
    db: Connection, now: datetime, last_beat: datetime | None, retention_days: int
) -> datetime:
    """Returns a cautious estimate of the present time, from which retention counts back.

    Deletion cannot be undone, so a clock that leaps ahead must not be believed at once. The
    estimate follows the clock an hour behind. Each hour it moves by at most an hour plus a
    hundredth of the retention period.
    """
    lived = leases.last_success(db, LIVED) or last_beat or now
    if leases.claim(db, LIVED, now, now + _PRUNE_EVERY):
        step = _PRUNE_EVERY + timedelta(days=retention_days) / 100
        leases.finish(db, LIVED, max(lived - step, min(now, lived + step)))
    return min(lived, now)
