"""The snoozes that clinicians started, and which of them still hold."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select, union_all

from cds_hooks.config import Override
from cds_hooks.situation import Snooze, Standing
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


def add(db: Connection, patient: int, snooze: Snooze) -> None:
    standing = snooze.standing.model_dump(mode="json")
    db.execute(insert(snoozes), vars(snooze) | {"patient": patient, "standing": standing})


def end_all(db: Connection, patient: int, user_id: str, at: datetime) -> None:
    values = {"user_id": user_id, "reason": Override.RESUME, "start": at, "until": at}
    db.execute(insert(snoozes), values | {"patient": patient})


def running(db: Connection, patient: int, now: datetime) -> tuple[Snooze, ...]:
    """Those that have neither run out nor been undone, in whatever order feedback arrived."""
    found: list[Snooze] = []
    for row in db.execute(_RECENT, {"patient": patient, "since": now - LONGEST}).all():
        if row.patient != patient and not _carries_over(db, row, patient):
            continue
        if row.reason == Override.RESUME:
            found.clear()
        elif now < row.until:
            standing = Standing.model_validate(row.standing)
            found.append(Snooze(row.user_id, Override(row.reason), row.start, row.until, standing))
    return tuple(_without_cleared_flags(db, patient, snooze, now) for snooze in found)


def _carries_over(db: Connection, row: Row[Any], survivor: int) -> bool:
    """A merged record has left, but its stay goes on, and so do that stay's snoozes."""
    if row.reason == Override.RESUME:
        return bool(row.user_id)
    return bool(row.standing["encounter_id"] == patients.get(db, survivor).encounter_id)


def _without_cleared_flags(db: Connection, patient: int, snooze: Snooze, now: datetime) -> Snooze:
    """A red flag that has cleared and come back is a new one."""
    if not snooze.standing.flags or now - snooze.start < _FLAG_CLEARS:
        return snooze
    since = assessments.between(db, patient, snooze.start, now)

    def lasted(flag: str) -> bool:
        times = [snooze.start, *(a.inputs.at for a in since if flag in a.verdict.flags), now]
        return all(later - earlier < _FLAG_CLEARS for earlier, later in pairwise(times))

    lasting = {"flags": tuple(filter(lasted, snooze.standing.flags))}
    return replace(snooze, standing=snooze.standing.model_copy(update=lasting))
