"""Reading the trail. However long it is, only a page of it is in memory."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from io import BytesIO
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from engine.manifest import MANIFEST_FILE, Manifest
from sepsis_cds.audit.chain import Event, Record
from sepsis_cds.store import patients
from sepsis_cds.store.schema import artefacts, audit_records
from sepsis_cds.store.schema import patients as patient_rows

PAGE = 1000
STUB = "stub"
"""The kind of a pruned record whose seal is kept, because the next record's seal covers it."""

column = audit_records.c


@dataclass(frozen=True)
class Sealed(Record):
    mac: bytes

    @cached_property
    def facts(self) -> dict[str, Any]:
        return dict(json.loads(self.body))

    def moment(self, name: str) -> datetime:
        return datetime.fromisoformat(self.facts[name])


def records(db: Connection, *conditions: ColumnElement[bool]) -> Iterator[Sealed]:
    """In the order in which they were written."""
    chosen = select(audit_records).where(*conditions).order_by(column.seq).limit(PAGE)
    after = 0
    while page := db.execute(chosen.where(column.seq > after)).all():
        yield from (Sealed(*row) for row in page)
        after = page[-1].seq


def newest(db: Connection, *conditions: ColumnElement[bool]) -> Sealed | None:
    chosen = select(audit_records).where(*conditions).order_by(column.seq.desc())
    row = db.execute(chosen.limit(1)).one_or_none()
    return Sealed(*row) if row else None


def general(*kinds: Event) -> ColumnElement[bool]:
    """Records of these kinds that are about no one patient."""
    return column.patient.is_(None) & column.kind.in_(kinds)


def between(since: datetime | None, until: datetime | None) -> list[ColumnElement[bool]]:
    """`since` is included and `until` is not, here and throughout."""
    return [*([column.at >= since] if since else []), *([column.at < until] if until else [])]


def end(db: Connection) -> datetime:
    """The service's last record. Examining a backup must not make its patients seem unwatched."""
    own = column.user_id.is_(None) | (column.kind != Event.VIEW)
    last: datetime = db.execute(
        select(column.at).where(own).order_by(column.at.desc()).limit(1)
    ).scalar_one()
    return last


def last_pruning(db: Connection) -> Sealed | None:
    return newest(db, general(Event.PRUNING))


def family(db: Connection, key: int) -> list[int]:
    """The keys of all the records that merges have made one patient, the survivor's first."""
    keys = [patients.survivor(db, patients.get(db, key)).key]
    for known in keys:
        keys += db.scalars(select(patient_rows.c.key).where(patient_rows.c.merged_into == known))
    return keys


def config(db: Connection, digest: str) -> dict[str, Any]:
    """The settings, rules and catalogue that were kept under this hash."""
    return dict(json.loads(_kept(db, "config", digest)))


def manifest(db: Connection, digest: str) -> Manifest:
    """Without loading the model, which takes half a second."""
    with zipfile.ZipFile(BytesIO(_kept(db, "model", digest))) as archive:
        return Manifest.model_validate_json(archive.read(MANIFEST_FILE))


def _kept(db: Connection, kind: str, digest: str) -> bytes:
    named = (artefacts.c.kind == kind) & (artefacts.c.hash == digest)
    return bytes(db.execute(select(artefacts.c.content).where(named)).scalar_one())
