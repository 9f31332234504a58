"""The work that is owed for each patient, and the leases by which replicas share it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select, tuple_

from sepsis_cds.store.columns import Condition, Moment
from sepsis_cds.store.leases import lease
from sepsis_cds.store.schema import work
from sepsis_cds.store.statements import Statement, Upsert, among

POLL, SWEEP, SCORE, BACKFILL = "poll", "sweep", "score", "backfill"
BUNDLE, WRITE_BACK = "bundle", "write_back"


def page_to(url: str) -> str:
    """Returns the kind of work for pages to this URL.

    Each destination has a kind of its own, so that its pages cannot hold up another's.
    """
    return f"page {url}"


class Priority(IntEnum):
    URGENT = 0
    SOON = 1
    ROUTINE = 2
    CLOCK = 3
    """Work that only the passing of time calls for, such as the hourly assessment."""


class Work(NamedTuple):
    due: datetime
    priority: Priority = Priority.ROUTINE


_c = work.c
_KEY = (_c.kind, _c.patient)
_OF_PATIENTS = Statement(select(*_KEY, _c.due, _c.priority).where(among(_c.patient, "keys")))
_REMOVE = Statement(
    work.delete().where(_c.kind == bindparam("of"), _c.patient == bindparam("which"))
)


def _unlocked(*which: Condition, most: bool = False) -> Condition:
    """Returns a condition that picks matching rows, except those that another transaction holds.

    With `most`, it picks only the most pressing rows, up to the parameter of that name.
    """
    pressing = select(*_KEY).where(*which).order_by(_c.priority, _c.due, _c.patient)
    pressing = pressing.limit(bindparam("most")) if most else pressing
    # The subquery is materialised, or PostgreSQL might run it for each row and take more than
    # asked.
    free = pressing.with_for_update(skip_locked=True).cte("free")
    return tuple_(*_KEY).in_(select(free.prefix_with("MATERIALIZED", dialect="postgresql")))


def _putting(new: Upsert) -> Upsert:
    # The caller passes a lease of None to keep the one that is there.
    leased = func.coalesce(new.excluded.leased, _c.leased)
    values = {"due": new.excluded.due, "priority": new.excluded.priority, "leased": leased}
    return new.on_conflict_do_update(index_elements=_KEY, set_=values)


_PUT = Statement.upsert(work, _putting)
_IS_FREE = (
    _c.leased.is_(None) | (_c.leased <= bindparam("now")) | (_c.leased > bindparam("longest"))
)
_BY = case(*((_c.priority == each, bindparam(each.name, type_=Moment)) for each in Priority))
_IS_DUE = (_c.due <= _BY) | (_c.due > bindparam("too_far"))
_CLAIMABLE = (among(_c.kind, "kinds"), _IS_DUE, _IS_FREE)
_ANY = Statement(select(_c.patient).where(*_CLAIMABLE).limit(1))
_CLAIM = Statement(
    work.update()
    .where(_unlocked(*_CLAIMABLE, most=True))
    .values(leased=bindparam("until"))
    .returning(*_KEY)
)
_HURRY = work.update().where(_unlocked(_c.kind == SCORE, _c.due > bindparam("now")))


class Claim(NamedTuple):
    kinds: Sequence[str]
    lease: timedelta
    """How long the claim lasts. Whatever a dead replica held falls due again after this long."""
    furthest: timedelta
    """How far ahead such work can be due. A later time means that the clock has been set back."""
    most: int = 1
    by: Mapping[Priority, datetime] = MappingProxyType({})
    """For each priority, the time by which its work must be due. The default is now."""

    def bounds(self, now: datetime) -> dict[str, object]:
        longest = lease(now, now + self.lease)["too_far"]
        which = {"kinds": self.kinds, "most": self.most, "longest": longest}
        by = {each.name: self.by.get(each, now) for each in Priority}
        return {**lease(now, now + self.lease, now + self.furthest), **which, **by}


def is_any(db: Connection, what: Claim, now: datetime) -> bool:
    return _ANY.scalar(db, what.bounds(now)) is not None


def claim(db: Connection, what: Claim, now: datetime) -> dict[int, str]:
    """Leases the most pressing work, and returns its kind by patient."""
    return {key: kind for kind, key in _CLAIM.rows(db, what.bounds(now))}


def replace_all(
    db: Connection,
    owed: Mapping[int, Mapping[str, Work]],
    finished: Collection[tuple[str | None, int]],
    now: datetime,
) -> None:
    """Makes these locked patients' rows say what is owed, and ends the leases of finished work."""
    held: defaultdict[int, dict[str, Work]] = defaultdict(dict)
    for kind, key, *row in _OF_PATIENTS.rows(db, {"keys": list(owed)}):
        held[key][kind] = Work(*row)
    changed = [
        {"kind": kind, "patient": key, **new._asdict()}
        | {"leased": now - timedelta(days=1) if (kind, key) in finished else None}
        for key, own in owed.items()
        for kind, new in own.items()
        if new != held[key].get(kind) or (kind, key) in finished
    ]
    _PUT.run(db, *changed)
    gone = ({"of": kind, "which": key} for key in owed for kind in held[key].keys() - owed[key])
    _REMOVE.run(db, *gone)


def hurry_scores(db: Connection, now: datetime) -> None:
    """Makes every patient's scoring due now, as it must be when the settings have changed."""
    db.execute(_HURRY.values(due=now), {"now": now})


def longest_due(db: Connection, kind: str, now: datetime) -> datetime | None:
    """Returns when the oldest work of this kind that nobody has begun fell due."""
    unbegun = _c.leased.is_(None) | (_c.leased <= now)
    due: datetime | None = db.scalar(select(func.min(_c.due)).where(_c.kind == kind, unbegun))
    return due
