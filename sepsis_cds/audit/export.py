"""Exports the timeline as CSV for a spreadsheet, and as FHIR NDJSON for other systems."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import lru_cache, partial

from sqlalchemy import Connection

from fhir_adapter.spreadsheet import as_text
from sepsis_cds.audit import fhir, wording
from sepsis_cds.audit.entries import TimelineEntry
from sepsis_cds.audit.recommendation import seen_by
from sepsis_cds.audit.selection import Selection
from sepsis_cds.audit.timeline import timeline
from sepsis_cds.store import artefacts, assessments, cards, patients, staff
from sepsis_cds.store.assessments import AssessmentResult
from sepsis_cds.store.columns import UNREADABLE, storable
from sepsis_cds.trail.events import (
    AssessmentMade,
    DataViewed,
    EpisodeChanged,
    FeedbackReceived,
    HookAnswered,
    MessageUpdated,
    VerdictGiven,
)

COLUMNS = (
    *("Date", "Time zone", "Event", "Patient", "User", "Location", "Intervention"),
    *("Action taken", "Feedback", "Comment", "Description", "Card", "Record", "User name", "Entry"),
    *("Status", "Risk", "Band low", "Band high"),
)

# Excel would turn cells such as 007, 3/4, 1e5 and Mar 5 into numbers, dates or truth values.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(rf"(?=.*\d)([\W\de]|[ap]m|{_MONTH})+|\s*(true|false)\s*", re.IGNORECASE)
_LONGEST_CONVERTED = 40
_LONGEST_CELL = 32_000


def csv_lines(db: Connection, selection: Selection, zone: tzinfo) -> Iterator[str]:
    """Yields the lines of the selected timeline as CSV.

    The caller must encode them as UTF-8, because the first line starts with a byte order mark for
    Excel.
    """
    state, names = lru_cache(maxsize=4096)(partial(patients.get, db)), staff.all_names(db)
    yield "\ufeff" + _csv_line(COLUMNS)
    for entry in timeline(db, selection, zone):
        local, key = entry.at.astimezone(zone), entry.patient or selection.patient
        patient, record = state(key) if key else None, entry.record
        mrn = patient and patient.profile and patient.profile.mrn
        intervention, feedback, comment = _response(db, entry)
        texts = (
            wording.spaced(entry.kind),
            # The prefix stops Excel from dropping leading zeros.
            patient and (f"MRN {mrn}" if mrn else f"Patient/{patient.id}"),
            entry.user_id,
            getattr(record and record.event, "unit", None),
            *(intervention, entry.action, feedback, comment, entry.text, entry.card),
        )
        stamp = (f"{local:%Y-%m-%d %H:%M:%S}", f"UTC{local:%z}")
        cells = [
            _cell(text or "")
            for text in (*texts, names.get(entry.user_id or ""), f"AuditEvent/{entry.id}")
        ]
        yield _csv_line(
            (
                *stamp,
                *cells[:-2],
                str(record.seq) if record else "",
                *cells[-2:],
                *_score(db, entry),
            )
        )


def _score(db: Connection, entry: TimelineEntry) -> list[str]:
    """Returns the status, risk and band cells of the assessment that an entry is or cites."""
    said: AssessmentMade | AssessmentResult | None = None
    match entry.record and not entry.part and entry.record.event:
        case AssessmentMade() as made:
            said = made
        case HookAnswered(assessment=int(cited)) | MessageUpdated(assessment=cited):
            with suppress(*UNREADABLE):
                said = assessments.get(db, cited).result
    numbers = (said.risk, said.low, said.high) if said else (None,) * 3
    return [said.status if said else "", *("" if n is None else f"{n:.6f}" for n in numbers)]


def _response(db: Connection, entry: TimelineEntry) -> tuple[str | None, str | None, str | None]:
    """Returns an entry's cells for the columns Intervention, Feedback and Comment."""
    match entry.record and entry.record.event:
        case HookAnswered(card=card, suppressed=suppressed):
            return card["summary"] if card else suppressed, None, None
        case FeedbackReceived(reason=reason, comment=comment):
            answered = cards.find(db, entry.card) if entry.card else None
            return answered.summary if answered else None, reason, comment
        case EpisodeChanged(warnings=warnings, answer=answer, comment=comment):
            return "; ".join(warnings), answer and answer.display, comment
        case VerdictGiven(sepsis=sepsis, note=note):
            return None, f"Sepsis: {sepsis}", note
    return None, None, None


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
    """Yields the lines of the selected timeline as FHIR NDJSON.

    Each entry becomes an AuditEvent. The entry of a card is followed by a Provenance that lists the
    Observations behind the card.
    """
    manifest, names = lru_cache(partial(artefacts.load_manifest, db)), staff.all_names(db)
    for entry in timeline(db, selection, zone):
        event, key = entry.record and entry.record.event, entry.patient or selection.patient
        keys = (key,) if key else event.patients if isinstance(event, DataViewed) else ()
        # The record of a ward list view can name a patient whom retention has since deleted.
        ids = patients.ids_of(db, keys)
        yield fhir.audit_event(entry, ids, names.get(entry.user_id or "")).model_dump_json() + "\n"
        if isinstance(event, HookAnswered) and event.card and event.assessment and not entry.part:
            used = seen_by(db, assessments.get(db, event.assessment).inputs, manifest(event.model))
            yield fhir.provenance(event, entry.at, ids[0], used, zone).model_dump_json() + "\n"
