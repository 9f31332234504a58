"""For how much of each stay a score stood, worked out from the records alone.

Downtime is recorded once it is over. Any other gap is the absence of a score that was due.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.trail import Sealed
from sepsis_cds.store.assessments import OVERDUE

SCORED = "scored"
NO_SCORE = "no_score"
DOWN = "down"


@dataclass(frozen=True)
class Span:
    patient: int
    start: datetime
    end: datetime
    state: str
    """SCORED, NO_SCORE, DOWN, or why the assessment that stood gave no risk."""
    unit: str | None


class Coverage:
    """Is fed records in order, and holds one span for each patient who is admitted."""

    def __init__(self) -> None:
        self._open: dict[int, Span] = {}
        self._left: set[int] = set()

    def feed(self, record: Sealed) -> list[Span]:
        """The spans that this record ends."""
        patient = record.patient
        if record.kind not in (Event.ASSESSMENT, Event.MONITORING):
            return []
        if patient is None:
            return list(self._downtime(record.moment("since"), record.at))
        facts, at = record.facts, record.at
        event = facts.get("event") or facts["kind"]
        ended = self._open.get(patient)
        if event == "left":
            self._left.add(patient)
            self._open.pop(patient, None)
        elif event == "admitted":
            self._left.discard(patient)
            self._open[patient] = Span(patient, at, at, NO_SCORE, facts["unit"])
        elif event == "transferred" and ended:
            self._open[patient] = replace(ended, start=at, unit=facts["unit"])
        elif event in ("hourly", "update") and facts["encounter_id"] and patient not in self._left:
            state = facts["why_unknown"] or SCORED
            self._open[patient] = Span(patient, at, at + OVERDUE, state, facts["unit"])
        else:
            return []
        return list(_until(ended, at)) if ended else []

    def _downtime(self, since: datetime, until: datetime) -> Iterator[Span]:
        """A score that is still recent counts for nothing while no new value could change it."""
        for patient, standing in self._open.items():
            if standing.start <= since:
                yield from _until(standing, since)
                yield replace(standing, start=since, end=until, state=DOWN)
                self._open[patient] = replace(standing, start=until)

    def finish(self, end: datetime) -> list[Span]:
        return [span for each in self._open.values() for span in _until(each, end)]


def _until(standing: Span, end: datetime) -> Iterator[Span]:
    lapsed = max(standing.start, min(standing.end, end))
    if standing.start < lapsed:
        yield replace(standing, end=lapsed)
    if lapsed < end:
        yield replace(standing, start=lapsed, end=end, state=NO_SCORE)
