"""From stored inputs to a finding. Scoring, hooks and replay all come through here."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from operator import attrgetter

import numpy as np
from sqlalchemy import Connection

from cds_hooks.finding import Finding, Gap, find
from cds_hooks.red_flags import RedFlags
from engine.chart import Chart
from engine.clock import HOUR
from engine.model import Model
from engine.orders import Order, rank_orders
from engine.readings import Reading
from engine.stays import Case
from engine.watching import is_marked
from sepsis_cds.settings import PollingSettings
from sepsis_cds.store import readings
from sepsis_cds.store.assessments import Inputs, Verdict
from sepsis_cds.store.database import Database
from sepsis_cds.store.patients import PatientState

# About 30 kB each.
_RECALLED = 4096


def known(db: Connection, inputs: Inputs, model: Model) -> list[Reading]:
    return known_at(db, inputs.patient, inputs.revision, inputs.at, model.manifest.window_hours)


def known_at(
    db: Connection, patient: int, revision: int, at: datetime, hours: int
) -> list[Reading]:
    values = readings.values(db, patient, revision, at - hours * HOUR, at)
    return [reading for reading in values if reading.known <= at]


def evaluate(inputs: Inputs, values: Sequence[Reading], model: Model, flags: RedFlags) -> Finding:
    chart = Chart.of(values)
    assessment = model.assess(Case(chart, inputs.at, inputs.age, inputs.sex))
    finding = find(assessment, chart, flags, inputs.gap)
    estimate = finding.assessment.estimate
    if estimate and is_marked(estimate, model.manifest):
        return replace(finding, measure_more=True)
    return finding


def recaller(database: Database, model: Model, flags: RedFlags) -> Callable[[Inputs], Finding]:
    """A finding is a pure function of its inputs, so a cached one can never be out of date."""

    @lru_cache(maxsize=_RECALLED)
    def recall(inputs: Inputs) -> Finding:
        with database.reading() as db:
            values = known(db, inputs, model)
        return evaluate(inputs, values, model, flags)

    return recall


def verdict(finding: Finding, orderable: Iterable[Order]) -> Verdict:
    estimate = finding.assessment.estimate
    low, high = estimate.band if estimate else (None, None)
    ranked = rank_orders(estimate.doubt, orderable) if estimate else []
    orders = tuple(each.order.key for each in ranked)
    return Verdict(
        tier=finding.tier,
        why_unknown=finding.why_unknown,
        risk=finding.risk,
        low=low,
        high=high,
        orders=orders,
        flags=finding.flag_keys,
        measure_more=finding.measure_more,
    )


def fingerprint(values: Sequence[Reading]) -> str:
    """Sealed into the audit record, so that a reading edited in the database is found out."""
    rows = sorted(values, key=attrgetter("source", "variable"))
    names = "".join([f"{r.source}\0{r.variable}\0" for r in rows])
    numbers = np.array([(r.value, r.time.timestamp()) for r in rows], "<f8")
    return hashlib.sha256(names.encode() + numbers.tobytes()).hexdigest()[:32]


def gap_at(patient: PatientState, at: datetime, polling: PollingSettings) -> Gap | None:
    failed_since = patient.poll_error and not (patient.polled and patient.polled > at)
    if failed_since:
        return Gap.INCOMPLETE if patient.poll_error == Gap.INCOMPLETE else Gap.POLL_FAILED
    if patient.polled is None or at - patient.polled > polling.stale_after:
        return Gap.STALE_FEED
    return None
