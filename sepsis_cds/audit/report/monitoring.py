"""What the trail says of a period: time monitored, stays, and what happened to the service."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import Connection

from engine.assessment import Tier
from engine.clock import HOUR
from sepsis_cds.audit import trail
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.coverage import Coverage, Span
from sepsis_cds.audit.trail import Sealed, column

NO_UNIT = "No unit named"

# Who was admitted when the period began is told by their last record, which downtime may precede.
_LEAD_IN = timedelta(days=7)


@dataclass
class Stay:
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
    stays: dict[tuple[int, str], Stay] = field(default_factory=dict)
    """By patient and encounter."""
    rules: Counter[str] = field(default_factory=Counter)
    pages: Counter[str] = field(default_factory=Counter)
    write_backs: Counter[str] = field(default_factory=Counter)
    views: Counter[str] = field(default_factory=Counter)
    refused_callers: int = 0
    downtime: list[tuple[datetime, datetime]] = field(default_factory=list)
    changes: list[Sealed] = field(default_factory=list)


def monitoring(db: Connection, since: datetime, until: datetime) -> Monitoring:
    found, coverage = Monitoring(), Coverage()

    def count(spans: list[Span]) -> None:
        for span in spans:
            if (hours := (min(span.end, until) - max(span.start, since)) / HOUR) > 0:
                found.hours[span.unit or NO_UNIT][span.state] += hours

    pruned = trail.last_pruning(db)
    whole = column.seq > (pruned.facts["through"] if pruned else 0)
    encounters: dict[int, str] = {}
    during = trail.between(since - _LEAD_IN, until)
    for record in trail.records(db, whole, column.kind != Event.READINGS, *during):
        count(coverage.feed(record))
        if record.at >= since:
            _note_stay(found, record, encounters)
            _note_event(found, record)
    for record in trail.records(db, trail.general(Event.MONITORING), column.at > since):
        if (began := record.moment("since")) < until:
            found.downtime.append((max(began, since), min(record.at, until)))
            if record.at >= until:
                count(coverage.feed(record))
    count(coverage.finish(min(until, trail.end(db))))
    return found


def _note_stay(found: Monitoring, record: Sealed, encounters: dict[int, str]) -> None:
    facts, patient = record.facts, record.patient
    if patient is None:
        return
    if record.kind == Event.ASSESSMENT and facts["kind"] != "backfill" and facts["encounter_id"]:
        encounters[patient] = facts["encounter_id"]
        stay = found.stays.setdefault((patient, encounters[patient]), Stay(None, None))
        stay.age, stay.sex = facts["age"], facts["sex"]
        stay.high |= facts["tier"] == Tier.HIGH
        stay.flagged |= bool(facts["flags"])
    elif record.kind == Event.HOOK and patient in encounters:
        warning = facts["rule"] in ("high_risk", "red_flag")
        found.stays[patient, encounters[patient]].warned |= warning


def _note_event(found: Monitoring, record: Sealed) -> None:
    match record.kind:
        case Event.HOOK:
            found.rules[record.facts["rule"]] += 1
        case Event.PAGE:
            found.pages[record.facts["outcome"]] += 1
        case Event.WRITE_BACK:
            found.write_backs[record.facts["outcome"]] += 1
        case Event.VIEW:
            found.views[record.facts["outcome"]] += 1
        case Event.REFUSED_CALLERS:
            found.refused_callers += record.facts["count"]
        case Event.CHANGE:
            found.changes.append(record)
