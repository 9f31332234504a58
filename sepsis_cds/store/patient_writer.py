"""Saving patients' states. Only the runner may import this, so that a state has one owner."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection, bindparam

from sepsis_cds.store.facts import PatientState
from sepsis_cds.store.patients import PARTS
from sepsis_cds.store.schema import patients
from sepsis_cds.store.statements import Statement

_CHANGE = Statement(patients.update().where(patients.c.key == bindparam("which")))


def save(db: Connection, changed: Iterable[tuple[PatientState, PatientState]]) -> None:
    """Writes the parts in which each patient's new state differs from their old one."""
    alike = defaultdict(list)
    for old, new in changed:
        values = {
            name: _stored(name, after)
            for name, before, after in zip(PatientState._fields, old, new, strict=True)
            if before is not after and before != after
        }
        if "profile" in values:
            values["mrn"] = new.profile and new.profile.mrn
        if values:
            alike[frozenset(values)].append(values | {"which": new.key})
    for rows in alike.values():
        _CHANGE.run(db, *rows)


def _stored(name: str, value: object) -> object:
    part = PARTS.get(name)
    return part.dump_python(value, mode="json", exclude_defaults=True) if part else value
