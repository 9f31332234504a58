"""The trail's periodic work."""

from datetime import timedelta

from sqlalchemy import select

from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.service import Service
from sepsis_cds.store import duties
from sepsis_cds.store.schema import duties as duty_table

_BEAT = timedelta(minutes=1)


def upkeep(service: Service) -> None:
    now = service.clock()
    with service.database.writing() as db:
        if not duties.claim(db, "heartbeat", now, now + _BEAT):
            return
        last = db.scalar(select(duty_table.c.succeeded).where(duty_table.c.name == "heartbeat"))
        duties.finish(db, "heartbeat", now)
        if last and now - last > service.settings.polling.interval + _BEAT:
            service.chain.append(
                db, now, [Entry(Event.MONITORING, {"event": "down", "since": last})]
            )
