"""Stored assessments: what each was made from, and what it said."""

from dataclasses import dataclass, fields
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select

from cds_hooks.finding import Gap
from engine.assessment import Tier
from engine.stays import Sex
from sepsis_cds.store.schema import assessments


class Kind(StrEnum):
    HOURLY = "hourly"
    UPDATE = "update"
    """Made between hours, because something changed."""
    BACKFILL = "backfill"
    """An hour filled in afterwards. It never alerts."""


@dataclass(frozen=True)
class Inputs:
    """Enough to make the same assessment again."""

    patient: int
    at: datetime
    revision: int
    model: int
    config: int
    age: float | None
    sex: Sex | None
    encounter_id: str | None
    unit: str | None
    gap: Gap | None


@dataclass(frozen=True)
class Verdict:
    tier: Tier
    why_unknown: str | None
    risk: float | None
    low: float | None
    high: float | None
    orders: tuple[str, ...]
    flags: tuple[str, ...]
    measure_more: bool


@dataclass(frozen=True)
class Stored:
    id: int
    kind: Kind
    inputs: Inputs
    verdict: Verdict


_BY_ID = select(assessments).where(assessments.c.id == bindparam("id"))
_BETWEEN = (
    select(assessments)
    .where(
        assessments.c.patient == bindparam("patient"),
        assessments.c.at.between(bindparam("since"), bindparam("until")),
    )
    .order_by(assessments.c.at, assessments.c.id)
)


def add(db: Connection, kind: Kind, inputs: Inputs, verdict: Verdict) -> Stored:
    hour = None if kind is Kind.UPDATE else inputs.at
    values = vars(inputs) | vars(verdict) | {"kind": kind, "scheduled_hour": hour}
    new_id = db.execute(insert(assessments).returning(assessments.c.id), values).scalar_one()
    return Stored(new_id, kind, inputs, verdict)


def get(db: Connection, assessment: int) -> Stored:
    return from_row(db.execute(_BY_ID, {"id": assessment}).one())


def between(db: Connection, patient: int, since: datetime, until: datetime) -> list[Stored]:
    rows = db.execute(_BETWEEN, {"patient": patient, "since": since, "until": until})
    return [from_row(row) for row in rows]


def from_row(row: Row[Any]) -> Stored:
    values: dict[str, Any] = row._asdict() | {
        "gap": row.gap and Gap(row.gap),
        "tier": Tier(row.tier),
        "orders": tuple(row.orders),
        "flags": tuple(row.flags),
    }
    return Stored(
        row.id,
        Kind(row.kind),
        Inputs(**{field.name: values[field.name] for field in fields(Inputs)}),
        Verdict(**{field.name: values[field.name] for field in fields(Verdict)}),
    )
