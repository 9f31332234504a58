"""Serves one patient's page, and the part of it that shows what chosen orders would change."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Response
from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from cds_hooks.config import Answer
from cds_hooks.episode import active_snooze
from cds_hooks.order_plan import plan_orders
from cds_hooks.requests import Call, Hook
from cds_hooks.wording import MOST_DRIVERS, tiers_of, vitals_to_retake
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from fhir_adapter.write_back import UNVALIDATED
from sepsis_cds.audit import other_answers, signings
from sepsis_cds.config.app import Role
from sepsis_cds.dashboard import episodes
from sepsis_cds.dashboard.access import Key, Viewer, Viewing
from sepsis_cds.dashboard.charts import RiskAxis, RiskChart, TimeAxis
from sepsis_cds.dashboard.pages import PageError
from sepsis_cds.dashboard.rounds import rounds
from sepsis_cds.dashboard.series import all_series
from sepsis_cds.dashboard.status import shown_as
from sepsis_cds.dashboard.what_if import WhatIf, heading, offers, still_to_order, what_if
from sepsis_cds.hooks.context import alert_context
from sepsis_cds.monitor import mortality
from sepsis_cds.store import PatientState, assessments, cards, overview, patients, readings, staff
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.store.cards import CardResponse, StoredCard
from sepsis_cds.store.overview import RiskPoint
from sepsis_engine import HOUR, with_derived
from sepsis_engine.assessment import Declined
from sepsis_engine.finding import WHY_UNKNOWN, Finding
from sepsis_engine.manifest import Tiers
from sepsis_engine.rule_results import distinct

_SPANS = {48: "48 hours", 168: "7 days", 720: "30 days"}
_SHORTEST_SPAN = 3 * HOUR

_Hours = Annotated[int, Query(ge=min(_SPANS), le=max(_SPANS))]
_Orders = Annotated[tuple[str, ...], Query(max_length=100)]


@dataclass(frozen=True)
class Outlook:
    """The data for the part of the patient's page that is redrawn when an order is ticked."""

    assessment: StoredAssessment
    finding: Finding
    start: datetime
    chart: RiskChart
    earlier: RiskPoint | None
    """The previous assessment's risk, if it came from the same model."""
    what_if: WhatIf | None
    gauge: RiskAxis
    tiers: Tiers


class PastCard(NamedTuple):
    card: StoredCard
    user: str
    responses: list[CardResponse]
    signed: list[str]
    elsewhere: list[str]
    """A sentence on any answer given in the app or by pager within an hour after the card."""


@dataclass(frozen=True)
class PatientPages:
    ehr: Ehr

    def page(self, viewer: Viewing, key: Key, hours: _Hours = 48, order: _Orders = ()) -> Response:
        pages, patient = viewer.pages, viewer.patient(key)
        deadline = pages.settings.polling.hook_deadline_seconds
        if not _is_scored(viewer, patient):
            if patient.profile is None:
                with suppress(EhrError):
                    patient = patient._replace(profile=self.ehr.patient(patient.id, deadline))
            viewer.record("patient", patient.key)
            status = shown_as(viewer, patient, pages.clock())
            return viewer.render("unscored.html", patient=patient, status=status)

        patient = pages.runner.current(patient)
        stored = patient.scores.latest
        assert stored
        finding = pages.runner.scorer.recall(stored)
        call = Call(Hook.PATIENT_VIEW, viewer.session.user_id, patient.id)
        now, estimate = pages.clock(), finding.assessment.estimate
        site, status = pages.setup.site_of(stored), shown_as(viewer, patient, now)
        with pages.database.reading() as db:
            family = patients.family(db, patient.key)
            outlook = _outlook(viewer, db, patient, stored, finding, hours, order)
            since = min(outlook.start, stored.inputs.at - pages.site.manifest.window_hours * HOUR)
            held = readings.values(db, patient.key, stored.inputs.revision, since, now)
            shown_cards = cards.recent(db, patient.key, since, Role.VALIDATION in viewer.roles)
            past = _past(db, family, shown_cards, now, site.zone)
            told = episodes.history(db, family, since, site.zone)
            vitals = rounds(db, [patient.key], now)[patient.key]
            context = alert_context(pages.setup, now, db, call, patient, finding)
            prognosis = mortality.recorded(db, patient) if pages.settings.mortality else None
        values = with_derived(r for r in held if r.known <= now)
        axis = TimeAxis(min([outlook.start, *(r.time for r in values)]), now, width=88)
        adult = finding.assessment.declined not in (Declined.UNDER_18, Declined.AGE_UNKNOWN)
        plan = plan_orders(context, site)
        ranked = offers(context, plan, site)
        suggested = [offer.order.key for offer in ranked if offer.rank]
        # A refresh does not reload the problem list, or it would query the EHR every few seconds.
        problems = None if viewer.refreshing else self.ehr.problems(patient.id, deadline)

        cited = {"mortality": prognosis.seq} if prognosis else {}
        marks = [(stored.id,), (stored.id, *suggested), (patient.key, hours), *cited.items()]
        shown: dict[str, Any] = {"assessment": stored.id, "orders": suggested, **cited}
        viewer.record("patient", patient.key, marks, **shown)
        return viewer.render(
            "patient.html",
            patient=patient,
            status=status,
            outlook=outlook,
            offers=ranked,
            tests_heading=heading(context, plan),
            protocol=still_to_order(context, plan),
            series=all_series(values, estimate.imputed if estimate else (), axis, adult=adult),
            axis=axis,
            problems=problems,
            cards=past,
            history=told,
            rounds=vitals,
            flags=distinct(finding.flags),
            dismissals=[answer for answer in Answer if answer.snoozes],
            snooze=active_snooze(context.snoozes, context.undismissed, now),
            hours=hours,
            spans=_spans(patient, now),
            context=context,
            prognosis=prognosis,
            reasons=WHY_UNKNOWN,
            unvalidated=UNVALIDATED,
            drivers=finding.drivers[:MOST_DRIVERS],
            retake=vitals_to_retake(finding, site),
            manifest=site.manifest,
            catalogue=pages.site.catalogue.orders,
        )

    def what_if_parts(
        self,
        viewer: Viewing,
        key: Key,
        assessment: Annotated[int, Query(ge=1, lt=2**63)],
        hours: _Hours = 48,
        order: _Orders = (),
    ) -> Response:
        """Renders the what-if for the chosen orders.

        It uses the assessment that is on screen, even if a newer one has been made since.
        """
        pages, patient = viewer.pages, viewer.patient(key)
        gone = PageError(409, "This assessment is no longer shown", "Open the patient again.")
        with pages.database.reading() as db:
            try:
                stored = assessments.get(db, assessment)
            except NoResultFound:
                raise gone from None
            inputs = stored.inputs
            ours = inputs.patient == patient.key and inputs.model in pages.setup.hashes
            if not (ours and _is_scored(viewer, patient)):
                raise gone
        finding = pages.runner.scorer.recall(stored)
        with pages.database.reading() as db:
            outlook = _outlook(viewer, db, patient, stored, finding, hours, order)
        marks = [(stored.id,), (patient.key, hours)]
        replace(viewer, refreshing=True).record("patient", patient.key, marks, assessment=stored.id)
        return viewer.render("what_if.html", outlook=outlook)


