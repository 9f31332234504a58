"""Which assessments a patient is owed, and what follows from each."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from cds_hooks import wording
from cds_hooks.policy import bundle_due, is_quiet
from sepsis_cds.scoring.findings import Wanted
from sepsis_cds.state import events, filings, warnings
from sepsis_cds.state.history import history_of
from sepsis_cds.state.reads import ask_for_poll, gap_at, needs_context
from sepsis_cds.state.step import Setup, Step
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import (
    LONGEST_BACKFILL,
    ON_TIME,
    OVERDUE,
    AssessmentInputs,
    AssessmentKind,
)
from sepsis_cds.store.facts import Cause
from sepsis_cds.store.work import BACKFILL, SCORE, Priority, Work
from sepsis_cds.trail.events import AssessmentMade
from sepsis_engine import HOUR, start_of_hour
from sepsis_engine.finding import Finding
from sepsis_engine.status import Status

_MOST_CAUSES = 3


def inputs_at(patient: PatientState, at: datetime, now: datetime, setup: Setup) -> AssessmentInputs:
    settings, active = setup.settings, setup.active
    unit, own = settings.unit_context(patient.encounter, at), settings.unit(patient.unit).model
    return AssessmentInputs(
        patient=patient.key,
        at=at,
        revision=patient.revision,
        model=(active.unit_models[own] if own else active.model).key,
        config=active.config.key,
        age=patient.age(at),
        sex=patient.profile.sex if patient.profile else None,
        encounter_id=patient.encounter_id,
        unit=patient.unit,
        gap=gap_at(patient.reads, at, now, settings),
        icu_kind=unit.kind,
        hours_before_icu=unit.hours_before,
        area=unit.area,
        history=history_of(patient, at, now),
    )


def wanted(
    patient: PatientState, now: datetime, setup: Setup, on_call: bool = False
) -> Wanted | None:
    """Returns the kind and inputs of the next assessment that the patient is owed, if any.

    The hourly assessment comes first, and then an update for whatever has changed since. Before the
    first poll, an assessment could only say that nothing has been read. One is made then only for
    new values, or `on_call`, when a clinician is waiting for it.
    """
    scores, hour = patient.scores, start_of_hour(now)
    is_owed = setup.is_monitored(patient) and (
        patient.reads.tried or scores.unscored or scores.latest
    )
    if is_owed and _through(patient, now) < hour and now - hour <= ON_TIME:
        return AssessmentKind.HOURLY, inputs_at(patient, hour, now, setup)
    if not (is_owed or on_call):
        return None
    present, latest = inputs_at(patient, now, now, setup), scores.latest
    is_current = (
        latest
        and vars(latest.inputs) | {"at": now} == vars(present)
        and -ON_TIME < now - latest.inputs.at <= OVERDUE
        # Back from a unit that is off, the next hour is owed only once an assessment has been made.
        and not (is_owed and (scores.through is None or _through(patient, now) < hour))
        and not any(latest.inputs.at < at <= now for at in _turns(patient, setup))
    )
    return None if is_current else (AssessmentKind.UPDATE, present)


def fillable(patient: PatientState, setup: Setup) -> list[datetime]:
    """Returns the missed hours that can be backfilled, because a sweep has since read them."""
    swept = patient.reads.swept if setup.is_monitored(patient) else None
    return [hour for hour in patient.scores.missed if swept and hour <= swept]


def gets_no_card(patient: PatientState, now: datetime, setup: Setup) -> bool:
    """Returns whether no hook call would get a card, going by the patient's latest assessment."""
    assert patient.scores.latest
    site, result = setup.site_of(patient.scores.latest), patient.scores.latest.result
    warns, unreadable = setup.screen_warns(patient), patient.unreadable_at(now)
    calm = is_quiet(result.status, result.rise, warns, site, unreadable)
    return calm and not bundle_due(patient.episode, now)


