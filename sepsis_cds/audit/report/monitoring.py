"""What the trail says of a period: time monitored, stays, and what happened to the service."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from sepsis_cds.audit.coverage import Coverage, Span, downtime
from sepsis_cds.store import audit_records
from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.store.audit_records import after, between, of_kind
from sepsis_cds.trail import Event, Sealed, events, records
from sepsis_engine import HOUR
from sepsis_engine.assessment import Tier

NO_UNIT = "No unit named"


@dataclass
class MonitoredStay:
    age: float | None
    sex: str | None
    high: bool = False
    flagged: bool = False
    warned: bool = False


@dataclass
class Monitoring:
    hours: defaultdict[str, defaultdict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )
    """Patient-hours by unit, then by the state of a coverage Span."""
    stays: dict[tuple[int, str], MonitoredStay] = field(default_factory=dict)
    """By patient and encounter."""
    rules: Counter[str] = field(default_factory=Counter)
    pages: Counter[str] = field(default_factory=Counter)
    write_backs: Counter[str] = field(default_factory=Counter)
    views: Counter[str] = field(default_factory=Counter)
    refused_callers: int = 0
    downtime: list[tuple[datetime, datetime]] = field(default_factory=list)
    changes: list[Sealed[Event]] = field(default_factory=list)


def monitoring(db: Connection, since: datetime, until: datetime) -> Monitoring:
    down = downtime(db)
    found, coverage = Monitoring(), Coverage(down)

    def count(spans: list[Span]) -> None:
        for span in spans:
            if (hours := (min(span.end, until) - max(span.start, since)) / HOUR) > 0:
                found.hours[span.unit or NO_UNIT][span.state] += hours

    encounters: dict[int, str] = {}
    whole = (after(records.pruned_through(db)), ~of_kind(events.ReadingsStored.KIND))
    # Who was admitted when the period began, and with what score, is told by earlier records.
    matters = of_kind(events.PatientMoved.KIND) | between(since - OVERDUE, None)[0]
    for record in records.read(db, *whole, matters, *between(None, until)):
        count(coverage.feed(record))
        if record.at >= since:
            _note(found, record, encounters)
    count(coverage.finish(min(until, audit_records.end(db))))
    during = (each for each in down if each.event.since < until and each.at > since)
    found.downtime = [(max(each.event.since, since), min(each.at, until)) for each in during]
    return found


def _note(found: Monitoring, record: Sealed[Event], encounters: dict[int, str]) -> None:
    patient = record.patient or 0
    match record.event:
        case events.AssessmentMade(encounter_id=str(encounter)) as made if made.is_live:
            encounters[patient] = encounter
            stay = found.stays.setdefault((patient, encounter), MonitoredStay(None, None))
            stay.age, stay.sex = made.age, made.sex
            stay.high |= made.tier is Tier.HIGH
            stay.flagged |= bool(made.flags)
        case events.HookAnswered(rule=rule, card=card):
            found.rules[rule] += 1
            if patient in encounters and card and card["indicator"] != "info":
                found.stays[patient, encounters[patient]].warned = True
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
