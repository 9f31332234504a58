"""From stored inputs to a finding. Scoring, hooks and replay all come through here."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from operator import attrgetter

import numpy as np
from sqlalchemy import Connection

from cds_hooks.context import Site
from sepsis_cds.store import Database, readings
from sepsis_cds.store.artefacts import Active, Artefact
from sepsis_cds.store.assessments import AssessmentInputs, AssessmentKind, AssessmentResult
from sepsis_engine import HOUR, Reading
from sepsis_engine.assessment import Tier
from sepsis_engine.assessor import Assessor
from sepsis_engine.chart import Chart, in_seconds
from sepsis_engine.finding import Finding
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel, Prognosis
from sepsis_engine.orders import Ranking
from sepsis_engine.stays import Case, IcuContext, Sex


def known(db: Connection, inputs: AssessmentInputs, model: Model) -> list[Reading]:
    return known_at(db, inputs.patient, inputs.revision, inputs.at, model.manifest.window_hours)


def known_at(
    db: Connection, patient: int, revision: int, at: datetime, hours: int
) -> list[Reading]:
    values = readings.values(db, patient, revision, at - hours * HOUR, at)
    return [reading for reading in values if reading.known <= at]


def evaluate(inputs: AssessmentInputs, values: Sequence[Reading], assessor: Assessor) -> Finding:
    return assessor.find(case_of(inputs, values), inputs.gap)


def case_of(inputs: AssessmentInputs, values: Sequence[Reading]) -> Case:
    icu = IcuContext(inputs.icu_kind, inputs.hours_before_icu)
    return Case(Chart.of(values), inputs.at, inputs.age, inputs.sex, icu)


def result_of(finding: Finding) -> AssessmentResult:
    estimate = finding.assessment.estimate
    low, high = estimate.band if estimate else (None, None)
    return AssessmentResult(
        tier=finding.tier,
        why_unknown=finding.why_unknown,
        risk=finding.risk,
        low=low,
        high=high,
        orders=finding.orders,
        flags=finding.flag_keys,
        measure_more=False,
        screen=finding.screen.keys,
        ranking=Ranking.STATUS,
        rise=max((prospect.rise for prospect in finding.prospects.values()), default=None),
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
    numbers = np.empty((len(rows), 2), "<f8")
    numbers[:, 0], numbers[:, 1] = [r.value for r in rows], in_seconds([r.time for r in rows])
    return hashlib.sha256(names.encode() + numbers.tobytes()).hexdigest()[:32]


# About 30 kB each.
_RECALLED = 4096

Wanted = tuple[AssessmentKind, AssessmentInputs]


@dataclass(frozen=True)
class NewAssessment:
    kind: AssessmentKind
    inputs: AssessmentInputs
    finding: Finding
    result: AssessmentResult
    fingerprint: str


class Scorer:
    def __init__(
        self,
        database: Database,
        models: Mapping[Artefact, Model],
        site: Site,
        active: Active,
    ) -> None:
        self.model, self.active = models[active.model], active
        self._database = database
        self.sites = {a.key: replace(site, manifest=m.manifest) for a, m in models.items()}
        self.hashes = {artefact.key: artefact.hash for artefact in models}
        orders = site.catalogue.orderable
        self._assessors = {a.key: Assessor(m, site.rules, orders) for a, m in models.items()}
        # A finding is a pure function of its inputs, so a cached one is never out of date.
        self._kept: Callable[[AssessmentInputs], list[Finding]] = lru_cache(_RECALLED)(lambda _: [])

    def assess(self, db: Connection, wanted: Sequence[Wanted]) -> list[NewAssessment]:
        """In the order asked."""
        values = [known(db, inputs, self.model) for _, inputs in wanted]
        cases = [case_of(inputs, own) for (_, inputs), own in zip(wanted, values, strict=True)]
        found: dict[int, Finding] = {}
        for model in {inputs.model for _, inputs in wanted}:
            rows = [row for row, (_, inputs) in enumerate(wanted) if inputs.model == model]
            gaps = [wanted[row][1].gap for row in rows]
            made = self._assessors[model].find_many([cases[row] for row in rows], gaps)
            found.update(zip(rows, made, strict=True))
        return [
            NewAssessment(*each, found[row], result_of(found[row]), fingerprint(values[row]))
            for row, each in enumerate(wanted)
        ]

    def remember(self, made: NewAssessment) -> None:
        """A chart that was just opened is soon ordered in."""
        self._kept(made.inputs)[:] = [made.finding]

    def recall(self, inputs: AssessmentInputs) -> Finding:
        if not (kept := self._kept(inputs)):
            with self._database.reading() as db:
                values = known(db, inputs, self.model)
            kept[:] = [evaluate(inputs, values, self._assessors[inputs.model])]
        return kept[0]
