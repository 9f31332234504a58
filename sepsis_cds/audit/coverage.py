"""Works out from the audit records for how much of each stay the patient had a current score.

Downtime has its own record, written once it is over. Any other gap is inferred from the absence of
a score that was due.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import Connection

from sepsis_cds.audit.entries import OPEN
from sepsis_cds.store import audit_records
from sepsis_cds.store.assessments import ON_TIME, OVERDUE
from sepsis_cds.store.audit_records import ABOUT_NO_PATIENT, after, between
from sepsis_cds.trail import Event, Sealed, records
from sepsis_cds.trail.events import AssessmentMade, DowntimeEnded, PatientMoved

SCORED = "scored"
NO_SCORE = "no_score"
DOWN = "down"

Downtime = Sequence[Sealed[DowntimeEnded]]


@dataclass(frozen=True)
class Span:
    patient: int
    start: datetime
    end: datetime
    state: str
    """This is SCORED, NO_SCORE, DOWN, or why the assessment gave no risk or lacked results."""
    unit: str | None
    encounter: str | None


def downtime(db: Connection) -> Downtime:
    """Returns the records of the service's downtime, in order.

    A downtime is left out if later records are dated within it. That happens when the clock leapt
    ahead and came back, which only looks like downtime.
    """
    return [
        down
        for down in records.read_kind(DowntimeEnded, db, ABOUT_NO_PATIENT)
        if not audit_records.last(
            db, after(down.seq), *between(down.event.since, down.at - ON_TIME)
        )
    ]


class Coverage:
    """Divides each stay into spans during which the patient was, or was not, being scored.

    Call `feed` with each record in order, then `finish`. One open span is kept per admitted
    patient.
    """

    def __init__(self, down: Downtime, down_since: datetime | None = None) -> None:
        """Pass `down_since` if the service is still down, since that downtime has no record yet."""
        self._down = sorted((each.at, each.event.since) for each in down)
        self._down += [(OPEN, down_since)] if down_since else []
        self._open: dict[int, Span] = {}
        self._assessed: dict[int, Span] = {}
        self._left: set[int] = set()

    def feed(self, record: Sealed[Event]) -> list[Span]:
        """Takes the next audit record, and returns the spans that it brings to an end."""
        patient, at = record.patient or 0, record.at
        ended = self._open.get(patient)
        match record.event:
            case PatientMoved(event="left"):
                self._left.add(patient)
                self._open.pop(patient, None)
            case PatientMoved(event="admitted", unit=unit, encounter=encounter):
                self._left.discard(patient)
                self._assessed.pop(patient, None)
                self._open[patient] = Span(patient, at, at, NO_SCORE, unit, encounter)
            case PatientMoved(unit=unit) if ended:
                # A score counts on the unit that it was made for, even after a short absence.
                last = self._assessed.get(patient)
                lasts = last.end if last and last.unit == unit else at
                self._open[patient] = replace(ended, start=at, end=lasts, unit=unit)
            case AssessmentMade() as made if made.is_live and patient not in self._left:
                # A high risk is still shown when results are missing, but that time does not count
                # as monitored.
                state = made.why_unknown or made.gap or SCORED
                where = (made.unit, made.encounter_id)
                span = Span(patient, at, made.at + OVERDUE, state, *where)
                self._open[patient] = self._assessed[patient] = span
            case _:
                return []
        return list(self._until(ended, at)) if ended else []

    def finish(self, end: datetime) -> list[Span]:
        return [part for span in self._open.values() for part in self._until(span, end)]

    def _until(self, span: Span, end: datetime) -> Iterator[Span]:
        lapsed = max(span.start, min(span.end, end))
        yield from self._around_downtime(replace(span, end=lapsed))
        yield from self._around_downtime(replace(span, start=lapsed, end=end, state=NO_SCORE))

    def _around_downtime(self, span: Span) -> Iterator[Span]:
        """Splits a span at each downtime, and marks the parts inside a downtime as DOWN.

        Even a recent score does not count as monitoring while no new value could change it.
        """
        at = span.start
        for until, since in self._down[bisect_right(self._down, at, key=lambda each: each[0]) :]:
            if since >= span.end or at >= span.end:
                break
            if at < since:
                yield replace(span, start=at, end=since)
            yield replace(span, start=max(at, since), end=min(until, span.end), state=DOWN)
            at = until
        if at < span.end:
            yield replace(span, start=at)
