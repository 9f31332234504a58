"""The pages that a patient's unanswered warnings are owed, and the record of those that were sent.

Nothing is queued for good. What is owed is worked out afresh from the facts, so an outage cannot
lose an escalation, and a page about a patient who has since left or been answered is never sent.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from cds_hooks.warning_log import Page, Warned
from fhir_adapter.write_back import UNVALIDATED
from sepsis_cds.config.settings import ANSWER_PATH
from sepsis_cds.state import events
from sepsis_cds.state.step import Setup, Step, id_from, retry_time
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import ON_TIME
from sepsis_cds.store.work import Work, page_to
from sepsis_cds.trail.events import PageUpdated
from sepsis_engine.medical_history import COMFORT_MEASURES
from sepsis_engine.status import status_of

_LONGEST_RETRY = timedelta(seconds=30)


def owed(patient: PatientState, now: datetime, setup: Setup) -> list[Page]:
    """Returns the pages that the patient's unanswered warnings still need to have delivered.

    The list includes an escalation whose time has not come yet.
    """
    log, settings, unit = patient.warnings, setup.settings, patient.unit
    if not (log.waiting and (to := settings.destination(unit)) and setup.is_live(patient, now)):
        return []
    if (latest := patient.scores.latest) and latest.inputs.history.find(COMFORT_MEASURES):
        return []
    wanted, episode = [], log.episode
    for warning in log.waiting:
        first_pages = (p for p in log.pages if p.warning == warning.assessment and not p.escalation)
        reached = {page.to for page in first_pages if page.delivered}
        # The latest warning follows the patient to a unit that has a pager of its own.
        follows = episode and warning.assessment == episode.assessment
        if not reached or (follows and reached.isdisjoint({None, to.url})):
            wanted.append(_page(patient, warning, False, to.url, now))
    if (oldest := log.unescalated) and (second := settings.destination(unit, escalation=True)):
        # A warning that is dated ahead was raised by a clock that has since been set back.
        due = oldest.at + settings.escalate_after(unit) if oldest.at < now + ON_TIME else now
        wanted.append(_page(patient, oldest, True, second.url, due))
    return wanted


def next_try(page: Page, now: datetime) -> datetime:
    if page.tried is None or page.tried > now:
        return min(page.due, now) if page.tried else page.due
    return retry_time(page.failures, page.tried, _LONGEST_RETRY)


def payload(patient: PatientState, page: Page, setup: Setup) -> dict[str, object]:
    """Builds the JSON body that is sent to the paging webhook for a page.

    A first page describes the assessment that raised its warning, and an escalation describes the
    latest assessment.
    """
    log, latest = patient.warnings, patient.scores.latest
    assert log.episode
    warning = next(each for each in log.waiting if each.assessment == page.warning)
    if page.escalation and latest and patient.snapshot:
        labels = tuple(dict.fromkeys(label for each in log.waiting for label in each.labels))
        warning = Warned(log.episode.id, latest.inputs.at, latest.id, labels, patient.snapshot)
    return _payload(patient, page, replace(warning, episode=log.episode.id), setup)


def settle(step: Step) -> None:
    """Brings the patient's list of unsent pages up to date with what is owed now.

    Each page gets an audit record when it comes to be owed, which is before it can be sent, and
    another if it stops being owed.
    """
    patient, log = step.patient, step.patient.warnings
    due = [page for page in owed(patient, step.now, step.setup) if page.due <= step.now]
    unsent = [page for page in log.pages if not page.delivered]
    if due == unsent:
        return
    for page in unsent:
        if page.id not in {each.id for each in due}:
            is_waiting = any(each.assessment == page.warning for each in log.waiting)
            _record(step, page, "cancelled" if is_waiting else "answered")
    for page in due:
        if page.id not in {each.id for each in unsent}:
            _record(step, page, "queued", payload=payload(patient, page, step.setup))
    step.change(replace(log, pages=(*(page for page in log.pages if page.delivered), *due)))


def tried(step: Step, event: events.PageTried) -> None:
    log, page = step.patient.warnings, event.page
    held = next((each for each in log.pages if each.id == page.id), None)
    if (held and held.delivered) or (event.error and not held):
        return
    if event.error:
        if not page.failures:
            _record(step, page, "retrying", event.error)
        page = replace(page, failures=page.failures + 1, tried=step.now)
    else:
        page = replace(page, delivered=step.now)
        if page.escalation:
            step.record_episode(str(event.payload["episode"]), "escalated")
        _record(step, page, "delivered", payload=event.payload)
    step.change(replace(log, pages=(*(each for each in log.pages if each is not held), page)))


def rehearse(step: Step, warning: Warned) -> None:
    """Records the page that a warning would have sent if the unit were live, and sends nothing.

    The page is recorded even before the site has a pager to send it to.
    """
    to = step.setup.settings.destination(step.patient.unit)
    page = _page(step.patient, warning, False, to.url if to else "", step.now)
    body = _payload(step.patient, page, warning, step.setup) | {"episode": None}
    _record(step, page, "silent", payload=body)


def work_owed(patient: PatientState, now: datetime, setup: Setup) -> Iterator[tuple[str, Work]]:
    """Yields the next delivery attempt for each owed page, as work for the page's destination.

    The earliest attempt is yielded last, because the caller keeps only the last of each kind.
    """
    tries = sorted((next_try(page, now), page.to or "") for page in owed(patient, now, setup))
    return ((page_to(to), Work(due)) for due, to in reversed(tries))


def _page(patient: PatientState, warning: Warned, escalation: bool, to: str, due: datetime) -> Page:
    """Returns the page about a warning for one destination, reusing an undelivered one.

    A page that is already on record keeps its id, which the receiver uses to drop repeats.
    """
    for page in patient.warnings.pages:
        is_same = (page.warning, page.escalation) == (warning.assessment, escalation)
        if is_same and page.to in (None, to) and not page.delivered:
            return replace(page, to=to, due=min(page.due, due))
    name = id_from(patient.id, warning.assessment, warning.at, escalation, to)
    covers = max(each.assessment for each in patient.warnings.waiting) if escalation else None
    return Page(name, warning.assessment, covers or warning.assessment, escalation, to, due)


def _payload(patient: PatientState, page: Page, about: Warned, setup: Setup) -> dict[str, object]:
    seen = about.snapshot
    return {
        "id": page.id,
        "assessed": about.at.isoformat(),
        "warnings": list(about.labels),
        "note": None if setup.settings.unit(patient.unit).validated else UNVALIDATED[seen.question],
        "status": status_of(seen.tier, seen.flags, seen.screen),
        "tier": seen.tier,
        "risk": seen.risk,
        "question": seen.question,
        "patient": patient.id,
        "mrn": patient.profile and patient.profile.mrn,
        "encounter": patient.encounter_id,
        "unit": patient.unit,
        "bed": patient.encounter and patient.encounter.bed,
        "escalation": page.escalation,
        "episode": about.episode,
        "assessment": about.assessment,
        "answer_url": setup.settings.public_url + ANSWER_PATH,
    }


def _record(
    step: Step, page: Page, outcome: str, error: str | None = None, **more: dict[str, object]
) -> None:
    step.record(
        PageUpdated(id=page.id, assessment=page.assessment, outcome=outcome, error=error, **more)
    )