def assessed(step: Step, event: events.Assessed) -> None:
    patient, now, setup = step.patient, step.now, step.setup
    stored, finding, scores = event.stored, event.made.finding, step.patient.scores
    hashes = {"model": setup.hashes[stored.inputs.model], "config": setup.active.config.hash}
    fields = vars(stored.inputs) | vars(stored.result) | hashes
    step.record(
        AssessmentMade(id=stored.id, kind=stored.kind, readings=event.made.fingerprint, **fields)
    )
    at = stored.inputs.at
    if stored.kind is AssessmentKind.BACKFILL:
        step.change(replace(scores, missed=tuple(hour for hour in scores.missed if hour != at)))
        return
    is_same_stay = scores.latest and scores.latest.inputs.encounter_id == stored.inputs.encounter_id
    step.change(
        replace(
            scores,
            latest=stored,
            causes=_causes(finding),
            last_warning=finding.last_warning(scores.last_warning if is_same_stay else None),
            through=start_of_hour(now) if patient.encounter else scores.through,
            missed=_missed(
                patient, now, scored=at if stored.kind is AssessmentKind.HOURLY else None
            ),
            unscored=None,
            priority=Priority.ROUTINE,
        )
    )
    if not patient.encounter:
        return
    warnings.follow(step, stored, finding, scores.latest)
    filings.queue(step, stored, finding, scores.latest)
    # This patient's cards name orders and medications and depend on the unit, so polls must now
    # read those too.
    if finding.status is not Status.UNKNOWN and not gets_no_card(step.patient, now, setup):
        reads = step.patient.reads
        step.change(replace(reads, context_until=now + OVERDUE))
        if not (needs_context(patient, now) or reads.swept == reads.polled):
            ask_for_poll(step)


def work_owed(patient: PatientState, now: datetime, setup: Setup) -> Iterator[tuple[str, Work]]:
    """Yields the patient's next scoring work, and any backfill that is ready.

    Every watched patient is looked at each hour, and as soon as their last poll goes stale. New
    results go first, or they would wait for the whole hospital's hourly assessments.
    """
    if not patient.is_watched:
        return
    reads, scores, hour = patient.reads, patient.scores, start_of_hour(now)
    if wanted(patient, now, setup):
        is_new = scores.unscored and scores.unscored <= now
        priority = scores.priority if is_new else Priority.CLOCK
        yield SCORE, Work(min(scores.unscored or now, now), priority)
    else:
        stale = reads.polled and reads.polled + setup.settings.stale_after
        changes = (hour + HOUR, stale, reads.future_until, *_turns(patient, setup))
        yield SCORE, Work(min(at for at in changes if at and at > now), Priority.CLOCK)
    if hours := fillable(patient, setup):
        yield BACKFILL, Work(hours[0])


def _turns(patient: PatientState, setup: Setup) -> list[datetime]:
    """Returns the times at which a value becomes known or the unit goes live.

    Each of them calls for a new assessment.
    """
    return [*patient.scores.known, *filter(None, [setup.settings.rollout.live_from(patient.unit)])]


def _causes(finding: Finding) -> tuple[Cause, ...]:
    drivers = finding.drivers if finding.status is Status.HIGH else ()
    raising = [driver.reading for driver in drivers if driver.effect > 0][:_MOST_CAUSES]
    return tuple(
        Cause(wording.value(each), each.time, wording.since_then(each, finding.latest))
        for each in raising
    )


def _through(patient: PatientState, now: datetime) -> datetime:
    """Returns the hour up to which the patient's hourly assessments are accounted for.

    A stored hour in the future came from a clock that was ahead. It is ignored, so that each hour
    is scored again when it really comes.
    """
    through, hour = patient.scores.through, start_of_hour(now)
    return hour - HOUR if through and through > now + ON_TIME else through or hour


def _missed(patient: PatientState, now: datetime, scored: datetime | None) -> tuple[datetime, ...]:
    if patient.encounter is None:
        return ()
    hour = start_of_hour(now)
    began = start_of_hour(patient.encounter.start or now - LONGEST_BACKFILL)
    since = max(_through(patient, now), hour - LONGEST_BACKFILL, began)
    passed = (since + number * HOUR for number in range(1, (hour - since) // HOUR + 1))
    earlier = (each for each in patient.scores.missed if hour - LONGEST_BACKFILL < each <= since)
    return tuple(each for each in (*earlier, *passed) if each != scored)
