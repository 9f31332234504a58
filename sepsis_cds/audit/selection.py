"""Which patient, and which records, an auditor asks for."""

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
    """Records that meet all that is given."""

    patient: int | None = None
    """A key. Records merged with theirs are included."""
    user_id: str | None = None
    card: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    cards_only: bool = False
    """Only cards, and what followed from them."""
    show: Show = "all"
    values: bool = True
    """Whether the arrival of each value that was used is listed."""


def users_named(db: Connection, typed: str) -> set[str]:
    """By id, with or without its type, or by the whole name."""
    user = " ".join(storable(typed).split())
    named = (
        each for each, name in staff.all_names(db).items() if name.casefold() == user.casefold()
    )
    return {user, f"Practitioner/{user}", *named}


def patients_by_mrn(db: Connection, mrn: str) -> list[PatientState]:
    """Whoever has this number, or else once had it. Merged records give their survivor."""
    pasted = "".join(c for c in storable(mrn) if c.isprintable() and not c.isspace())
    spellings = dict.fromkeys((storable(mrn).strip(), pasted, re.sub(r"(?i)^MRN[:#]?", "", pasted)))
    keys = next(filter(None, (_with_mrn(db, each) for each in spellings)), [])
    survivors = (patients.survivor_of(db, key) for key in keys)
    return list({patient.key: patient for patient in survivors}.values())


def _with_mrn(db: Connection, mrn: str) -> list[int]:
    named = records.read_kind(events.PatientIdentified, db, containing(f'"mrn":{json.dumps(mrn)}'))
    return patients.with_mrn(db, mrn) or [record.patient for record in named if record.patient]
