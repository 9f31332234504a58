"""Reading and locking patients' rows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from sqlalchemy import JSON, Connection, Row, Text, bindparam, func, select

from sepsis_cds.store.facts import PatientState
from sepsis_cds.store.schema import patients
from sepsis_cds.store.statements import Statement, among, upsert

PARTS = {
    name: TypeAdapter[Any](kind)
    for name, kind in get_type_hints(PatientState).items()
    if isinstance(patients.c[name].type, JSON)
}


def _parser(name: str) -> Callable[[str | None], object]:
    """Returns a function that parses one JSON column of a patient's state, with a cache.

    A page of the app reads every patient, and few of their columns have changed since the last
    page.
    """
    parse, empty = PARTS[name].validate_json, PatientState._field_defaults[name]
    return lru_cache(maxsize=2**12)(lambda text: parse(text) if text else empty)


_PARSERS = [(PatientState._fields.index(name), _parser(name)) for name in PARTS]
_STATE = select(
    *(
        patients.c[name].cast(Text).label(f"{name}_text") if name in PARTS else patients.c[name]
        for name in PatientState._fields
    )
)
_OF_KEYS = _STATE.where(among(patients.c.key, "keys")).order_by(patients.c.key)
_BY_KEY = _STATE.where(patients.c.key == bindparam("key"))
_BY_KEYS = Statement(_OF_KEYS)
_LOCKED = Statement(_OF_KEYS.with_for_update(key_share=True))
_BY_ID = Statement(_STATE.where(patients.c.id == bindparam("id")))
_MERGED = Statement(
    select(patients.c.merged_into, patients.c.id).where(among(patients.c.merged_into, "keys"))
)

IS_WATCHED = patients.c.encounter.is_not(None) | patients.c.sought.is_not(None)


def get(db: Connection, key: int) -> PatientState:
    return _state(db.execute(_BY_KEY, {"key": key}).one())


def get_all(db: Connection, keys: Collection[int]) -> list[PatientState]:
    return [_state(row) for row in _BY_KEYS.rows(db, {"keys": list(keys)})] if keys else []


def lock_all(db: Connection, keys: Collection[int]) -> dict[int, PatientState]:
    """Locks the patients' rows, and returns their states by key.

    Rows are locked in order of key, so that two transactions cannot wait for each other.
    """
    return {each.key: each for each in map(_state, _LOCKED.rows(db, {"keys": list(keys)}))}


def find(db: Connection, patient_id: str) -> PatientState | None:
    return next(map(_state, _BY_ID.rows(db, {"id": patient_id})), None)


def survivor(db: Connection, patient: PatientState) -> PatientState:
    """Returns the record that this one was finally merged into, or itself if it never was."""
    while patient.merged_into is not None:
        patient = get(db, patient.merged_into)
    return patient


def survivor_of(db: Connection, key: int) -> PatientState:
    return survivor(db, get(db, key))


def former_ids(db: Connection, states: Collection[PatientState]) -> dict[int, set[str]]:
    """Returns, by each patient's key, the ids of the records that were merged into theirs."""
    former = {p.key: set(p.profile.replaces if p.profile else ()) for p in states}
    for key, merged in _MERGED.rows(db, {"keys": list(former)}):
        former[key].add(merged)
    return former


def family(db: Connection, key: int) -> list[int]:
    """Returns the keys of all the records that merges have made one patient, survivor first."""
    keys = [survivor_of(db, key).key]
    for known in keys:
        keys += db.scalars(select(patients.c.key).where(patients.c.merged_into == known))
    return keys


def ids_of(db: Connection, keys: Collection[int]) -> list[str]:
    return list(db.scalars(select(patients.c.id).where(patients.c.key.in_(keys))))


def with_mrn(db: Connection, mrn: str) -> list[int]:
    same = func.lower(patients.c.mrn) == func.lower(mrn)
    return list(db.scalars(select(patients.c.key).where(same)))


def identities(db: Connection) -> Iterator[Row[int, str, str | None, str | None, str | None]]:
    """Yields each patient's key, id, record number, profile as JSON text, and survivor's id."""
    into, own = patients.alias(), patients.c
    named = select(own.key, own.id, own.mrn, own.profile.cast(Text), into.c.id)
    yield from db.execute(named.outerjoin_from(patients, into, into.c.key == own.merged_into))


def forget(db: Connection, keys: Collection[int]) -> None:
    db.execute(patients.delete().where(patients.c.key.in_(keys)))


def ensure(db: Connection, patient_id: str) -> int:
    key = select(patients.c.key).where(patients.c.id == patient_id)
    # Look before inserting, because PostgreSQL uses up a key even on an insert that does nothing.
    if db.scalar(key) is None:
        db.execute(upsert(db, patients).values(id=patient_id).on_conflict_do_nothing())
    return int(db.execute(key).scalar_one())


def tracked(db: Connection) -> list[PatientState]:
    rows = db.execute(_STATE.where(IS_WATCHED).order_by(patients.c.key))
    return [_state(row) for row in rows.all()]


def _state(row: Sequence[Any]) -> PatientState:
    values = list(row)
    for place, parse in _PARSERS:
        values[place] = parse(values[place])
    return PatientState._make(values)
