"""How each watched stay turned out, for the review list and the trend."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from sepsis_cds.store.columns import Condition
from sepsis_cds.store.schema import audit_records, cases, visits

ABOUT_THE_REVIEWED: Condition = audit_records.c.patient.in_(
    select(cases.c.patient).where(cases.c.reviewed)
)
"""Picks the audit records of the few patients who have a verdict, without reading the rest."""


class StoredCase(NamedTuple):
    patient: int
    encounter_id: str
    at: datetime
    """The time that puts the stay in a period: its onset, else first warning, else first score."""
    unit: str | None
    live: bool
    labelled: bool
    reviewed: bool
    outcome: str | None
    reason: str | None
    answer: str | None
    onset: datetime | None
    first_warning: datetime | None
    first_antimicrobial: datetime | None
    hours: float
    """The hours that were scored."""
    alerts: float
    observed: float
    expected: float
    minutes_to_answer: float | None
    minutes_to_antibiotics: float | None


_ALL = select(*(cases.c[name] for name in StoredCase._fields))


def replace(db: Connection, patients: Collection[int], new: Sequence[StoredCase]) -> None:
    """Stores these patients' cases in place of what was stored for the same Encounters."""
    named = cases.c.encounter_id.in_([each.encounter_id for each in new])
    db.execute(cases.delete().where(cases.c.patient.in_(patients), named))
    if new:
        db.execute(cases.insert(), [each._asdict() for each in new])


def between(db: Connection, since: datetime, until: datetime) -> list[StoredCase]:
    rows = db.execute(_ALL.where(cases.c.at >= since, cases.c.at < until).order_by(cases.c.at))
    return list(map(StoredCase._make, rows))


def of_patient(db: Connection, patients: Collection[int]) -> list[StoredCase]:
    return list(map(StoredCase._make, db.execute(_ALL.where(cases.c.patient.in_(patients)))))


def delete_orphans(db: Connection, before: datetime) -> None:
    """Deletes the old cases whose Encounter has been deleted."""
    kept = exists().where(
        visits.c.patient == cases.c.patient, visits.c.encounter_id == cases.c.encounter_id
    )
    db.execute(cases.delete().where(cases.c.at < before, ~kept))