def _past(
    db: Connection, family: list[int], shown: list[StoredCard], now: datetime, zone: tzinfo
) -> list[PastCard]:
    signed = signings.read(db, family, shown[-1].at, now) if shown else []
    answers = other_answers.read(db, family, shown[-1].at, now) if shown else []
    names = staff.names(db, {c.user_id for c in shown} | {a.user_id or "" for a in answers})
    return [
        PastCard(
            card,
            names.get(card.user_id, card.user_id),
            cards.responses(db, card.uuid),
            [] if card.silent else signings.names_following(signed, card.user_id, card.at),
            [] if card.silent else other_answers.described(answers, card.at, names, zone),
        )
        for card in shown
    ]


def _is_scored(viewer: Viewer, patient: PatientState) -> bool:
    mode = viewer.pages.mode_of(patient.unit)
    return patient.encounter is not None and viewer.sees_scores(mode)


def _outlook(
    viewer: Viewer,
    db: Connection,
    patient: PatientState,
    stored: StoredAssessment,
    finding: Finding,
    hours: int,
    chosen: tuple[str, ...],
) -> Outlook:
    at, estimate = stored.inputs.at, finding.assessment.estimate
    site = viewer.pages.setup.site_of(stored)
    tiers = tiers_of(finding, site)
    admitted = patient.encounter.start if patient.encounter else None
    start = min(max(filter(None, (admitted, at - hours * HOUR))), at - _SHORTEST_SPAN)
    history = overview.risks(db, [patient.key], start, at, hourly=hours > min(_SPANS))[patient.key]
    # Only risks for the same question are plotted, since the chart shows that question's tiers.
    points = [point for point in history if point.at < at and point.question == finding.question]
    earlier = next((p for p in points[-1:] if p.risk and p.model == stored.inputs.model), None)
    result = stored.result
    points.append(RiskPoint.of(stored))
    edges = (result.low, result.high, *((earlier.low, earlier.high) if earlier else ()))
    return Outlook(
        assessment=stored,
        finding=finding,
        start=start,
        chart=RiskChart.of(points, estimate.forecast if estimate else (), start, at, tiers),
        earlier=earlier,
        what_if=what_if(site, estimate, chosen) if estimate else None,
        gauge=RiskAxis.around([*edges, tiers.high]),
        tiers=tiers,
    )


def _spans(patient: PatientState, now: datetime) -> dict[int, str]:
    """Returns the time spans to offer for the chart, up to the first that covers the whole stay."""
    start = patient.encounter.start if patient.encounter else None
    shorter = [0, *_SPANS]
    return {
        hours: label
        for (hours, label), before in zip(_SPANS.items(), shorter, strict=False)
        if start is None or now - start > before * HOUR
    }
