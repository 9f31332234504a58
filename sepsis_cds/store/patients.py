"""Each patient's present state, and the leases by which replicas share the work."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Column, Connection, Row, Text, Update, bindparam, func, select

from fhir_adapter.care import Care
from fhir_adapter.patients import Encounter, Patient
from sepsis_cds.store.columns import Condition
from sepsis_cds.store.database import upsert
from sepsis_cds.store.leases import is_due, lease
from sepsis_cds.store.schema import patients
from sepsis_engine import HOUR, from_seconds
from sepsis_engine.finding import RaisedWarning
from sepsis_engine.stays import age_on

UNREADABLE_FOR = 12 * HOUR
"""How long a result that could not be read is pointed out."""


@dataclass(frozen=True)
class PatientState:
    key: int
    id: str
    profile: Patient | None
    encounter: Encounter | None
    """The current admission."""
    care: Care
    merged_into: int | None
    census_has_encounter: bool
    """If not, each poll has to ask whether the patient is still admitted."""
    revision: int
    """Rises with each batch of new reading versions."""
    refused: frozenset[str]
    """Marks of the refusals already counted, since each poll meets them again."""
    poll_due: datetime | None
    """None once the patient has left."""
    poll_tried: datetime | None
    polled: datetime | None
    """When the last complete read of their Observations began."""
    poll_error: str | None
    sweep_due: datetime | None
    scored_through: datetime | None
    latest_assessment: int | None
    episodes: dict[str, float]
    """When each warning that was paged was last seen, in seconds since the epoch."""
    last_warning: RaisedWarning | None
    unreadable: dict[str, float]
    """The time of each variable's newest result, in seconds, where that could not be read."""
    filed: bool | None
    """Whether the chart holds a score of ours that has not been closed."""

    def unreadable_at(self, now: datetime) -> dict[str, datetime]:
        times = {name: from_seconds(seconds) for name, seconds in self.unreadable.items()}
        return {name: time for name, time in times.items() if now - time < UNREADABLE_FOR}

    @property
    def unit(self) -> str | None:
        return self.encounter.unit if self.encounter else None

    @property
    def encounter_id(self) -> str | None:
        return self.encounter.id if self.encounter else None

    def age(self, now: datetime) -> float | None:
        if self.profile is None or self.profile.birth_date is None:
            return None
        admitted = self.encounter.start if self.encounter else None
        return age_on((admitted or now).date(), self.profile.birth_date)


_COLUMNS = [patients.c[field.name] for field in fields(PatientState)]
_STATE = select(*_COLUMNS)
_BY_KEY = _STATE.where(patients.c.key == bindparam("key"))
_LOCKED = _BY_KEY.with_for_update(key_share=True)
_AMONG = patients.c.key.in_(bindparam("keys", expanding=True))
_ALL_LOCKED = _STATE.where(_AMONG).order_by(patients.c.key).with_for_update(key_share=True)
_MERGED_INTO = select(patients.c.id).where(patients.c.merged_into == bindparam("key"))
_BY_ID = _STATE.where(patients.c.id == bindparam("id"))
_CHANGE = patients.update().where(patients.c.key == bindparam("which"))
_CHANGED = _CHANGE.returning(*_COLUMNS)


def _put_off(due: Column[datetime], *which: Condition) -> Update:
    """Those due longest, but for any whom another transaction has locked."""
    longest_due = select(patients.c.key).where(*which).order_by(due).limit(bindparam("most"))
    # As a table of its own, or PostgreSQL might run it for each row and take more than asked.
    free = longest_due.with_for_update(skip_locked=True, key_share=True).cte("free")
    taken = patients.c.key.in_(select(free.prefix_with("MATERIALIZED", dialect="postgresql")))
    return patients.update().where(taken).values({due: bindparam("until")})


_CLAIM_POLL = _put_off(patients.c.poll_due, is_due(patients.c.poll_due)).returning(*_COLUMNS)
_score_due = patients.c.score_due
_CLAIM_SCORES = _put_off(_score_due, _score_due <= bindparam("now")).returning(*_COLUMNS)
_RELEASE_SCORES = _put_off(_score_due, _AMONG, _score_due == bindparam("leased"))


def get(db: Connection, key: int) -> PatientState:
    return _state(db.execute(_BY_KEY, {"key": key}).one())


def lock(db: Connection, key: int) -> PatientState:
    """Comes first in a transaction, before the audit chain's lock."""
    return _state(db.execute(_LOCKED, {"key": key}).one())


def lock_all(db: Connection, keys: Collection[int]) -> dict[int, PatientState]:
    """In order of key, so that two transactions cannot wait for each other."""
    return {row.key: _state(row) for row in db.execute(_ALL_LOCKED, {"keys": list(keys)})}


