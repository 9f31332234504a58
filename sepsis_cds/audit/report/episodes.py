"""The episodes that began in a period: how soon they were answered, and how the bundle went."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo

from sqlalchemy import Connection

from cds_hooks.config import Answer
from sepsis_cds.audit.report.alerts import monday
from sepsis_cds.audit.report.monitoring import NO_UNIT
from sepsis_cds.store import audit_records
from sepsis_cds.store.audit_records import of_kind
from sepsis_cds.trail import records
from sepsis_cds.trail.events import BundleChanged, EpisodeChanged
from sepsis_engine.bundle import Element, Part, State

_MINUTE = timedelta(minutes=1)
_ANSWERS = ("acknowledged", "confirmed", "dismissed")


@dataclass
class Course:
    raised: datetime
    unit: str
    by_warning: bool
    """Not by a clinician's own suspicion."""
    answered: datetime | None = None
    escalated: bool = False
    confirmed: bool = False
    dismissed: bool = False
    bundle: tuple[Element, ...] = ()
    ended: datetime | None = None

    @property
    def outcome(self) -> str | None:
        return "dismissed" if self.dismissed else "confirmed" if self.confirmed else None

    def bundle_result(self, end: datetime) -> str:
        """`complete`, `missed`, `unknown`, or `open` if the stay or the trail ended too soon."""
        unmet = [each for each in self.bundle if not each.is_met]
        if any(each.done or each.is_overdue(self.ended or end) for each in unmet):
            return "missed"
        if self.bundle and not unmet:
            return "complete"
        hidden = any(each.unseen or each.state is State.UNKNOWN for each in unmet)
        return "unknown" if hidden or not self.bundle else "open"


@dataclass
class EpisodeCounts:
    counts: Counter[str] = field(default_factory=Counter)
    """`raised`, `answered`, `escalated`, an outcome, or a result of the bundle."""
    to_answer: list[float] = field(default_factory=list)
    to_antibiotics: list[float] = field(default_factory=list)
    """Minutes from the warning."""

    def add(self, course: Course, end: datetime) -> None:
        self.counts["raised"] += course.by_warning
        self.counts["escalated"] += course.escalated
        if course.answered and course.by_warning:
            self.counts["answered"] += 1
            self.to_answer.append(max((course.answered - course.raised) / _MINUTE, 0))
        self.counts.update(filter(None, [course.outcome]))
        if course.outcome == "confirmed":
            self.counts[course.bundle_result(end)] += 1
            given = (e.done for e in course.bundle if e.part is Part.ANTIBIOTICS and e.done)
            self.to_antibiotics += (
                (at - course.raised) / _MINUTE for at in given if at >= course.raised
            )


@dataclass
class Episodes:
    overall: EpisodeCounts = field(default_factory=EpisodeCounts)
    by_unit_and_week: defaultdict[tuple[str, date], EpisodeCounts] = field(
        default_factory=lambda: defaultdict(EpisodeCounts)
    )


def episodes(db: Connection, since: datetime, until: datetime, zone: tzinfo) -> Episodes:
    """Each is followed past the period's end, and counts for the unit on which it began."""
    courses: dict[str | None, Course] = {}
    begun = set[str | None]()
    for record in records.read(db, of_kind(EpisodeChanged.KIND, BundleChanged.KIND)):
        match record.event:
            case BundleChanged(episode=name, elements=elements) if name in courses:
                courses[name].bundle = elements
            case EpisodeChanged(id=str(name)) as changed:
                if (
                    name not in begun
                    and since <= changed.at < until
                    and changed.event in ("raised", "confirmed")
                ):
                    courses[name] = Course(
                        changed.at, changed.unit or NO_UNIT, changed.event == "raised"
                    )
                begun.add(name)
                if name in courses:
                    _note(courses[name], changed)
    found, end = Episodes(), audit_records.end(db)
    for course in courses.values():
        found.overall.add(course, end)
        found.by_unit_and_week[course.unit, monday(course.raised, zone)].add(course, end)
    return found


def _note(course: Course, changed: EpisodeChanged) -> None:
    if changed.event in _ANSWERS:
        course.answered = course.answered or changed.at
    if changed.event == "confirmed":
        course.confirmed, course.dismissed = True, False
    elif changed.event == "withdrawn":
        course.confirmed = False
    elif changed.event == "dismissed" or changed.answer is Answer.RESUME:
        course.dismissed = changed.event == "dismissed"
    course.escalated |= changed.event == "escalated"
    if changed.event in ("ended", "continued"):
        course.ended = changed.at if changed.event == "ended" else None
