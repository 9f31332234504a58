"""The trail as CSV for a spreadsheet, and as FHIR NDJSON for other systems."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, tzinfo
from functools import lru_cache, partial

from sqlalchemy import Connection

from fhir_adapter.spreadsheet import as_text
from sepsis_cds.audit import fhir, wording
from sepsis_cds.audit.recommendation import seen_by
from sepsis_cds.audit.selection import Selection, patients_listed, selected
from sepsis_cds.store import artefacts, assessments, cards, patients
from sepsis_cds.store.columns import storable
from sepsis_cds.trail import Event, Sealed
from sepsis_cds.trail.events import FeedbackReceived, HookAnswered, ReadingsStored

COLUMNS = (
    *("Date", "Time zone", "Event", "Patient", "User", "Location", "Intervention"),
    *("Action taken", "Feedback", "Comment", "Description", "Card", "Record"),
)

# Excel would make a number, a date or a truth value of these, as of 007, 3/4, 1e5 and Mar 5.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(rf"(?=.*\d)([\W\de]|[ap]m|{_MONTH})+|\s*(true|false)\s*", re.IGNORECASE)
_LONGEST_CONVERTED = 40
_LONGEST_CELL = 32_000


def csv_lines(db: Connection, selection: Selection, zone: tzinfo) -> Iterator[str]:
    """Encode it as UTF-8: the first line starts with the mark by which Excel knows that."""
    state = lru_cache(maxsize=4096)(partial(patients.get, db))
    yield "\ufeff" + _csv_line(COLUMNS)
    for record in selected(db, selection):
        if record.kind == ReadingsStored.KIND:
            continue
        local = record.at.astimezone(zone)
        patient = state(record.patient) if record.patient else None
        mrn = patient and patient.profile and patient.profile.mrn
        texts = (
            wording.spaced(record.kind),
            # The prefix stops Excel from dropping leading zeros.
            patient and (f"MRN {mrn}" if mrn else f"Patient/{patient.id}"),
            record.user_id,
            getattr(record.event, "unit", None),
            *_response(db, record),
            wording.describe(record, zone),
            record.card,
        )
        stamp = (f"{local:%Y-%m-%d %H:%M:%S}", f"UTC{local:%z}")
        yield _csv_line((*stamp, *(_cell(text or "") for text in texts), str(record.seq)))


def _response(db: Connection, record: Sealed[Event]) -> tuple[str | None, ...]:
    """The intervention, the action taken, the feedback and the comment."""
    match record.event:
        case HookAnswered(card=dict(card), shown=shown):
            return card["summary"], "shown" if shown else "not shown: silent mode", "", ""
        case HookAnswered(suppressed=str(summary)):
            return summary, "held back", "", ""
        case FeedbackReceived() as sent:
            answered = cards.find(db, record.card) if record.card else None
            orders = f": {wording.listed(sent.orders)}" if sent.orders else ""
            return answered and answered.summary, sent.outcome + orders, sent.reason, sent.comment
    return "", "", "", ""


def _cell(text: str) -> str:
    text = storable(text)
    if len(text) > _LONGEST_CELL:
        # Excel would spill the rest into new rows, where it could begin with a formula.
        text = f"{text[:_LONGEST_CELL]}… (cut short; the NDJSON export has it all)"
    converted = len(text) <= _LONGEST_CONVERTED and _CONVERTED.fullmatch(text)
    return f"'{text}" if converted else as_text(text)


def _csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()


def ndjson_lines(db: Connection, selection: Selection, zone: tzinfo = UTC) -> Iterator[str]:
    """An AuditEvent for each record, and after each card's a Provenance with its Observations."""
    manifest = lru_cache(partial(artefacts.load_manifest, db))
    for record in selected(db, selection):
        keys = [record.patient] if record.patient else patients_listed(record)
        if selection.patient and not record.patient:
            keys = [key for key in patients.family(db, selection.patient) if key in keys]
        # A ward view can outlast a patient whom retention has forgotten.
        ids = patients.ids_of(db, keys)
        yield fhir.audit_event(record, ids, zone).model_dump_json() + "\n"
        if isinstance(call := record.event, HookAnswered) and call.card and call.assessment:
            used = seen_by(db, assessments.get(db, call.assessment).inputs, manifest(call.model))
            yield fhir.provenance(call, record.at, ids[0], used, zone).model_dump_json() + "\n"
