"""Scoring those who are due: each whole hour exactly once, then whatever has changed since.

Patients go through each step together. One at a time, the model would be out of the processor's
cache at every turn, and each would need a transaction. The model still runs on each alone, since
its last digits vary with the size of a batch and a replay must give the same.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from cds_hooks.config import Mode
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.recording import Recorder, latest_of
from sepsis_cds.monitor.mortality import MortalityJob
from sepsis_cds.scoring import findings
from sepsis_cds.scoring.findings import Scorer
from sepsis_cds.store import Database, PatientState, patients
from sepsis_cds.store.assessments import ON_TIME, AssessmentInputs, AssessmentKind, StoredAssessment
from sepsis_cds.trail import Chain
from sepsis_engine import HOUR, Clock, Reading, start_of_hour

TOGETHER = 24
"""About this many assessments share a transaction, for which their patients' hooks may wait."""

_SCORE_LEASE = timedelta(minutes=1)

_log = structlog.get_logger()


@dataclass(frozen=True)
class _ScoringPlan:
    patient: PatientState
    latest: StoredAssessment | None
    wanted: list[tuple[AssessmentKind, AssessmentInputs, list[Reading]]]
    through: datetime | None
    """The last whole hour that it settles, if any."""


@dataclass(frozen=True)
class ScoringJob:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    scorer: Scorer
    recorder: Recorder
    mortality: MortalityJob | None

    def score_next(self) -> bool:
        """Apart from polling, so that a slow EHR cannot hold up the hour."""
        now = self.clock()
        leased = now + _SCORE_LEASE
        with self.database.writing_one() as db:
            due = patients.claim_scores(db, now, leased, TOGETHER)
        if due:
            self.score(due)
            with self.database.writing_one() as db:
                keys = [patient.key for patient in due]
                patients.release_scores(db, keys, leased, until=start_of_hour(now) + HOUR)
        # Stragglers wait for the next second, and so for company.
        return len(due) == TOGETHER

    def score(self, due: Sequence[PatientState]) -> None:
        try:
            self._score(deque(due))
        except OperationalError:
            raise
        except Exception:
            if len(due) == 1:
                _log.exception("scoring_failed")
                return
            # One patient's fault must not keep the others unscored.
            for patient in due:
                self.score([patient])

    def _score(self, waiting: deque[PatientState]) -> None:
        while waiting:
            with self.database.reading() as db:
                plans = list(self._plans(db, waiting))
            if plans:
                for patient in self._carry_out(plans):
                    waiting.append(patient)
                    try:
                        if self.mortality:
                            self.mortality.assess_if_due(patient)
                    except Exception:
                        _log.exception("mortality_failed")

    def _plans(self, db: Connection, waiting: deque[PatientState]) -> Iterator[_ScoringPlan]:
        room = TOGETHER
        while waiting and room > 0:
            if plan := self._plan(db, waiting.popleft()):
                room -= len(plan.wanted)
                yield plan

    def _plan(self, db: Connection, patient: PatientState) -> _ScoringPlan | None:
        # Before the first poll, an assessment could only say that nothing has been read.
        if patient.encounter is None or patient.poll_tried is None:
            return None
        now = self.clock()
        hours = list(_unscored(patient.scored_through, patient.poll_tried, now))[:TOGETHER]
        if self.settings.mode_of(patient.unit) is Mode.OFF:
            return _ScoringPlan(patient, None, [], hours[-1]) if hours else None

        present = self.scorer.inputs_at(patient, now)
        latest, is_current = latest_of(db, patient, present)
        if hours:
            wanted = [(_kind_of(hour, now), self.scorer.inputs_at(patient, hour)) for hour in hours]
        elif is_current or _awaits_poll(patient, latest, now):
            return None
        else:
            wanted = [(AssessmentKind.UPDATE, present)]
        read = [
            (kind, inputs, findings.known(db, inputs, self.scorer.model)) for kind, inputs in wanted
        ]
        return _ScoringPlan(patient, latest, read, hours[-1] if hours else None)

    def _carry_out(self, plans: list[_ScoringPlan]) -> list[PatientState]:
        """Returns those who may need more: their hours came first, or they changed meanwhile."""
        made = [[self.scorer.assess(*each) for each in plan.wanted] for plan in plans]
        unfinished, entries = [], []
        with self.database.writing() as db:
            locked = patients.lock_all(db, [plan.patient.key for plan in plans])
            for plan, batch in zip(plans, made, strict=True):
                patient = locked[plan.patient.key]
                if patient != plan.patient:
                    unfinished.append(patient)
                    continue
                through = {"scored_through": plan.through} if plan.through else {}
                patient, _, own = self.recorder.record(db, patient, plan.latest, batch, **through)
                entries += own
                if through:
                    unfinished.append(patient)
            self.chain.append(db, self.clock(), entries)
        return unfinished


def _unscored(through: datetime | None, tried: datetime, now: datetime) -> Iterator[datetime]:
    hour = through and through + HOUR
    # After downtime, missed hours wait for a poll to bring the readings that belong to them.
    while hour and hour <= start_of_hour(now) and (now - hour <= ON_TIME or tried >= hour):
        yield hour
        hour += HOUR


def _awaits_poll(patient: PatientState, latest: StoredAssessment | None, now: datetime) -> bool:
    """With missed hours waiting and no new values, an update could only say that all is stale."""
    missed = patient.scored_through is not None and patient.scored_through < start_of_hour(now)
    return missed and latest is not None and latest.inputs.revision == patient.revision


def _kind_of(hour: datetime, now: datetime) -> AssessmentKind:
    return AssessmentKind.HOURLY if now - hour <= ON_TIME else AssessmentKind.BACKFILL
