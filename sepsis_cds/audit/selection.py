"""Which patient, and which records, an auditor asks for."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, func, select

from sepsis_cds.audit import trail
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.recommendation import records_of
from sepsis_cds.audit.trail import Sealed, column
from sepsis_cds.store import patients
from sepsis_cds.store.columns import storable
from sepsis_cds.store.patients import PatientState
from sepsis_cds.store.schema import patients as patient_rows


@dataclass(frozen=True)
class Selection:
    """Records that meet all that is given."""

    patient: int | None = None
    """A key. Records merged with theirs are included."""
    user_id: str | None = None
    card: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    cards_only: bool = False
    """Only cards, and what followed from them."""


def selected(db: Connection, selection: Selection) -> Iterator[Sealed]:
    conditions: list[ColumnElement[bool]] = trail.between(selection.since, selection.until)
    keys = set(trail.family(db, selection.patient)) if selection.patient else set()
    if keys:
        conditions.append(column.patient.in_(keys) | trail.general(Event.VIEW))
    if selection.user_id:
        user = storable(selection.user_id).strip()
        conditions.append((column.user_id == user) | (column.user_id == f"Practitioner/{user}"))
    if selection.card:
        conditions.append(column.seq.in_([r.seq for r in records_of(db, selection.card)]))
    if selection.cards_only:
        conditions.append(column.card.is_not(None))
    for record in trail.records(db, column.kind != trail.STUB, *conditions):
        if not keys or record.patient or not keys.isdisjoint(record.facts.get("patients", ())):
            yield record


def patients_by_mrn(db: Connection, mrn: str) -> list[PatientState]:
    """Whoever has this number, or else once had it. Merged records give their survivor."""
    mrn = storable(mrn).strip()
    same = func.lower(patient_rows.c.mrn) == func.lower(mrn)
    keys = list(db.scalars(select(patient_rows.c.key).where(same)))
    if not keys:
        named = column.body.contains(f'"mrn":{json.dumps(mrn)}', autoescape=True)
        keys = list(db.scalars(select(column.patient).where(column.kind == Event.IDENTITY, named)))
    survivors = (patients.survivor(db, patients.get(db, key)) for key in keys)
    return list({patient.key: patient for patient in survivors}.values())
