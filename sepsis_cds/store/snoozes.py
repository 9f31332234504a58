"""The snoozes that clinicians started, and which of them still hold."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, func, select, union_all

from cds_hooks.config import Answer
from cds_hooks.episode import RiskSnapshot, Snooze
from sepsis_cds.store import assessments, patients, schema
from sepsis_cds.store.schema import snoozes

LONGEST = timedelta(days=1)
_FLAG_CLEARS = timedelta(hours=3)

_WITH_MERGED = union_all(
    *(
        select(schema.patients.c.key).where(schema.patients.c[name] == bindparam("patient"))
        for name in ("key", "merged_into")
    )
)
_RECENT = (
    select(snoozes)
    .where(snoozes.c.patient.in_(_WITH_MERGED), snoozes.c.start > bindparam("since"))
    .order_by(snoozes.c.start, snoozes.c.id)
)


class SnoozeRow(NamedTuple):
    """A snooze or, with the reason `resume`, the end of all before it."""

    user_id: str
    reason: str
    start: datetime
    until: datetime
    snapshot: dict[str, Any] | None = None


def add(db: Connection, patient: int, snooze: Snooze) -> None:
    snapshot = snooze.snapshot.as_json()
    db.execute(snoozes.insert(), vars(snooze) | {"patient": patient, "snapshot": snapshot})


def end_all(db: Connection, patient: int, user_id: str, at: datetime) -> None:
    values = {"user_id": user_id, "reason": Answer.RESUME, "start": at, "until": at}
    db.execute(snoozes.insert(), values | {"patient": patient})


def running(db: Connection, patient: int, now: datetime) -> tuple[Snooze, ...]:
    """Those that have neither run out nor been undone, in whatever order feedback arrived."""
    found: list[Snooze] = []
    for row in db.execute(_RECENT, {"patient": patient, "since": now - LONGEST}).all():
        if row.patient != patient and not _carries_over(db, row, patient):
            continue
        if row.reason == Answer.RESUME:
            found.clear()
        elif now < row.until:
            snapshot = RiskSnapshot.model_validate(row.snapshot)
            found.append(Snooze(row.user_id, Answer(row.reason), row.start, row.until, snapshot))
    return tuple(_without_cleared_flags(db, patient, snooze, now) for snooze in found)


def possibly_running(db: Connection, keys: Collection[int], now: datetime) -> set[int]:
    """Those of whom `running` is worth asking."""
    own = schema.patients.c
    theirs = select(func.coalesce(own.merged_into, own.key)).join_from(snoozes, schema.patients)
    among = own.key.in_(keys) | own.merged_into.in_(keys)
    return set(
        db.scalars(theirs.where(among, snoozes.c.start > now - LONGEST, snoozes.c.until > now))
    )


def matching(db: Connection, patient: int, snooze: SnoozeRow) -> list[int]:
    """The ids of the patient's rows that say just this."""
    columns = (snoozes.c[name] for name in SnoozeRow._fields)
    theirs = select(snoozes.c.id, *columns).where(snoozes.c.patient == patient).order_by("id")
    return [row.id for row in db.execute(theirs) if row[1:] == snooze]


def delete(db: Connection, ids: list[int]) -> None:
    db.execute(snoozes.delete().where(snoozes.c.id.in_(ids)))


def _carries_over(db: Connection, row: Row[Any], survivor: int) -> bool:
    """A merged record has left, but its stay goes on, and so do that stay's snoozes."""
    if row.reason == Answer.RESUME:
        return bool(row.user_id)
    return bool(row.snapshot["encounter_id"] == patients.get(db, survivor).encounter_id)


def _without_cleared_flags(db: Connection, patient: int, snooze: Snooze, now: datetime) -> Snooze:
    """A red flag that has cleared and come back is a new one."""
    if not snooze.snapshot.flags or now - snooze.start < _FLAG_CLEARS:
        return snooze
    since = assessments.between(db, patient, snooze.start, now)

    def lasted(flag: str) -> bool:
        times = [snooze.start, *(a.inputs.at for a in since if flag in a.result.flags), now]
        return all(later - earlier < _FLAG_CLEARS for earlier, later in pairwise(times))

    lasting = {"flags": tuple(filter(lasted, snooze.snapshot.flags))}
    return replace(snooze, snapshot=snooze.snapshot.model_copy(update=lasting))
