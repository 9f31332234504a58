"""Describes which records an auditor asks for, and finds the patients and users that they name."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection

from sepsis_cds.audit.entries import GAP
from sepsis_cds.store import PatientState, patients, staff
from sepsis_cds.store.audit_records import containing
from sepsis_cds.store.columns import storable
from sepsis_cds.trail import events, records

Show = Literal["all", "decisions", "views"]
_DECISIONS = (
    *(events.HookAnswered, events.FeedbackReceived, events.SnoozeChanged, events.PageUpdated),
    *(events.EpisodeChanged, events.BundleChanged, events.MonitoringChanged),
)
SHOWN: dict[Show, set[str] | None] = {
    "all": None,
    "decisions": {GAP, *(kind.KIND for kind in _DECISIONS)},
    "views": {events.DataViewed.KIND},
}


@dataclass(frozen=True)
class Selection:
    """A filter on the audit trail. A record must meet every condition that is set."""

    patient: int | None = None
    """The patient's key in the store. Patient records that were merged with it are included."""
    user_id: str | None = None
    card: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    cards_only: bool = False
    """Whether to select only cards and the records that followed from them."""
    show: Show = "all"
    values: bool = True
    """Whether the arrival of each value that was used is listed."""


def users_named(db: Connection, typed: str) -> set[str]:
    """Returns the ids that typed text could mean: an id, with or without its type, or a name."""
    user = " ".join(storable(typed).split())
    named = (
        each for each, name in staff.all_names(db).items() if name.casefold() == user.casefold()
    )
    return {user, f"Practitioner/{user}", *named}


def patients_by_mrn(db: Connection, mrn: str) -> list[PatientState]:
    """Finds the patients who have this medical record number or, if none has, who once had it.

    A record that was merged into another is replaced by the surviving record.
    """
    pasted = "".join(c for c in storable(mrn) if c.isprintable() and not c.isspace())
    spellings = dict.fromkeys((storable(mrn).strip(), pasted, re.sub(r"(?i)^MRN[:#]?", "", pasted)))
    keys = next(filter(None, (_with_mrn(db, each) for each in spellings)), [])
    survivors = (patients.survivor_of(db, key) for key in keys)
    return list({patient.key: patient for patient in survivors}.values())


def _with_mrn(db: Connection, mrn: str) -> list[int]:
    named = records.read_kind(events.PatientIdentified, db, containing(f'"mrn":{json.dumps(mrn)}'))
    return patients.with_mrn(db, mrn) or [record.patient for record in named if record.patient]
