"""Filling in missed hours, once a sweep has brought their readings. It is the last work done."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from sepsis_cds.ingest.recording import Recorder, Standing
from sepsis_cds.monitor.polling import Poller
from sepsis_cds.monitor.scoring import SCORE_LEASE, TOGETHER, Plan, ScoringJob, each_if_need_be
from sepsis_cds.store import Database, PatientState, assessments, patients
from sepsis_cds.store.assessments import AssessmentKind
from sepsis_cds.store.leases import lease
from sepsis_engine import HOUR, Clock

_PATIENTS = 4


@dataclass(frozen=True)
class BackfillJob:
    database: Database
    clock: Clock
    recorder: Recorder
    poller: Poller
    scoring: ScoringJob

    def fill_next(self) -> bool:
        """False when nothing is due, or while polls are behind: then one step a second will do."""
        now = self.clock()
        with self.database.writing_one() as db:
            due = patients.claim(db, "backfill", lease(now, now + SCORE_LEASE), _PATIENTS)
        if due:
            each_if_need_be(self._fill, due)
        return bool(due) and not self.poller.is_behind()

    def _fill(self, due: Sequence[PatientState]) -> None:
        with self.database.reading() as db:
            plans = [self._plan(db, standing) for standing in self.recorder.standings(db, due)]
        self.scoring.carry_out(plans)

    def _plan(self, db: Connection, standing: Standing) -> Plan:
        patient = standing.patient
        since, through = patient.missed_since, patient.scored_through
        if not (patient.encounter and since and through and patient.swept):
            return Plan(standing, [], {"backfill_due": None})
        scored = assessments.scheduled_hours(db, patient.key, since)
        hours = (since + (n + 1) * HOUR for n in range((through - since) // HOUR))
        missed = [hour for hour in hours if hour not in scored]
        ready = [hour for hour in missed if hour <= patient.swept]
        filled = ready[: max(TOGETHER // _PATIENTS, 1)]
        inputs_at = self.recorder.scorer.inputs_at
        return Plan(
            standing,
            [(AssessmentKind.BACKFILL, inputs_at(patient, hour)) for hour in filled],
            {
                "missed_since": missed[len(filled)] - HOUR if missed != filled else None,
                "backfill_due": standing.present.at if ready != filled else None,
            },
        )
