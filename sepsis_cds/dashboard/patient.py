"""One patient's page, its what-if, and the undoing of a snooze."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any

from fastapi import Query, Response
from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from cds_hooks.finding import WHY_UNKNOWN, Finding
from cds_hooks.requests import Call, Hook
from cds_hooks.situation import holding
from cds_hooks.wording import vitals_to_retake
from engine.assessment import Declined
from engine.clock import HOUR
from engine.readings import with_derived
from fhir_adapter.client import EhrError
from sepsis_cds.dashboard import queries
from sepsis_cds.dashboard.access import Key, Visit, Visiting
from sepsis_cds.dashboard.charts import RiskAxis, RiskChart, RiskPoint, TimeAxis
from sepsis_cds.dashboard.config import Role
from sepsis_cds.dashboard.pages import PageError
from sepsis_cds.dashboard.series import all_series
from sepsis_cds.dashboard.status import Latest, status_of
from sepsis_cds.dashboard.what_if import WhatIf, offers, protocol, what_if
from sepsis_cds.hooks import responses
from sepsis_cds.hooks.situations import situation_of
from sepsis_cds.monitor import mortality
from sepsis_cds.monitor.standing import standing
from sepsis_cds.store import assessments, patients, readings, snoozes
from sepsis_cds.store.assessments import Stored
from sepsis_cds.store.patients import PatientState

_SPANS = {48: "48 hours", 168: "7 days", 720: "30 days"}
_SHORTEST_SPAN = 3 * HOUR

_Hours = Annotated[int, Query(ge=min(_SPANS), le=max(_SPANS))]
_Orders = Annotated[tuple[str, ...], Query(max_length=100)]


@dataclass(frozen=True)
class Outlook:
    """All of the page that ticking an order redraws."""

    assessment: Stored
    finding: Finding
    start: datetime
    chart: RiskChart
    earlier: RiskPoint | None
    """The assessment before this one."""
    what_if: WhatIf | None
    gauge: RiskAxis


def patient_page(visit: Visiting, key: Key, hours: _Hours = 48, order: _Orders = ()) -> Response:
    service, patient = visit.service, visit.patient(key)
    deadline = service.settings.polling.hook_deadline_seconds
    if not _is_scored(visit, patient):
        if patient.profile is None:
            with suppress(EhrError):
                patient = replace(patient, profile=service.ehr.patient(patient.id, deadline))
        visit.record("patient", patient.key)
        status = status_of(visit, patient, None, service.clock())
        return visit.render("unscored.html", patient=patient, status=status)

    stored, finding = standing(service, patient)
    finding = finding or service.recall(stored.inputs)
    call = Call(Hook.PATIENT_VIEW, visit.session.user_id, patient.id)
    now, estimate = service.clock(), finding.assessment.estimate
    with service.database.reading() as db:
        outlook = _outlook(visit, db, patient, stored, finding, hours, order)
        since = min(outlook.start, stored.inputs.at - service.window)
        held = readings.values(db, patient.key, stored.inputs.revision, since, now)
        past = queries.past_cards(db, patient.key, since, silent_too=Role.VALIDATION in visit.roles)
        situation = situation_of(service, db, call, patient, stored, finding)
        prognosis = mortality.recorded(db, patient) if service.mortality else None
    values = with_derived(r for r in held if r.known <= now)
    axis = TimeAxis(min([outlook.start, *(r.time for r in values)]), now, width=88)
    adult = finding.assessment.declined not in (Declined.UNDER_18, Declined.AGE_UNKNOWN)
    ranked = offers(situation, service.site)
    suggested = [offer.order.key for offer in ranked if offer.rank]
    # Left as it is on a refresh, which would otherwise ask the EHR every few seconds.
    problems = None if visit.refreshing else service.ehr.problems(patient.id, deadline)

    cited = {"mortality": prognosis.seq} if prognosis else {}
    marks = [(stored.id,), (stored.id, *suggested), (patient.key, hours), *cited.items()]
    shown: dict[str, Any] = {"assessment": stored.id, "orders": suggested, **cited}
    visit.record("patient", patient.key, marks, **shown)
    return visit.render(
        "patient.html",
        patient=patient,
        status=status_of(visit, patient, Latest.of(stored), now),
        outlook=outlook,
        offers=ranked,
        protocol=protocol(situation, service.site),
        series=all_series(values, estimate.imputed if estimate else (), axis, adult=adult),
        axis=axis,
        problems=problems,
        cards=past,
        snooze=holding(situation.snoozes, situation.standing, now),
        hours=hours,
        spans=_spans(patient, now),
        situation=situation,
        prognosis=prognosis,
        reasons=WHY_UNKNOWN,
        retake=vitals_to_retake(finding, service.site),
        catalogue=service.site.catalogue.orders,
    )


def what_if_parts(
    visit: Visiting,
    key: Key,
    assessment: Annotated[int, Query(ge=1, lt=2**63)],
    hours: _Hours = 48,
    order: _Orders = (),
) -> Response:
    """For the assessment on screen, even if a newer one has been made since."""
    service, patient = visit.service, visit.patient(key)
    gone = PageError(409, "This assessment is no longer shown", "Open the patient again.")
    with service.database.reading() as db:
        try:
            stored = assessments.get(db, assessment)
        except NoResultFound:
            raise gone from None
        inputs = stored.inputs
        ours = (inputs.patient, inputs.model) == (patient.key, service.active.model.key)
        if not (ours and _is_scored(visit, patient)):
            raise gone
    finding = service.recall(inputs)
    with service.database.reading() as db:
        outlook = _outlook(visit, db, patient, stored, finding, hours, order)
    marks = [(stored.id,), (patient.key, hours)]
    replace(visit, refreshing=True).record("patient", patient.key, marks, assessment=stored.id)
    return visit.render("what_if.html", outlook=outlook)


def resume_alerts(visit: Visiting, key: Key) -> Response:
    service, patient = visit.service, visit.patient(key)
    now = service.clock()
    with service.database.writing() as db:
        patients.lock(db, patient.key)
        if snoozes.running(db, patient.key, now):
            entry = responses.resume(db, patient.key, visit.session.user_id, now)
            service.chain.append(db, now, [entry])
    return Response(status_code=204)


def _is_scored(visit: Visit, patient: PatientState) -> bool:
    mode = visit.service.settings.mode_of(patient.unit)
    return patient.encounter is not None and visit.sees_scores(mode)


def _outlook(
    visit: Visit,
    db: Connection,
    patient: PatientState,
    stored: Stored,
    finding: Finding,
    hours: int,
    chosen: tuple[str, ...],
) -> Outlook:
    at, estimate = stored.inputs.at, finding.assessment.estimate
    tiers = visit.service.model.manifest.tiers
    admitted = patient.encounter.start if patient.encounter else None
    start = min(max(filter(None, (admitted, at - hours * HOUR))), at - _SHORTEST_SPAN)
    history = queries.risks(db, [patient.key], start, hourly=hours > min(_SPANS))[patient.key]
    points = [point for point in history if point.at < at]
    earlier = next((p for p in points[-1:] if p.risk and p.model == stored.inputs.model), None)
    said = stored.verdict
    points.append(RiskPoint(at, stored.inputs.model, said.risk, said.low, said.high))
    edges = (said.low, said.high, *((earlier.low, earlier.high) if earlier else ()))
    return Outlook(
        assessment=stored,
        finding=finding,
        start=start,
        chart=RiskChart.of(points, estimate.forecast if estimate else (), start, at, tiers),
        earlier=earlier,
        what_if=what_if(visit.service.site, estimate.doubt, chosen) if estimate else None,
        gauge=RiskAxis.around([*edges, tiers.high]),
    )


def _spans(patient: PatientState, now: datetime) -> dict[int, str]:
    """No longer than it takes to show the whole stay."""
    start = patient.encounter.start if patient.encounter else None
    shorter = [0, *_SPANS]
    return {
        hours: label
        for (hours, label), before in zip(_SPANS.items(), shorter, strict=False)
        if start is None or now - start > before * HOUR
    }
