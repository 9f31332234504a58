"""The trail's periodic work: noticing downtime, checkpoints and retention."""

from datetime import datetime, timedelta

import structlog
from sqlalchemy import select

from sepsis_cds.audit import checkpoints, retention
from sepsis_cds.audit.access import read_keys
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.service import Service
from sepsis_cds.store import duties, schema

HEARTBEAT, CHECKPOINT, RETENTION = "heartbeat", "checkpoint", "retention"

_BEAT = timedelta(minutes=1)
_PRUNE_EVERY = timedelta(hours=1)
_MOST_PRUNING_STEPS = 10

_log = structlog.get_logger()


def upkeep(service: Service) -> None:
    """Called every second, by any number of replicas."""
    now, audit = service.clock(), service.settings.audit
    with service.database.writing() as db:
        if not duties.claim(db, HEARTBEAT, now, now + _BEAT):
            return
        last = db.scalar(select(schema.duties.c.succeeded).where(schema.duties.c.name == HEARTBEAT))
        duties.finish(db, HEARTBEAT, now)
        checkpoint_due = duties.claim(db, CHECKPOINT, now, now + audit.checkpoint_minutes * _BEAT)
        pruning_due = audit.retention_days and duties.claim(db, RETENTION, now, now + _PRUNE_EVERY)
        # A shorter pause costs no patient a poll.
        if last and now - last > service.settings.polling.interval + _BEAT:
            down = Entry(Event.MONITORING, {"event": "down", "since": last})
            service.chain.append(db, now, [down])
    if checkpoint_due:
        _checkpoint(service, now)
    if audit.retention_days and pruning_due:
        _prune(service, now - timedelta(days=audit.retention_days), now)


def _checkpoint(service: Service, now: datetime) -> None:
    with service.database.reading() as db:
        checkpoint = checkpoints.take(db, now)
    assert checkpoint
    _log.info("audit_checkpoint", checkpoint=str(checkpoint))
    error = None
    try:
        if path := service.settings.audit.checkpoint_file:
            checkpoints.append(path, checkpoint)
    except OSError as failure:
        error = "unwritable"
        _log.error("checkpoint_failed", kind=error, cause=failure.strerror)
    with service.database.writing() as db:
        duties.finish(db, CHECKPOINT, now, error)


def _prune(service: Service, before: datetime, now: datetime) -> None:
    audit = service.settings.audit
    error, more = None, False
    try:
        keys = read_keys([audit.key_file, *audit.old_key_files])
        steps = range(_MOST_PRUNING_STEPS)
        more = all(
            retention.prune(service.database, service.chain, keys, before, now) for _ in steps
        )
    except retention.UnsoundError as unsound:
        error = "unsound"
        _log.error("pruning_refused", record=unsound.args[0], remedy="Run `audit verify`.")
    with service.database.writing() as db:
        duties.finish(db, RETENTION, now, error)
        if more:
            # The rest waits for the next beat, so that a backlog is not taken for downtime.
            again = schema.duties.update().where(schema.duties.c.name == RETENTION)
            db.execute(again.values(due=now))
