"""Reading the trail as typed events. However long it is, only a page of it is in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, TypeVar, cast
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from sepsis_cds.store import artefacts, audit_records
from sepsis_cds.store.audit_records import ABOUT_NO_PATIENT, between, of_kind
from sepsis_cds.store.columns import Condition
from sepsis_cds.trail.chain import AuditRecord
from sepsis_cds.trail.events import Event, SettingsChanged, TrailPruned, parse

E = TypeVar("E", bound=Event, covariant=True)


@dataclass(frozen=True)
class Sealed(AuditRecord, Generic[E]):
    mac: bytes

    @cached_property
    def event(self) -> E:
        return cast(E, parse(self.kind, self.body))


def read(db: Connection, *conditions: Condition) -> Iterator[Sealed[Event]]:
    """Yields the records that meet the conditions, in the order in which they were written."""
    return (Sealed(*row) for row in audit_records.rows(db, *conditions))


def read_kind(kind: type[E], db: Connection, *conditions: Condition) -> Iterator[Sealed[E]]:
    return only(kind, read(db, of_kind(kind.KIND), *conditions))


def only(kind: type[E], records: Iterable[Sealed[Event]]) -> Iterator[Sealed[E]]:
    return (cast(Sealed[E], record) for record in records if isinstance(record.event, kind))


def newest(kind: type[E], db: Connection, *conditions: Condition) -> Sealed[E] | None:
    row = audit_records.last(db, of_kind(kind.KIND), *conditions)
    return Sealed(*row) if row else None


def last_pruning(db: Connection) -> Sealed[TrailPruned] | None:
    return newest(TrailPruned, db, ABOUT_NO_PATIENT)


def pruned_through(db: Connection) -> int:
    """Returns the record number up to which the trail was pruned. All later records remain."""
    pruning = last_pruning(db)
    return pruning.event.through if pruning else 0


def config_before(db: Connection, until: datetime | None = None) -> dict[str, Any] | None:
    """Returns the last config recorded before `until`, with its model, settings and tables."""
    change = newest(SettingsChanged, db, ABOUT_NO_PATIENT, *between(None, until))
    return artefacts.load_json(db, change.event.config) if change else None


def site_zone(db: Connection) -> ZoneInfo:
    config = config_before(db)
    return ZoneInfo(config["settings"]["ehr"]["zone"] if config else "UTC")
