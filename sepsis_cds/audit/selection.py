"""Which patient, and which records, an auditor asks for."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from sepsis_cds.audit.recommendation import records_of
from sepsis_cds.store import PatientState, patients
from sepsis_cds.store.audit_records import (
    ABOUT_NO_PATIENT,
    STUB,
    WITH_A_CARD,
    about,
    between,
    by_user,
    containing,
    of_card,
    of_kind,
)
from sepsis_cds.store.columns import storable
from sepsis_cds.trail import Event, Sealed, records
from sepsis_cds.trail.events import DataViewed, PatientIdentified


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


def selected(db: Connection, selection: Selection) -> Iterator[Sealed[Event]]:
    conditions = [~of_kind(STUB), *between(selection.since, selection.until)]
    keys = set(patients.family(db, selection.patient)) if selection.patient else set()
    if keys:
        conditions.append(about(keys) | (ABOUT_NO_PATIENT & of_kind(DataViewed.KIND)))
    if selection.user_id:
        user = storable(selection.user_id).strip()
        conditions.append(by_user(user, f"Practitioner/{user}"))
    if selection.card:
        found = records_of(db, selection.card)
        conditions += [
            about({r.patient for r in found}),
            of_card(found[0].card or "" if found else ""),
        ]
    if selection.cards_only:
        conditions.append(WITH_A_CARD)
    for record in records.read(db, *conditions):
        if not keys or record.patient or not keys.isdisjoint(patients_listed(record)):
            yield record


def patients_listed(record: Sealed[Event]) -> Sequence[int]:
    """Those on a list that was viewed, whose record is about no one patient."""
    return record.event.patients if isinstance(record.event, DataViewed) else ()


def patients_by_mrn(db: Connection, mrn: str) -> list[PatientState]:
    """Whoever has this number, or else once had it. Merged records give their survivor."""
    mrn = storable(mrn).strip()
    named = records.read_kind(PatientIdentified, db, containing(f'"mrn":{json.dumps(mrn)}'))
    keys = patients.with_mrn(db, mrn) or [record.patient for record in named if record.patient]
    survivors = (patients.survivor(db, patients.get(db, key)) for key in keys)
    return list({patient.key: patient for patient in survivors}.values())
