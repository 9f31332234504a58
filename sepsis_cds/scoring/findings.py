"""From stored inputs to a finding. Scoring, hooks and replay all come through here."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import product

from cachetools import LRUCache

from cds_hooks.context import Site
from sepsis_cds.config.clinical import SiteRules
from sepsis_cds.scoring.recent import RecentReadings, stored_window
from sepsis_cds.store import Database
from sepsis_cds.store.artefacts import Active, Artefact
from sepsis_cds.store.assessments import (
    AssessmentInputs,
    AssessmentKind,
    AssessmentResult,
    StoredAssessment,
)
from sepsis_engine.assessment import Tier
from sepsis_engine.assessor import Assessor
from sepsis_engine.chart import Chart
from sepsis_engine.finding import Finding
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel, Prognosis
from sepsis_engine.orders import Ranking
from sepsis_engine.stays import Case, Sex, UnitContext


def case_of(inputs: AssessmentInputs, chart: Chart) -> Case:
    unit = UnitContext(inputs.icu_kind, inputs.hours_before_icu, inputs.area)
    return Case(chart, inputs.at, inputs.age, inputs.sex, unit, inputs.history)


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
        question=finding.question,
        organs=finding.screen.values,
        excused=tuple(dict.fromkeys(each.key for each in finding.excused)),
    )


def prognosis(
    model: MortalityModel,
    chart: Chart,
    at: datetime,
    age: float | None,
    sex: Sex | None,
) -> Prognosis:
    """Returns the patient's risk of death, or an unknown tier if the model adds a caution.

    An ICU patient without vital signs points to missing data, which must not be shown as low risk.
    """
    made = model.assess(Case(chart, at, age, sex))
    return Prognosis(Tier.UNKNOWN, made.caution) if made.caution else made


_RECALLED = 1024
"""The number of patients whose latest finding is kept. Each takes about 40 kB."""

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
        rules: SiteRules,
        active: Active,
    ) -> None:
        self.model, self.active = models[active.model], active
        self._database = database
        self.hashes = {artefact.key: artefact.hash for artefact in models}
        self._rules, self._sites, self._assessors = rules, {}, {}
        for (artefact, model), own in product(
            models.items(), (rules.usual, *rules.of_units.values())
        ):
            self._sites[artefact.key, own] = replace(site, manifest=model.manifest, rules=own)
            self._assessors[artefact.key, own] = Assessor(model, own, site.catalogue.orderable)
        self._kept = LRUCache[int, tuple[AssessmentInputs, AssessmentResult, Finding]](_RECALLED)
        self._keeping = threading.Lock()

    def site_of(self, model: int, unit: str | None) -> Site:
        """Returns the site's tables with that unit's rules and that model's manifest.

        If the model is no longer in use, the main model's manifest takes its place.
        """
        key = model if model in self.hashes else self.active.model.key
        return self._sites[key, self._rules.of(unit)]

    def assess(
        self, wanted: Sequence[Wanted], recent: Mapping[int, RecentReadings]
    ) -> list[NewAssessment]:
        """Makes the wanted assessments from each patient's readings, and returns them in order."""
        hours = self.model.manifest.window_hours
        known = [recent[inputs.patient].known_at(inputs.at, hours) for _, inputs in wanted]
        cases = [case_of(each[1], own.chart) for each, own in zip(wanted, known, strict=True)]
        found: dict[int, Finding] = {}
        assessors = [self._assessor(inputs) for _, inputs in wanted]
        for assessor in set(assessors):
            rows = [row for row, own in enumerate(assessors) if own is assessor]
            made = assessor.find_many([cases[r] for r in rows], [wanted[r][1].gap for r in rows])
            found.update(zip(rows, made, strict=True))
        return [
            NewAssessment(*each, found[row], result_of(found[row]), known[row].fingerprint)
            for row, each in enumerate(wanted)
        ]

    def remember(self, made: NewAssessment | StoredAssessment, finding: Finding) -> None:
        """Keeps a patient's finding for `recall`, since orders often follow a chart's opening."""
        with self._keeping:
            self._kept[made.inputs.patient] = made.inputs, made.result, finding

    def recall(self, stored: StoredAssessment) -> Finding:
        """Returns the finding behind a stored assessment, from memory or by assessing again.

        A remembered finding must have the same result as well as the same inputs, because a
        restored database may give a revision's number to other readings.
        """
        inputs = stored.inputs
        with self._keeping:
            kept = self._kept.get(inputs.patient)
        if kept and kept[:2] == (inputs, stored.result):
            return kept[2]
        hours = self.model.manifest.window_hours
        with self._database.reading() as db:
            known = stored_window(db, inputs.patient, inputs.revision, inputs.at, hours)
        finding = self._assessor(inputs).find(case_of(inputs, known.chart), inputs.gap)
        self.remember(stored, finding)
        return finding

    def _assessor(self, inputs: AssessmentInputs) -> Assessor:
        return self._assessors[inputs.model, self._rules.of(inputs.unit)]
