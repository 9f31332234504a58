"""The Encounters that were watched, each with the treatments last read for it."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection, Row, bindparam, select, tuple_

from fhir_adapter.patients import Encounter
from sepsis_cds.store.columns import Condition
from sepsis_cds.store.leases import is_due
from sepsis_cds.store.schema import visits
from sepsis_cds.store.statements import upsert
from sepsis_engine.treatments import Treatment, TreatmentKind

_TREATMENTS = TypeAdapter(list[Treatment])
_KEY = (visits.c.patient, visits.c.encounter_id)
_LONGEST_DUE = select(*_KEY).where(is_due(visits.c.due)).order_by(visits.c.due).limit(1)
_FREE = _LONGEST_DUE.with_for_update(skip_locked=True).cte("free")
_CLAIM = (
    visits.update()
    .where(tuple_(*_KEY).in_(select(_FREE.prefix_with("MATERIALIZED", dialect="postgresql"))))
    .values(due=bindparam("until"))
    .returning(visits)
)


class StoredVisit(NamedTuple):
    patient: int
    encounter: Encounter
    treatments: Sequence[Treatment] = ()
    lacking: Sequence[str] = ()
    read_at: datetime | None = None


def keep(db: Connection, patient: int, encounter: Encounter, due: datetime) -> None:
    """Stores the Encounter as it now is, and has its treatments read no later than `due`."""
    now = {"encounter": encounter.model_dump(mode="json")}
    new = upsert(db, visits).values(patient=patient, encounter_id=encounter.id, due=due, **now)
    db.execute(new.on_conflict_do_update(index_elements=_KEY, set_=now))
    later = visits.c.due.is_(None) | (visits.c.due > due)
    db.execute(visits.update().where(_is(patient, encounter.id), later), {"due": due})


def claim(db: Connection, leased: dict[str, datetime]) -> StoredVisit | None:
    row = db.execute(_CLAIM, leased).one_or_none()
    return _from_row(row) if row else None


def save(db: Connection, visit: StoredVisit, due: datetime | None) -> None:
    values = {
        "encounter": visit.encounter.model_dump(mode="json"),
        "treatments": _TREATMENTS.dump_python(list(visit.treatments), mode="json"),
        "lacking": list(visit.lacking),
        "read_at": visit.read_at,
        "due": due,
        "case_due": visit.read_at,
    }
    db.execute(visits.update().where(_is(visit.patient, visit.encounter.id)), values)


def claim_for_case(db: Connection, now: datetime, until: datetime) -> int | None:
    """Leases a patient whose cases need to be worked out again, and returns their key.

    No other replica takes that patient before `until`.
    """
    due = visits.c.case_due
    patient = db.scalar(select(visits.c.patient).where(due <= now).order_by(due).limit(1))
    taken = visits.update().where(visits.c.patient == patient, due <= now).values(case_due=until)
    return patient if patient and db.execute(taken).rowcount else None


def finish_case(db: Connection, patient: int, until: datetime) -> None:
    """Marks the cases that `claim_for_case` leased as worked out.

    The patient stays due if their treatments have been read again since they were claimed.
    """
    claimed = (visits.c.patient == patient, visits.c.case_due == until)
    db.execute(visits.update().where(*claimed).values(case_due=None))


def kinds_on_record(db: Connection, most: int | None = None) -> Counter[TreatmentKind]:
    """Counts the patients who have each kind of treatment on record.

    With `most`, only that many visits are looked at, those of the newest patients first.
    """
    read = select(visits.c.patient, visits.c.treatments).where(visits.c.read_at.is_not(None))
    rows = db.execute(read.order_by(visits.c.patient.desc()).limit(most))
    held = {(patient, each[0]) for patient, treatments in rows for each in treatments}
    return Counter(TreatmentKind(kind) for _, kind in held)


def of_patient(db: Connection, keys: Collection[int]) -> list[StoredVisit]:
    """Returns these patients' visits, those whose treatments were read longest ago first."""
    theirs = select(visits).where(visits.c.patient.in_(keys))
    return list(map(_from_row, db.execute(theirs.order_by(visits.c.read_at.nulls_first()))))


def delete(db: Connection, patients: Collection[int], ended_before: datetime) -> None:
    ended = visits.c.due.is_(None) & (visits.c.read_at < ended_before)
    db.execute(visits.delete().where(visits.c.patient.in_(patients) | ended))


def _is(patient: int, encounter_id: str) -> Condition:
    return (visits.c.patient == patient) & (visits.c.encounter_id == encounter_id)


def _from_row(row: Row[Any]) -> StoredVisit:
    treatments = _TREATMENTS.validate_python(row.treatments or [])
    encounter = Encounter.model_validate(row.encounter)
    return StoredVisit(row.patient, encounter, treatments, row.lacking or (), row.read_at)
