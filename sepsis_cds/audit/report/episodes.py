"""Counts a period's warnings, how soon each was answered, and the result of each bundle."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo

from sqlalchemy import Connection

from cds_hooks.config import Answer
from sepsis_cds.audit.report.alerts import monday
from sepsis_cds.audit.report.monitoring import NO_UNIT
from sepsis_cds.store.audit_records import of_kind
from sepsis_cds.trail import records
from sepsis_cds.trail.events import BundleChanged, EpisodeChanged, Unheeded
from sepsis_engine.bundle import Element, Part, State

_MINUTE = timedelta(minutes=1)
_ANSWERS = ("acknowledged", "confirmed", "dismissed")


@dataclass
class Awaited:
    """One warning that needed an answer."""

    at: datetime
    unit: str
    answers: list[EpisodeChanged] = field(default_factory=list)
    """The answers that were given after the warning and have not been undone."""


@dataclass
class Course:
    """The history of one episode, rebuilt from its audit records."""

    patient: int
    began: EpisodeChanged
    warnings: list[Awaited] = field(default_factory=list)
    escalated: bool = False
    confirmed: bool = False
    dismissed: bool = False
    bundle: tuple[Element, ...] = ()
    ended: datetime | None = None

    @property
    def outcome(self) -> str | None:
        return "dismissed" if self.dismissed else "confirmed" if self.confirmed else None

    def bundle_result(self, end: datetime) -> str:
        """Returns how the episode's bundle went: `complete`, `missed`, `unknown` or `open`.

        `open` means that the stay or the trail ended before the result was settled.
        """
        unmet, end = [each for each in self.bundle if not each.is_met], self.ended or end
        fell_short = any(
            each.state is State.PARTLY and not each.unseen and end > each.due for each in unmet
        )
        if fell_short or any(each.done or each.is_overdue(end) for each in unmet):
            return "missed"
        if self.bundle and not unmet:
            return "complete"
        hidden = any(each.unseen or each.state in (State.UNKNOWN, State.STOPPED) for each in unmet)
        return "unknown" if hidden or not self.bundle else "open"

    def note(self, changed: EpisodeChanged) -> None:
        if changed.event in ("raised", "warned"):
            self.warnings.append(Awaited(changed.at, changed.unit or NO_UNIT))
        for warning in self.warnings:
            warning.answers = [each for each in warning.answers if not _undoes(changed, each)]
            if changed.event in _ANSWERS and changed.answer is not Answer.RESUME:
                warning.answers.append(changed)
        if changed.event == "confirmed":
            self.confirmed, self.dismissed = True, False
        elif changed.event == "withdrawn":
            self.confirmed, self.bundle = False, ()
        elif changed.event == "dismissed" or changed.answer is Answer.RESUME:
            self.dismissed = changed.event == "dismissed"
        self.escalated |= changed.event == "escalated"
        if changed.event in ("ended", "continued"):
            self.ended = changed.at if changed.event == "ended" else None


@dataclass
class EpisodeCounts:
    counts: Counter[str] = field(default_factory=Counter)
    """Counts of `warnings`, `answered`, `raised`, `escalated`, an outcome or a bundle result."""
    to_answer: list[float] = field(default_factory=list)
    to_antibiotics: list[float] = field(default_factory=list)
    """`to_answer` and `to_antibiotics` hold delays in minutes, counted from the warning."""

    def add_warning(self, warning: Awaited) -> None:
        self.counts["warnings"] += 1
        for first in warning.answers[:1]:
            self.counts["answered"] += 1
            self.to_answer.append(max((first.at - warning.at) / _MINUTE, 0))

    def add_episode(self, course: Course, end: datetime) -> None:
        began = course.began
        self.counts["raised"] += began.event == "raised"
        self.counts["escalated"] += course.escalated
        self.counts.update(filter(None, [course.outcome]))
        if course.outcome == "confirmed":
            self.counts[course.bundle_result(end)] += 1
            given = (e.done for e in course.bundle if e.part is Part.ANTIBIOTICS and e.done)
            self.to_antibiotics += ((at - began.at) / _MINUTE for at in given if at >= began.at)


@dataclass
class Episodes:
    overall: EpisodeCounts = field(default_factory=EpisodeCounts)
    by_unit_and_week: defaultdict[tuple[str, date], EpisodeCounts] = field(
        default_factory=lambda: defaultdict(EpisodeCounts)
    )


def episodes(
    db: Connection, since: datetime, until: datetime, zone: tzinfo, end: datetime
) -> Episodes:
    """Counts the warnings and episodes that began in the period, overall and by unit and week.

    Each is counted on the unit and in the week where it began, and is followed until `end`.
    """
    found = Episodes()

    def rows(at: datetime, unit: str | None) -> list[EpisodeCounts]:
        if not since <= at < until:
            return []
        return [found.overall, found.by_unit_and_week[unit or NO_UNIT, monday(at, zone)]]

    for course in _courses(db):
        for row in rows(course.began.at, course.began.unit):
            row.add_episode(course, end)
        for warning in course.warnings:
            for row in rows(warning.at, warning.unit):
                row.add_warning(warning)
    return found


def _courses(db: Connection) -> list[Course]:
    courses: dict[str, Course] = {}
    for record in records.read(db, of_kind(EpisodeChanged.KIND, BundleChanged.KIND)):
        match record.event:
            case BundleChanged(episode=name, elements=elements) if name in courses:
                # Resuming can bring back the confirmation of an earlier episode.
                courses[name].bundle, courses[name].confirmed = elements, True
            case EpisodeChanged(id=str(name)) as changed if record.patient:
                if name not in courses and changed.event in ("raised", "warned", "confirmed"):
                    courses[name] = Course(record.patient, changed)
                if not (course := courses.get(name)):
                    continue
                # A merge joins episodes, and an answer in the surviving one also answers the
                # others' warnings.
                for other in filter(None, map(courses.get, changed.joins)):
                    course.warnings, other.warnings = other.warnings + course.warnings, []
                course.note(changed)
    return list(courses.values())


def _undoes(changed: EpisodeChanged, given: EpisodeChanged) -> bool:
    """Returns whether the record `changed` cancels the earlier answer `given`."""
    if changed.answer is Answer.RESUME:
        return given.event == "dismissed"
    if changed.event == "withdrawn":
        return given.answer is Answer.SUSPECTED_SEPSIS
    is_same = (given.at, given.answer) == (changed.at, changed.answer)
    return is_same and changed.why == Unheeded.NEWER_WARNING
