"""Summarises a period of the trail: hours monitored, stays, and what happened to the service."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection

from sepsis_cds.audit.coverage import Coverage, Span, downtime
from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.store.audit_records import after, between, of_kind
from sepsis_cds.trail import Event, Sealed, events, records
from sepsis_engine import HOUR
from sepsis_engine.assessment import Tier

NO_UNIT = "No unit named"


@dataclass
class MonitoredStay:
    age: float | None = None
    sex: str | None = None
    high: bool = False
    flagged: bool = False
    warned: bool = False


class Paged(NamedTuple):
    """A page that was delivered, or that silent mode held back."""

    at: datetime
    unit: str
    kind: Literal["pages", "escalations", "silent pages"]


@dataclass
class Monitoring:
    hours: defaultdict[str, defaultdict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )
    """Patient-hours by unit, then by the state of a coverage Span."""
    stays: defaultdict[tuple[int, str | None], MonitoredStay] = field(
        default_factory=lambda: defaultdict(MonitoredStay)
    )
    """The monitored stays, keyed by patient key and Encounter id."""
    rules: Counter[str] = field(default_factory=Counter)
    pages: Counter[str] = field(default_factory=Counter)
    paged: list[Paged] = field(default_factory=list)
    write_backs: Counter[str] = field(default_factory=Counter)
    views: Counter[str] = field(default_factory=Counter)
    refused_callers: int = 0
    downtime: list[tuple[datetime, datetime]] = field(default_factory=list)
    changes: list[Sealed[Event]] = field(default_factory=list)


def monitoring(
    db: Connection, since: datetime, until: datetime, down_since: datetime | None
) -> Monitoring:
    """Reads a period's audit records, and counts the hours monitored, the stays and the activity.

    Pass `down_since` if the service stopped before `until` and has not started again.
    """
    down = downtime(db)
    found, coverage = Monitoring(), Coverage(down, down_since)
    latest: dict[int, events.AssessmentMade] = {}

    def count(spans: list[Span]) -> None:
        for span in spans:
            if (hours := (min(span.end, until) - max(span.start, since)) / HOUR) > 0:
                found.hours[span.unit or NO_UNIT][span.state] += hours
                stay, made = found.stays[span.patient, span.encounter], latest.get(span.patient)
                if made and made.encounter_id == span.encounter:
                    stay.age, stay.sex = made.age, made.sex

    whole = (after(records.pruned_through(db)), ~of_kind(events.ReadingsStored.KIND))
    # Records from before the period say who was already admitted, and with what score.
    matters = of_kind(events.PatientMoved.KIND) | between(since - OVERDUE, None)[0]
    queued: dict[str, dict[str, Any]] = {}
    for record in records.read(db, *whole, matters, *between(None, until)):
        count(coverage.feed(record))
        event = record.event
        if isinstance(event, events.AssessmentMade) and event.is_live and record.patient:
            latest[record.patient] = event
        if isinstance(event, events.PageUpdated) and event.outcome != "retrying":
            sent = event.payload or queued.pop(event.id, {})
            if event.outcome == "queued":
                queued[event.id] = sent
            elif record.at >= since and event.outcome in ("delivered", "silent"):
                found.paged.append(_paged(record.at, event.outcome, sent))
        if record.at >= since:
            _note(found, record, latest.get(record.patient or 0))
    count(coverage.finish(until))
    stops = [(each.event.since, each.at) for each in down] + [(down_since or until, until)]
    within = ((max(start, since), min(end, until)) for start, end in stops)
    found.downtime = [(start, end) for start, end in within if start < end]
    return found


def _paged(at: datetime, outcome: str, sent: dict[str, Any]) -> Paged:
    unit = sent.get("unit") or NO_UNIT
    if outcome == "silent":
        return Paged(at, unit, "silent pages")
    return Paged(at, unit, "escalations" if sent.get("escalation") else "pages")


def _note(found: Monitoring, record: Sealed[Event], latest: events.AssessmentMade | None) -> None:
    """Adds one record to the counts.

    `latest` is its patient's latest assessment that could alert.
    """
    if latest and _is_warning(record.event):
        found.stays[latest.patient, latest.encounter_id].warned = True
    match record.event:
        case events.AssessmentMade() as made if made.is_live:
            stay = found.stays[made.patient, made.encounter_id]
            stay.age, stay.sex = made.age, made.sex
            stay.high |= made.tier is Tier.HIGH
            stay.flagged |= bool(made.flags)
        case events.HookAnswered(rule=rule):
            found.rules[rule] += 1
        case events.PageUpdated(outcome=outcome):
            found.pages[outcome] += 1
        case events.WriteBackUpdated(outcome=outcome):
            found.write_backs[outcome] += 1
        case events.DataViewed(outcome=outcome):
            found.views[outcome] += 1
        case events.CallersRefused(count=count):
            found.refused_callers += count
        case events.SettingsChanged():
            found.changes.append(record)


def _is_warning(event: Event) -> bool:
    match event:
        case events.HookAnswered(card=dict(card)):
            return bool(card["indicator"] != "info")
        case events.EpisodeChanged():
            return event.event in ("raised", "warned")
    return isinstance(event, events.PageUpdated) and event.outcome in ("delivered", "silent")
