"""For how much of each stay there was a current score, worked out from the records alone.

Downtime is recorded once it is over. Any other gap is the absence of a score that was due.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.trail import Event, Sealed
from sepsis_cds.trail.events import AssessmentMade, DowntimeEnded, PatientMoved

SCORED = "scored"
NO_SCORE = "no_score"
DOWN = "down"


@dataclass(frozen=True)
class Span:
    patient: int
    start: datetime
    end: datetime
    state: str
    """SCORED, NO_SCORE, DOWN, or why the current assessment gave no risk."""
    unit: str | None


class Coverage:
    """Is fed records in order, and holds one span for each patient who is admitted."""

    def __init__(self) -> None:
        self._open: dict[int, Span] = {}
        self._left: set[int] = set()

    def feed(self, record: Sealed[Event]) -> list[Span]:
        """The spans that this record ends."""
        patient, at = record.patient or 0, record.at
        ended = self._open.get(patient)
        match record.event:
            case DowntimeEnded(since=since):
                return list(self._downtime(since, at))
            case PatientMoved(event="left"):
                self._left.add(patient)
                self._open.pop(patient, None)
            case PatientMoved(event="admitted", unit=unit):
                self._left.discard(patient)
                self._open[patient] = Span(patient, at, at, NO_SCORE, unit)
            case PatientMoved(unit=unit) if ended:
                self._open[patient] = replace(ended, start=at, unit=unit)
            case AssessmentMade() as made if made.is_live and patient not in self._left:
                state = made.why_unknown or SCORED
                self._open[patient] = Span(patient, at, at + OVERDUE, state, made.unit)
            case _:
                return []
        return list(_until(ended, at)) if ended else []

    def _downtime(self, since: datetime, until: datetime) -> Iterator[Span]:
        """A score that is still recent counts for nothing while no new value could change it."""
        for patient, span in self._open.items():
            if span.start <= since:
                yield from _until(span, since)
                yield replace(span, start=since, end=until, state=DOWN)
                self._open[patient] = replace(span, start=until)

    def finish(self, end: datetime) -> list[Span]:
        return [part for span in self._open.values() for part in _until(span, end)]


def _until(span: Span, end: datetime) -> Iterator[Span]:
    lapsed = max(span.start, min(span.end, end))
    if span.start < lapsed:
        yield replace(span, end=lapsed)
    if lapsed < end:
        yield replace(span, start=lapsed, end=end, state=NO_SCORE)
