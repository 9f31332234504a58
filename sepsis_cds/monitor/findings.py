"""From stored inputs to a finding. Scoring, hooks and replay all come through here."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.finding import Finding, Gap, find
from cds_hooks.red_flags import RedFlags
from engine.chart import Chart
from engine.clock import HOUR
from engine.model import Model
from engine.orders import rank_orders
from engine.readings import Reading
from engine.stays import Case
from sepsis_cds.settings import PollingSettings
from sepsis_cds.store import readings
from sepsis_cds.store.assessments import Inputs, Verdict
from sepsis_cds.store.patients import PatientState


def known(db: Connection, inputs: Inputs, model: Model) -> list[Reading]:
    since = inputs.at - model.manifest.window_hours * HOUR
    held = readings.versions(db, inputs.patient, inputs.revision, since, inputs.at)
    return [r for r in readings.as_readings(held.values()) if r.known <= inputs.at]


def evaluate(inputs: Inputs, values: Sequence[Reading], model: Model, flags: RedFlags) -> Finding:
    assessment = model.assess(Case(Chart.of(values), inputs.at, inputs.age, inputs.sex))
    return find(assessment, values, flags, inputs.gap)


def verdict(finding: Finding) -> Verdict:
    estimate = finding.assessment.estimate
    low, high = estimate.band if estimate else (None, None)
    ranked = rank_orders(estimate.doubt) if estimate else []
    orders = tuple(each.order.key for each in ranked)
    return Verdict(
        finding.tier, finding.why_unknown, finding.risk, low, high, orders, finding.flag_keys
    )


def fingerprint(values: Sequence[Reading]) -> str:
    """Sealed into the audit record, so that a reading edited in the database is found out."""
    rows = sorted((r.source, r.variable, r.value, r.time.timestamp()) for r in values)
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:32]


def gap_at(patient: PatientState, at: datetime, polling: PollingSettings) -> Gap | None:
    failed_since = patient.poll_error and not (patient.polled and patient.polled > at)
    if failed_since:
        return Gap.INCOMPLETE if patient.poll_error == Gap.INCOMPLETE else Gap.POLL_FAILED
    if patient.polled is None or at - patient.polled > polling.stale_after:
        return Gap.STALE_FEED
    return None
