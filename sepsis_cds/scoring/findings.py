"""From stored inputs to a finding. Scoring, hooks and replay all come through here."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from operator import attrgetter

import numpy as np
from sqlalchemy import Connection

from cds_hooks.context import Site
from sepsis_cds.config.settings import PollingSettings
from sepsis_cds.store import Database, PatientState, readings
from sepsis_cds.store.artefacts import Active
from sepsis_cds.store.assessments import AssessmentInputs, AssessmentKind, AssessmentResult
from sepsis_engine import HOUR, Reading
from sepsis_engine.assessment import Tier
from sepsis_engine.chart import Chart
from sepsis_engine.finding import Finding, Gap, find
from sepsis_engine.measure_more import is_marked
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel, Prognosis
from sepsis_engine.orders import Order, rank_orders
from sepsis_engine.red_flags import RedFlags
from sepsis_engine.stays import Case, Sex


def known(db: Connection, inputs: AssessmentInputs, model: Model) -> list[Reading]:
    return known_at(db, inputs.patient, inputs.revision, inputs.at, model.manifest.window_hours)


def known_at(
    db: Connection, patient: int, revision: int, at: datetime, hours: int
) -> list[Reading]:
    values = readings.values(db, patient, revision, at - hours * HOUR, at)
    return [reading for reading in values if reading.known <= at]


def evaluate(
    inputs: AssessmentInputs, values: Sequence[Reading], model: Model, flags: RedFlags
) -> Finding:
    case = Case(Chart.of(values), inputs.at, inputs.age, inputs.sex)
    finding = find(model.assess(case), case, flags, inputs.gap)
    estimate = finding.assessment.estimate
    if estimate and is_marked(estimate, model.manifest):
        return replace(finding, measure_more=True)
    return finding


def result_of(finding: Finding, orderable: Iterable[Order]) -> AssessmentResult:
    estimate = finding.assessment.estimate
    low, high = estimate.band if estimate else (None, None)
    ranked = rank_orders(estimate.uncertainty, orderable) if estimate else []
    orders = tuple(each.order.key for each in ranked)
    return AssessmentResult(
        tier=finding.tier,
        why_unknown=finding.why_unknown,
        risk=finding.risk,
        low=low,
        high=high,
        orders=orders,
        flags=finding.flag_keys,
        measure_more=finding.measure_more,
    )


def prognosis(
    model: MortalityModel,
    values: Sequence[Reading],
    at: datetime,
    age: float | None,
    sex: Sex | None,
) -> Prognosis:
    """An ICU patient without vital signs is a fault in the feed, which must not read as low."""
    made = model.assess(Case(Chart.of(values), at, age, sex))
    return Prognosis(Tier.UNKNOWN, made.caution) if made.caution else made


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


# About 30 kB each.
_RECALLED = 4096


@dataclass(frozen=True)
class NewAssessment:
    kind: AssessmentKind
    inputs: AssessmentInputs
    finding: Finding
    result: AssessmentResult
    fingerprint: str


class Scorer:
    def __init__(
        self, database: Database, model: Model, site: Site, active: Active, polling: PollingSettings
    ) -> None:
        self.model, self.active = model, active
        self._database, self._site, self._polling = database, site, polling
        # A finding is a pure function of its inputs, so a cached one is never out of date.
        self.recall = lru_cache(maxsize=_RECALLED)(self._recompute)

    def inputs_at(self, patient: PatientState, at: datetime) -> AssessmentInputs:
        return AssessmentInputs(
            patient=patient.key,
            at=at,
            revision=patient.revision,
            model=self.active.model.key,
            config=self.active.config.key,
            age=patient.age(at),
            sex=patient.profile.sex if patient.profile else None,
            encounter_id=patient.encounter_id,
            unit=patient.unit,
            gap=gap_at(patient, at, self._polling),
        )

    def assess(
        self, kind: AssessmentKind, inputs: AssessmentInputs, values: Sequence[Reading]
    ) -> NewAssessment:
        finding = evaluate(inputs, values, self.model, self._site.red_flags)
        result = result_of(finding, self._site.catalogue.orderable)
        return NewAssessment(kind, inputs, finding, result, fingerprint(values))

    def _recompute(self, inputs: AssessmentInputs) -> Finding:
        with self._database.reading() as db:
            values = known(db, inputs, self.model)
        return evaluate(inputs, values, self.model, self._site.red_flags)
