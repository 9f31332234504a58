"""Tracking how completely a patient's chart has been read, and when the next reads are due."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from cds_hooks.order_plan import unconfirmed
from fhir_adapter.hl7v2.whereabouts import FHIR_LAG
from fhir_adapter.http import EhrHttp
from fhir_adapter.results import UNREADABLE, is_from_feed
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.observations import ResultsStored
from sepsis_cds.ingest.versions import future_until
from sepsis_cds.state import bundles, events
from sepsis_cds.state.step import Setup, Step
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import ON_TIME
from sepsis_cds.store.facts import Reads
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.store.work import POLL, SWEEP, Priority, Work
from sepsis_cds.trail import seals
from sepsis_cds.trail.events import PollChanged
from sepsis_engine import HOUR, READABLE, from_seconds
from sepsis_engine.finding import Gap
from sepsis_engine.rules import Rules

_SIGNING_TAKES = timedelta(seconds=20)
_MOST_COMING = 20
_GOLDEN_RATIO = 0.6180339887


def gap_at(reads: Reads, at: datetime, now: datetime, settings: Settings) -> Gap | None:
    """Returns why the readings may be incomplete at the time `at`, or None if they are complete.

    Only a poll can show that they are complete; results from the feed cannot.
    """
    if reads.polled and reads.polled > now + ON_TIME:
        return Gap.WRONG_CLOCK
    if reads.error and not (reads.polled and reads.polled > at):
        is_named = reads.error in (Gap.INCOMPLETE, Gap.WRONG_CLOCK)
        return Gap(reads.error) if is_named else Gap.POLL_FAILED
    if reads.polled is None or at - reads.polled >= settings.stale_after:
        return Gap.STALE_FEED
    if reads.sweep_error and not (reads.swept and at - reads.swept < 3 * settings.polling.sweep):
        return Gap.INCOMPLETE
    return Gap.FUTURE_VALUES if reads.future_until and at < reads.future_until else None


def gap_of_read(is_complete: bool, http: EhrHttp) -> Gap | None:
    """Returns the gap that one read of the chart leaves, or None if the read can be relied on.

    A clock that differs from the EHR's is a gap, because it could make a result of this minute seem
    hours old.
    """
    return Gap.WRONG_CLOCK if http.clocks_differ else None if is_complete else Gap.INCOMPLETE


def needs_context(patient: PatientState, now: datetime) -> bool:
    """Whether a poll should also read the Encounter, the orders and the medications."""
    until = patient.reads.context_until
    return bool(patient.listing.dropped or (until and until > now))


def needs_whole_window(patient: PatientState, now: datetime) -> bool:
    """Returns whether the next poll must read the whole window, and not only recent results.

    It must if the patient is new, was last polled by a clock that was ahead, or has just had their
    record corrected.
    """
    reads = patient.reads
    is_misdated = reads.polled and reads.polled > now + ON_TIME
    return bool(is_misdated or not (reads.swept or reads.sweep_error) or is_corrected(patient, now))


def is_corrected(patient: PatientState, now: datetime) -> bool:
    """Whether the record was corrected so lately that FHIR may not show all of it yet."""
    corrected = patient.listing.corrected
    return corrected is not None and abs(now - corrected) < FHIR_LAG


def ask_for_poll(step: Step, after: timedelta = timedelta()) -> None:
    step.change(replace(step.patient.reads, asked=step.now + after))


def chart_read(step: Step, read: events.ChartRead) -> None:
    before, began, now = step.patient.reads, read.began, step.now

    def latest(held: datetime | None) -> datetime:
        """Returns the later of the stored time and this read's start, ignoring a future time.

        The stored time can be later because a slow sweep may end after a poll that began after it.
        """
        return held if held and began < held <= now else began

    # A read dated by a clock that was ahead must not vouch for the hours until then.
    polled, swept, sweep_tried = (
        at if at and at <= now + ON_TIME else None
        for at in (before.polled, before.swept, before.sweep_tried)
    )
    reads = replace(before, polled=polled, swept=swept, sweep_tried=sweep_tried)
    if read.sweep or read.whole_window:
        reads = replace(reads, sweep_tried=began)
    if read.whole_window or read.sweep_error:
        swept = latest(swept) if read.whole_window else swept
        reads = replace(reads, swept=swept, sweep_error=read.sweep_error)
    # A sweep that fails before it has any answer does not count as a failed poll.
    if read.looked or not read.sweep:
        is_answered = before.asked and not began < before.asked <= now + _SIGNING_TAKES
        polled = latest(polled) if read.looked and not read.error else polled
        # The patient may have come from a unit that is off while this poll was skipping them. Then
        # the request for a poll must stay.
        is_unread = not (read.looked or read.error) and step.setup.is_monitored(step.patient)
        asked = None if is_answered and not is_unread else before.asked
        reads = replace(
            reads, tried=latest(before.tried), polled=polled, error=read.error, asked=asked
        )
    if read.past is not None:
        reads = replace(reads, past=read.past, past_read=began)
    if reads.error != before.error:
        event = "poll_failed" if reads.error else "poll_recovered"
        step.record(PollChanged.model_validate({"event": event, "error": reads.error}))
    step.change(reads)
    if read.care and read.care != step.patient.care:
        step.change(replace(reads, signed=unconfirmed(reads.signed, read.care)), care=read.care)
        bundles.ask_for_read(step)


def results_stored(step: Step, stored: ResultsStored) -> None:
    patient, now, new = step.patient, step.now, stored.versions
    reads, scores = patient.reads, patient.scores
    if stored.unreadable is not None:
        reads = replace(reads, unreadable=stored.unreadable)
    if stored.ahead is not None:
        reads = replace(reads, future_until=future_until(stored.ahead, now, step.setup.window))
    if fed := [version for version in new if is_from_feed(version.observation)]:
        # A result that the feed garbled calls for a poll, since FHIR may have it in a readable
        # form.
        is_garbled = any(version.refusal in UNREADABLE - {"no_value"} for version in fed)
        reads = replace(reads, heard=now, asked=now if is_garbled else reads.asked)
    values = [version for version in new if version.value is not None]
    kept = (at for at in scores.known if at <= now or stored.ahead is None)
    known = {*kept, *(version.known for version in (*values, *(stored.ahead or ())))}
    past, coming = sorted(at for at in known if at <= now), sorted(at for at in known if at > now)
    scores = replace(scores, known=(*past[-1:], *coming[-_MOST_COMING:]))
    if new:
        rules = step.setup.site_on(patient.unit).rules
        priority = min([scores.priority, *(_priority(rules, value) for value in values)])
        scores = replace(scores, unscored=scores.unscored or now, priority=priority)
        sealed = seals.of_readings(patient, new, step.setup.active.mapping.hash)
        step.record(sealed)
        reads = replace(reads, mark=seals.digest([[reads.mark, sealed.digest]]))
    step.change(reads, scores, revision=patient.revision + bool(new), refused=stored.refused)
    if any(version.variable == "lactate" for version in new):
        bundles.ask_for_read(step)


def orders_signed(step: Step, event: events.OrdersSigned) -> None:
    """Notes the orders that a clinician is signing, and asks for a poll shortly afterwards.

    Once signed the orders are no longer drafts, and only a poll can say that they are active.
    """
    step.change(replace(step.patient.reads, signed=event.signed, context_until=step.now + HOUR))
    ask_for_poll(step, _SIGNING_TAKES)
    bundles.ask_for_read(step)


def work_owed(patient: PatientState, now: datetime, setup: Setup) -> Iterator[tuple[str, Work]]:
    reads, polling = patient.reads, setup.settings.polling
    is_unconfirmed = patient.whereabouts.is_unconfirmed(now) and not patient.merged_into
    if not (patient.is_watched or is_unconfirmed):
        return
    asked = min(reads.asked, now + _SIGNING_TAKES) if reads.asked else None
    usual = reads.tried + polling.interval if reads.tried and reads.tried <= now + ON_TIME else now
    is_pressing = reads.error or is_unconfirmed or needs_context(patient, now)
    priority = (
        Priority.SOON if is_pressing or needs_whole_window(patient, now) else Priority.ROUTINE
    )
    yield POLL, Work(min(usual, asked), Priority.URGENT) if asked else Work(usual, priority)
    if not setup.is_monitored(patient):
        return
    if reads.sweep_error:
        tried = reads.sweep_tried
        yield SWEEP, Work(tried + polling.interval if tried and tried <= now else now)
    elif reads.swept:
        # Each patient has their own minute of the round, so that sweeps are spread evenly.
        own = from_seconds(0) + polling.sweep * (patient.key * _GOLDEN_RATIO % 1)
        last = min(max(reads.swept, reads.sweep_tried or reads.swept), now)
        yield SWEEP, Work(last + polling.sweep - (last - own) % polling.sweep)


def _priority(rules: Rules, version: ReadingVersion) -> Priority:
    """Returns how soon a new value should be scored.

    When scoring is behind, a value that could raise a warning goes first.
    """
    assert version.value is not None
    measured = (version.variable, version.value)
    if rules.flags_fed_by(*measured) or rules.suggests_organ(*measured):
        return Priority.URGENT
    low, high = READABLE[version.variable].harmless
    return Priority.ROUTINE if low <= version.value <= high else Priority.SOON
