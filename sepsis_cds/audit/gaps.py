"""Finds the gaps in a patient's records: time without a score, and warnings that nobody saw."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo

from sqlalchemy import Connection

from sepsis_cds.audit import wording
from sepsis_cds.audit.coverage import DOWN, NO_SCORE, SCORED, Coverage, Downtime, Span
from sepsis_cds.audit.entries import GAP, OPEN, TimelineEntry
from sepsis_cds.store.columns import MICROSECOND
from sepsis_cds.trail import Event, Sealed, events, records
from sepsis_cds.trail.events import AssessmentMade
from sepsis_engine import HOUR
from sepsis_engine.units import folded

# Shorter gaps are not reported, since every new patient waits a moment for the first poll.
_SHORTEST_WAIT = timedelta(minutes=5)
_SHOWN_COUNTS_FOR = 6 * HOUR
_ONGOING = "at the trail's end"


def unscored(
    db: Connection, own: Sequence[Sealed[Event]], down: Downtime, end: datetime, zone: tzinfo
) -> Iterator[TimelineEntry]:
    """Yields a timeline entry for each period in which a patient had no usable score.

    `own` holds the patient's records, and `end` is the time of the trail's last record. Downtime is
    left out, because it has a record of its own.
    """
    coverage, through = Coverage(down), records.pruned_through(db)
    spans = [span for record in own if record.seq > through for span in coverage.feed(record)]
    for span in _joined([*spans, *coverage.finish(end + MICROSECOND)]):
        if span.state in (SCORED, DOWN) or (
            span.state == NO_SCORE and span.end - span.start < _SHORTEST_WAIT
        ):
            continue
        lasted = f"until {wording.when(min(span.end, end), zone)}"
        if span.state == NO_SCORE:
            text = f"There was no current score {lasted}{_why_no_score(db, span)}."
        else:
            text = f"The patient was not monitored {lasted}: {wording.why_unknown(span.state)}."
        if span.end > end:
            text += f" That was still so {_ONGOING}."
        yield TimelineEntry(
            span.start, GAP, text, span.patient, until=OPEN if span.end > end else span.end
        )


def unseen_warnings(own: Sequence[Sealed[Event]], zone: tzinfo) -> Iterator[TimelineEntry]:
    """Yields a timeline entry for each period in which a warning had been shown to nobody.

    A card, a delivered page or a view of the patient's page counts as showing it. A view of the
    ward list does not.
    """
    began: Sealed[Event] | None = None
    told: datetime | None = None
    for record in own:
        if _shows_warning(record.event):
            told = record.at
        warns = _warns(record.event)
        if warns and not began and not (told and record.at - told < _SHOWN_COUNTS_FOR):
            began = record
        elif began and (warns is False or told == record.at):
            if warns is False or record.at - began.at >= _SHORTEST_WAIT:
                yield _unseen(began, f"until {wording.when(record.at, zone)}", record.at)
            began = None
        elif warns and not began:
            told = record.at
    if began:
        yield _unseen(began, _ONGOING, OPEN)


def _unseen(began: Sealed[Event], lasted: str, until: datetime) -> TimelineEntry:
    text = f"A warning stood that no card, page or patient page had shown to anyone {lasted}."
    if isinstance(began.event, AssessmentMade):
        text += f" Status: {wording.spaced(began.event.status)}."
    return TimelineEntry(began.at, GAP, text, began.patient, part=1, until=until)


def _warns(event: Event) -> bool | None:
    """Returns whether a record shows that the patient has a warning, or None if it does not say."""
    match event:
        case AssessmentMade() if event.is_live:
            return event.status.warns() or (None if event.status.needs_attention else False)
        case events.EpisodeChanged(event="raised"):
            return True
        case events.PatientMoved(event="left"):
            return False
    return None


def _shows_warning(event: Event) -> bool:
    match event:
        case events.HookAnswered(shown=True, card=dict(card)):
            return bool(card["indicator"] != "info")
        case events.DataViewed(page="patient", outcome="shown"):
            return event.assessment is not None
    return isinstance(event, events.PageUpdated) and event.outcome == "delivered"


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: span.patient):
        last = joined[-1] if joined else None
        if last and (last.patient, last.state, last.end) == (span.patient, span.state, span.start):
            joined[-1] = replace(last, end=span.end)
        else:
            joined.append(span)
    return joined


def _why_no_score(db: Connection, span: Span) -> str:
    if (config := records.config_before(db, span.start + MICROSECOND)) is None:
        return ""
    settings, unit = config["settings"], folded(span.unit or "")
    own = (each["mode"] for name, each in settings["units"].items() if folded(name) == unit)
    off = (next(own, None) or settings["mode"]) == "off"
    return ", because the unit was excluded from monitoring" if off else ""
