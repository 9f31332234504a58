"""The one function that changes a patient's state, and the work that follows from a state."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from fhir_adapter.hl7v2.whereabouts import Move
from sepsis_cds.ingest.observations import ResultsStored
from sepsis_cds.state import answers, bundles, events, filings, pages, places, reads, scores
from sepsis_cds.state.step import Setup, Step
from sepsis_cds.store import PatientState
from sepsis_cds.store.work import Work

_HANDLERS: Mapping[type, Callable[[Step, Any], None]] = {
    events.Tick: lambda _step, _event: None,
    events.Identified: places.identified,
    events.Located: places.located,
    events.Listed: places.listed,
    Move: places.moved,
    events.Doubted: places.doubted,
    events.Merged: places.merged,
    events.Linked: places.linked,
    events.Inherited: places.inherited,
    events.Disowned: places.disowned,
    events.ChartRead: reads.chart_read,
    ResultsStored: reads.results_stored,
    events.OrdersSigned: reads.orders_signed,
    events.Assessed: scores.assessed,
    events.AnswerGiven: answers.given,
    events.BundleRead: bundles.read,
    events.PageTried: pages.tried,
    events.FilingTried: filings.tried,
}


def advance(patient: PatientState, event: events.Event, now: datetime, setup: Setup) -> Step:
    """Applies one event to a patient's state, and returns the new state with its audit records.

    This pure function notes the event's facts, and then works out again where the patient is, and
    which pages and write-backs they are owed.
    """
    step = Step(patient, now, setup)
    _HANDLERS[type(event)](step, event)
    for part in (places, pages, filings):
        part.settle(step)
    return step


def work_owed(patient: PatientState, now: datetime, setup: Setup) -> dict[str, Work]:
    """Returns all the work that the patient is owed, keyed by its kind."""
    parts = (reads, scores, bundles, pages, filings)
    return dict(each for part in parts for each in part.work_owed(patient, now, setup))
