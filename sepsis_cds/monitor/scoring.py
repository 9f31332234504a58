"""Scoring those who are due: the hour that has struck, then whatever has changed since.

Patients go through each step together, with one transaction for them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog
from sqlalchemy.exc import OperationalError

from cds_hooks.config import Mode
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.recording import Recorder, Standing
from sepsis_cds.monitor.mortality import MortalityJob
from sepsis_cds.scoring.findings import Wanted
from sepsis_cds.store import Database, PatientState, patients
from sepsis_cds.store.assessments import LONGEST_BACKFILL, ON_TIME, AssessmentKind
from sepsis_cds.store.leases import lease
from sepsis_cds.store.patients import URGENT
from sepsis_engine import HOUR, Clock, start_of_hour

TOGETHER = 24
"""About this many assessments share a transaction, for which their patients' hooks may wait."""
SCORE_LEASE = timedelta(minutes=1)

_log = structlog.get_logger()


class Plan(NamedTuple):
    standing: Standing
    wanted: list[Wanted]
    changes: dict[str, object]


@dataclass(frozen=True)
class ScoringJob:
    settings: Settings
    database: Database
    clock: Clock
    recorder: Recorder
    mortality: MortalityJob | None

    def score_next(self) -> bool:
        """Apart from polling, so that a slow EHR cannot hold up the hour."""
        now = self.clock()
        leased, next_hour = now + SCORE_LEASE, start_of_hour(now) + HOUR
        anyone, feed = lease(now, leased, next_hour), self.settings.feed
        # The feed's urgent results have a transaction of their own, and a short wait for it.
        together = TOGETHER // 2 if feed else TOGETHER
        with self.database.writing_one() as db:
            only_urgent = anyone | {"now": now - URGENT / 2}
            urgent = patients.claim(db, "score", only_urgent, together) if feed else []
            due = urgent or patients.claim(db, "score", anyone, together)
        if due:
            self.score(due)
            with self.database.writing_one() as db:
                patients.release_scores(db, [patient.key for patient in due], leased, next_hour)
        # Stragglers wait for the next second, and so for company.
        return bool(urgent) or len(due) == together

    def score(self, due: Sequence[PatientState]) -> None:
        each_if_need_be(self._score, due)

    def carry_out(self, plans: Sequence[Plan]) -> set[int]:
        """Returns those who changed meanwhile. Nothing is stored for them."""
        with self.database.reading() as db:
            made = self.recorder.scorer.assess(db, [each for plan in plans for each in plan.wanted])
        standings = {plan.standing.patient.key: plan.standing for plan in plans}
        with self.database.writing() as db:
            locked = patients.lock_all(db, standings)
            changed = {key for key, own in standings.items() if locked[key] != own.patient}
            kept = [
                (standings[n.inputs.patient], n) for n in made if n.inputs.patient not in changed
            ]
            changes = {
                key: plan.changes
                for plan in plans
                if (key := plan.standing.patient.key) not in changed
            }
            self.recorder.record(db, kept, changes)
        return changed

    def _score(self, due: Sequence[PatientState]) -> None:
        with self.database.reading() as db:
            standings = self.recorder.standings(db, due)
        while plans := list(filter(None, map(self._plan, standings))):
            # Values may have come since the hour that was just scored.
            again = {p.standing.patient.key for p in plans if "scored_through" in p.changes}
            again |= self.carry_out(plans)
            with self.database.reading() as db:
                standings = self.recorder.standings(db, patients.get_all(db, again))
        for patient in due if self.mortality else ():
            try:
                assert self.mortality
                self.mortality.assess_if_due(patient)
            except Exception:
                _log.exception("mortality_failed")

    def _plan(self, standing: Standing) -> Plan | None:
        patient, present, latest, _ = standing
        # Before the first poll, an assessment could only say that nothing has been read.
        if not (patient.encounter and patient.poll_tried and patient.scored_through):
            return None
        now, through = present.at, patient.scored_through
        hour = start_of_hour(now)
        changes: dict[str, object] = {"scored_through": hour}
        if self.settings.mode_of(patient.unit) is Mode.OFF:
            return Plan(standing, [], changes | {"missed_since": None}) if through != hour else None
        if through > now + ON_TIME:
            return Plan(standing, [], _set_back(patient, now))
        update = [] if standing.is_current else [(AssessmentKind.UPDATE, present)]
        if through >= hour:
            return Plan(standing, update, {}) if update else None

        on_time = now - hour <= ON_TIME
        if through < (last_missed := hour - HOUR * on_time):
            # After downtime, until a poll is tried, a score could only say that all is stale.
            if patient.poll_tried < last_missed:
                news = latest is None or latest.inputs.revision != patient.revision
                return Plan(standing, update, {}) if update and news else None
            since = max(
                through, hour - LONGEST_BACKFILL, start_of_hour(patient.encounter.start or through)
            )
            changes |= {
                "missed_since": min(since, patient.missed_since or since),
                "backfill_due": now,
            }
        hourly = [(AssessmentKind.HOURLY, self.recorder.scorer.inputs_at(patient, hour))]
        return Plan(standing, hourly if on_time else update, changes)


def _set_back(patient: PatientState, now: datetime) -> dict[str, object]:
    """What a clock that was ahead has put in the future is brought back to the present."""
    before = start_of_hour(now) - HOUR
    return {
        "scored_through": before,
        "missed_since": min(patient.missed_since or before, before),
        "paged": {name: min(at, now.timestamp()) for name, at in patient.paged.items()},
    }


def each_if_need_be(
    work: Callable[[Sequence[PatientState]], None], due: Sequence[PatientState]
) -> None:
    """One patient's fault must not keep the others unscored."""
    try:
        work(due)
    except OperationalError:
        raise
    except Exception:
        if len(due) == 1:
            _log.exception("scoring_failed")
        for patient in due if len(due) > 1 else ():
            each_if_need_be(work, [patient])
