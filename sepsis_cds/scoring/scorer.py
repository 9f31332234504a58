"""Assessing a patient with the model and rules that the service is running."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from cds_hooks.context import Site
from sepsis_cds.config.settings import PollingSettings
from sepsis_cds.scoring import findings
from sepsis_cds.store.artefacts import Active
from sepsis_cds.store.assessments import AssessmentInputs, AssessmentKind, AssessmentResult
from sepsis_cds.store.database import Database
from sepsis_cds.store.patients import PatientState
from sepsis_engine.finding import Finding
from sepsis_engine.model import Model
from sepsis_engine.readings import Reading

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
            gap=findings.gap_at(patient, at, self._polling),
        )

    def assess(
        self, kind: AssessmentKind, inputs: AssessmentInputs, values: Sequence[Reading]
    ) -> NewAssessment:
        finding = findings.evaluate(inputs, values, self.model, self._site.red_flags)
        result = findings.result_of(finding, self._site.catalogue.orderable)
        return NewAssessment(kind, inputs, finding, result, findings.fingerprint(values))

    def _recompute(self, inputs: AssessmentInputs) -> Finding:
        with self._database.reading() as db:
            values = findings.known(db, inputs, self.model)
        return findings.evaluate(inputs, values, self.model, self._site.red_flags)
