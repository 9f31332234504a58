"""The trail as CSV for a spreadsheet, and as FHIR NDJSON for other systems."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, tzinfo
from functools import lru_cache, partial

from sqlalchemy import Connection, select

from fhir_adapter.spreadsheet import as_text
from sepsis_cds.audit import fhir, trail, wording
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.recommendation import seen_by
from sepsis_cds.audit.selection import Selection, selected
from sepsis_cds.audit.trail import Sealed
from sepsis_cds.store import assessments, patients
from sepsis_cds.store.columns import storable
from sepsis_cds.store.schema import cards
from sepsis_cds.store.schema import patients as patient_rows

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
        if record.kind == Event.READINGS:
            continue
        facts, local = record.facts, record.at.astimezone(zone)
        patient = state(record.patient) if record.patient else None
        mrn = patient and patient.profile and patient.profile.mrn
        texts = (
            wording.spaced(record.kind),
            # The prefix stops Excel from dropping leading zeros.
            patient and (f"MRN {mrn}" if mrn else f"Patient/{patient.id}"),
            record.user_id,
            facts.get("unit"),
            *_response(db, record),
            wording.describe(record, zone),
            record.card,
        )
        stamp = (f"{local:%Y-%m-%d %H:%M:%S}", f"UTC{local:%z}")
        yield _csv_line((*stamp, *(_cell(text or "") for text in texts), str(record.seq)))


def _response(db: Connection, record: Sealed) -> tuple[str | None, ...]:
    """The intervention, the action taken, the feedback and the comment."""
    facts = record.facts
    if record.kind == Event.HOOK:
        if card := facts.get("card"):
            return card["summary"], "shown" if facts["shown"] else "not shown: silent mode", "", ""
        return facts.get("suppressed"), "held back" if facts.get("suppressed") else "", "", ""
    if record.kind == Event.FEEDBACK:
        summary = db.scalar(select(cards.c.summary).where(cards.c.uuid == record.card))
        orders = f": {wording.listed(facts['orders'])}" if facts.get("orders") else ""
        return summary, facts["outcome"] + orders, facts.get("reason"), facts["comment"]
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
    manifest = lru_cache(partial(trail.manifest, db))
    for record in selected(db, selection):
        keys = [record.patient] if record.patient else record.facts.get("patients", ())
        if selection.patient and not record.patient:
            keys = [key for key in trail.family(db, selection.patient) if key in keys]
        # A ward view can outlast a patient whom retention has forgotten.
        ids = db.scalars(select(patient_rows.c.id).where(patient_rows.c.key.in_(keys))).all()
        yield fhir.audit_event(record, ids, zone).model_dump_json() + "\n"
        if record.kind == Event.HOOK and record.card:
            inputs = assessments.get(db, record.facts["assessment"]).inputs
            used = seen_by(db, inputs, manifest(record.facts["model"]))
            yield fhir.provenance(record, ids[0], used, zone).model_dump_json() + "\n"
