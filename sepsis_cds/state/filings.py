"""The scores that are waiting to be written back to the patient's chart."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from fhir_adapter.results import is_from_feed
from fhir_adapter.write_back import WriteBack
from sepsis_cds.state import events
from sepsis_cds.state.step import Setup, Step, id_from, retry_time
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import AssessmentKind, AssessmentResult, StoredAssessment
from sepsis_cds.store.facts import Filing
from sepsis_cds.store.work import WRITE_BACK, Work
from sepsis_cds.trail.events import WriteBackUpdated
from sepsis_engine.assessment import Tier
from sepsis_engine.finding import Finding

LONGEST_RETRY = timedelta(minutes=5)

_GIVE_UP = timedelta(hours=2)
_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)
_CLOSING = "scores are not filed on this unit"


def queue(
    step: Step, stored: StoredAssessment, finding: Finding, before: StoredAssessment | None
) -> None:
    """Queues a new assessment to be written back to the chart, if a write-back is called for.

    A score is written each hour, and between hours when the status, tier or flags change. On a unit
    that is not live, the write-back is only recorded in the trail.
    """
    patient, settings, assessment = step.patient, step.setup.settings, finding.assessment
    assert patient.encounter
    is_same = before and _summary(before.result) == _summary(stored.result)
    is_filed = (
        stored.kind is AssessmentKind.UPDATE
        and is_same
        and (patient.scores.filed or not step.is_live)
    )
    # The EHR has no Encounter to file under while only the feed knows of the visit.
    if settings.ehr.write_back is None or is_filed or is_from_feed(patient.encounter.id):
        return
    score = WriteBack(
        id=id_from(patient.id, stored.id, step.now, WRITE_BACK),
        patient_id=patient.id,
        encounter_id=patient.encounter.id,
        at=assessment.at,
        model=assessment.model,
        tier=finding.tier,
        risk=finding.risk,
        band=assessment.estimate.band if assessment.estimate else None,
        reason=finding.why_unknown.explanation if finding.why_unknown else None,
        flags=tuple(flag.label for flag in finding.flags),
        screen=tuple(met.label for met in finding.screen.organs),
        unvalidated=not settings.unit(patient.unit).validated,
        question=finding.question,
    )
    if step.is_live:
        _add(step, Filing(stored.id, score, step.now))
    else:
        _record(step, Filing(stored.id, score, step.now), "silent")


def settle(step: Step) -> None:
    patient, now = step.patient, step.now
    if not (patient.filings or patient.scores.filed):
        return
    is_silenced = patient.encounter and not step.is_live
    for filing in patient.filings:
        if not step.setup.settings.ehr.write_back or (
            is_silenced and filing.score.reason != _CLOSING
        ):
            _remove(step, filing, "cancelled")
        elif now - filing.queued > _GIVE_UP:
            _remove(step, filing, "abandoned")
    # A closing entry is filed, so that the last score does not look current on a unit where no
    # other will follow it.
    if is_silenced and patient.scores.filed and (latest := patient.scores.latest):
        name, model = id_from(patient.id, latest.id, now, _CLOSING), step.setup.active.model.hash
        score = WriteBack(
            name, patient.id, patient.encounter_id, now, model, Tier.UNKNOWN, reason=_CLOSING
        )
        _add(step, Filing(latest.id, score, now))


def tried(step: Step, event: events.FilingTried) -> None:
    for filing in (each for each in step.patient.filings if each.score.id == event.id):
        if event.error is None:
            _remove(step, filing, "delivered")
            return
        if not filing.failures:
            _record(step, filing, "retrying", event.error)
        again = replace(filing, failures=filing.failures + 1, tried=step.now)
        step.change(
            filings=tuple(again if each is filing else each for each in step.patient.filings)
        )


def next_try(filing: Filing, now: datetime) -> datetime:
    if filing.tried is None or filing.tried > now:
        return min(filing.queued, now)
    return retry_time(filing.failures, filing.tried, LONGEST_RETRY)


def work_owed(patient: PatientState, now: datetime, _setup: Setup) -> Iterator[tuple[str, Work]]:
    if patient.filings:
        yield WRITE_BACK, Work(min(next_try(filing, now) for filing in patient.filings))


def _add(step: Step, filing: Filing) -> None:
    scores, at = step.patient.scores, filing.score.at
    # The score is dated a second after the last, because a flowsheet row holds one value a second,
    # and a red flag must not be lost behind a low score.
    if scores.filed and -_MINUTE < at - scores.filed < _SECOND:
        at = scores.filed + _SECOND
        filing = replace(filing, score=replace(filing.score, at=at))
    scores = replace(scores, filed=None if filing.score.reason == _CLOSING else at)
    step.change(scores, filings=(*step.patient.filings, filing))
    _record(step, filing, "queued")


def _remove(step: Step, filing: Filing, outcome: str) -> None:
    step.change(filings=tuple(each for each in step.patient.filings if each is not filing))
    _record(step, filing, outcome)


def _record(step: Step, filing: Filing, outcome: str, error: str | None = None) -> None:
    name, assessment = filing.score.id, filing.assessment
    step.record(WriteBackUpdated(id=name, assessment=assessment, outcome=outcome, error=error))


def _summary(result: AssessmentResult) -> tuple[object, ...]:
    return result.status, result.tier, result.flags
