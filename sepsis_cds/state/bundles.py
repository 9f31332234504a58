"""Keeping the bundle of a confirmed episode, and knowing when to read the chart for it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from cds_hooks.episode import Episode
from cds_hooks.warning_log import Bundle
from sepsis_cds.state import events
from sepsis_cds.state.step import Setup, Step
from sepsis_cds.store import PatientState
from sepsis_cds.store.work import BUNDLE, Work
from sepsis_cds.trail.events import BundleChanged
from sepsis_engine import HOUR
from sepsis_engine.bundle import FIRST, SECOND, updated

_CULTURES_TAKE = 72 * HOUR
_ALL_DUE = SECOND + FIRST
"""By this long after confirmation, every element of the bundle has fallen due.

Later reads of the chart are only for results that come late.
"""


def is_tracked(episode: Episode, now: datetime) -> bool:
    """Returns whether a confirmed episode's bundle still needs to be followed in the chart.

    For the first six hours it always does, because a new value can still add an element. After that
    it does until every element is done, or until cultures have had time to be reported.
    """
    if episode.confirmed is None:
        return False
    age, is_done = now - episode.confirmed.at, all(each.done for each in episode.bundle)
    return age < SECOND or (age < _CULTURES_TAKE and not is_done)


def ask_for_read(step: Step) -> None:
    if bundle := step.patient.warnings.bundle:
        step.change(replace(step.patient.warnings, bundle=replace(bundle, read=None)))


def read(step: Step, event: events.BundleRead) -> None:
    episode = step.patient.episode
    if not (episode and episode.confirmed and episode.confirmed.at == event.confirmed):
        return
    elements = updated(episode.bundle, event.elements, event.retracted)
    step.change(replace(step.patient.warnings, bundle=Bundle(event.confirmed, elements, step.now)))
    if elements != episode.bundle:
        step.record(BundleChanged(episode=episode.id, elements=elements))


def work_owed(patient: PatientState, now: datetime, setup: Setup) -> Iterator[tuple[str, Work]]:
    episode, bundle = patient.episode, patient.warnings.bundle
    if not (episode and episode.confirmed and setup.is_monitored(patient)):
        return
    last = bundle.read if bundle and episode.bundle else None
    if last is None or last > now:
        yield BUNDLE, Work(now)
    elif last - episode.confirmed.at <= _ALL_DUE:
        yield BUNDLE, Work(last + setup.settings.polling.interval)
    elif is_tracked(episode, last):
        yield BUNDLE, Work(last + HOUR)