def find(db: Connection, patient_id: str) -> PatientState | None:
    row = db.execute(_BY_ID, {"id": patient_id}).one_or_none()
    return _state(row) if row else None


def survivor(db: Connection, patient: PatientState) -> PatientState:
    """The record that lives on after any merges."""
    while patient.merged_into is not None:
        patient = get(db, patient.merged_into)
    return patient


def former_ids(db: Connection, patient: PatientState) -> set[str]:
    """The ids of records that were merged into this one."""
    merged = db.scalars(_MERGED_INTO, {"key": patient.key})
    return {*merged, *(patient.profile.replaces if patient.profile else ())}


def family(db: Connection, key: int) -> list[int]:
    """The keys of all the records that merges have made one patient, the survivor's first."""
    keys = [survivor(db, get(db, key)).key]
    for known in keys:
        keys += db.scalars(select(patients.c.key).where(patients.c.merged_into == known))
    return keys


def ids_of(db: Connection, keys: Collection[int]) -> list[str]:
    return list(db.scalars(select(patients.c.id).where(patients.c.key.in_(keys))))


def with_mrn(db: Connection, mrn: str) -> list[int]:
    same = func.lower(patients.c.mrn) == func.lower(mrn)
    return list(db.scalars(select(patients.c.key).where(same)))


def identities(db: Connection) -> Iterator[Row[int, str, str | None, str | None, str | None]]:
    """Each patient's key, id, record number, profile as JSON text, and survivor's id."""
    into, own = patients.alias(), patients.c
    named = select(own.key, own.id, own.mrn, own.profile.cast(Text), into.c.id)
    yield from db.execute(named.outerjoin_from(patients, into, into.c.key == own.merged_into))


def forget(db: Connection, keys: Collection[int]) -> None:
    db.execute(patients.delete().where(patients.c.key.in_(keys)))


def ensure(db: Connection, patient_id: str) -> int:
    key = select(patients.c.key).where(patients.c.id == patient_id)
    # Asked first, because PostgreSQL uses up a key even on an insert that does nothing.
    if db.scalar(key) is None:
        db.execute(upsert(db, patients).values(id=patient_id).on_conflict_do_nothing())
    return int(db.execute(key).scalar_one())


def tracked(db: Connection) -> list[PatientState]:
    rows = db.execute(_STATE.where(patients.c.poll_due.is_not(None)).order_by(patients.c.key))
    return [_state(row) for row in rows]


def change(db: Connection, key: int, **values: Any) -> None:
    db.execute(_CHANGE, _plain(values) | {"which": key})


def changed(db: Connection, key: int, **values: Any) -> PatientState:
    """`change`, for a caller who needs the state that results."""
    return _state(db.execute(_CHANGED, _plain(values) | {"which": key}).one())


def score_all_by(db: Connection, moment: datetime) -> None:
    db.execute(patients.update().where(_score_due > moment), {"score_due": moment})


def poll_by(db: Connection, key: int, moment: datetime) -> None:
    db.execute(_CHANGE.where(patients.c.poll_due > moment), {"which": key, "poll_due": moment})


def claim_poll(db: Connection, now: datetime, until: datetime) -> PatientState | None:
    """Putting off the due time is the lease: what a dead replica held simply falls due again."""
    row = db.execute(_CLAIM_POLL, lease(now, until) | {"most": 1}).one_or_none()
    return _state(row) if row else None


def claim_scores(db: Connection, now: datetime, until: datetime, most: int) -> list[PatientState]:
    rows = db.execute(_CLAIM_SCORES, {"now": now, "until": until, "most": most})
    return [_state(row) for row in rows]


def release_scores(db: Connection, keys: list[int], leased: datetime, until: datetime) -> None:
    """Whoever a poll has made due meanwhile stays due, and whoever is locked keeps the lease."""
    db.execute(_RELEASE_SCORES, {"keys": keys, "leased": leased, "until": until, "most": len(keys)})


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.model_dump(mode="json") if isinstance(value, BaseModel) else value
        for name, value in values.items()
    }


def _state(row: Row[Any]) -> PatientState:
    parsed: dict[str, Any] = {
        "profile": row.profile and Patient.model_validate(row.profile),
        "encounter": row.encounter and Encounter.model_validate(row.encounter),
        "care": Care.model_validate(row.care or {}),
        "refused": frozenset(row.refused or ()),
        "last_warning": row.last_warning and RaisedWarning.model_validate(row.last_warning),
        "unreadable": row.unreadable or {},
        "episodes": row.episodes or {},
    }
    return PatientState(**(row._asdict() | parsed))
