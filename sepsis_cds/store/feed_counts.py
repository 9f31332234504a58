"""What the feed has carried each day, and what only polls found. No patient is named here."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from sqlalchemy import BigInteger, Connection, bindparam, case, exists, literal, select

from sepsis_cds.store.columns import MICROSECOND
from sepsis_cds.store.schema import feed_counts
from sepsis_cds.store.statements import Statement, Upsert

What = Literal[
    "stream", "sender", "carried", "too_old", "missed", "missed_on", "unknown_unit", "unknown_class"
]
Seen = tuple[What, str, datetime]

_c = feed_counts.c
_DAY = literal(timedelta(days=1) // MICROSECOND, BigInteger)


class DayCount(NamedTuple):
    day: datetime
    what: What
    name: str
    times: int
    latest: datetime


def _adding(new: Upsert) -> Upsert:
    # Keep the later time, unless the stored one is in the future because a clock was ahead.
    keeps = _c.latest.between(new.excluded.latest, bindparam("now", type_=_c.latest.type))
    more = {
        "count": _c["count"] + new.excluded["count"],
        "latest": case((keeps, _c.latest), else_=new.excluded.latest),
    }
    return new.on_conflict_do_update(index_elements=feed_counts.primary_key, set_=more)


_ADD = Statement.upsert(feed_counts, _adding)
_SINCE = select(feed_counts).where((_c.day >= bindparam("since")) | (_c.what == "sender"))


def add(db: Connection, seen: Iterable[Seen], now: datetime) -> None:
    times: dict[tuple[What, str], list[datetime]] = {}
    for what, name, at in seen:
        times.setdefault((what, name), []).append(at)
    today = {"day": now.replace(hour=0, minute=0, second=0, microsecond=0), "now": now}
    # The rows are sorted, so that two transactions cannot wait for each other's rows.
    rows = [
        today | {"what": what, "name": name, "count": len(own), "latest": max(own)}
        for (what, name), own in sorted(times.items())
    ]
    _ADD.run(db, *rows)


def since(db: Connection, day: datetime) -> list[DayCount]:
    """Returns the counts from that day on, together with every stored count for a sender."""
    return list(map(DayCount._make, db.execute(_SINCE, {"since": day})))


def expire(db: Connection, before: datetime) -> None:
    """Deletes the counts of days before `before`.

    A sender's last days are kept however old they are, so that its silence stays a fault.
    """
    other = feed_counts.alias().c
    later = (other.what == _c.what, other.name == _c.name, other.day - _c.day > _DAY)
    db.execute(
        feed_counts.delete().where(_c.day < before, (_c.what != "sender") | exists().where(*later))
    )
