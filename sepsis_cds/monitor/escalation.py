"""Paging the second destination about a warning that nobody has answered."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection

from cds_hooks.config import Mode
from sepsis_cds.config.settings import LONGEST_ESCALATION_MINUTES, Settings
from sepsis_cds.ingest import episodes, messages
from sepsis_cds.store import Database, PatientState, assessments, patients
from sepsis_cds.store.assessments import ON_TIME
from sepsis_cds.store.leases import lease
from sepsis_cds.trail import Chain
from sepsis_engine import Clock

_LEASE, _FURTHEST = timedelta(minutes=1), timedelta(minutes=LONGEST_ESCALATION_MINUTES)


@dataclass(frozen=True)
class EscalationJob:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock

    def escalate_next(self) -> bool:
        now = self.clock()
        with self.database.writing_one() as db:
            due = patients.claim(db, "escalation", lease(now, now + _LEASE, now + _FURTHEST), 1)
        for each in due:
            # The page is queued under the patient's lock, so it is queued once whoever else runs.
            with self.database.writing() as db:
                self._escalate(db, patients.lock(db, each.key), now)
        return bool(due)

    def _escalate(self, db: Connection, patient: PatientState, now: datetime) -> None:
        settings, episode = self.settings, patient.episode
        if episode and not (patient.encounter and patient.latest_assessment):
            return  # A merge has brought it here ahead of the stay.
        possible = (
            settings.destination(patient.unit, escalation=True)
            and settings.mode_of(patient.unit) is Mode.LIVE
        )
        if not (episode and possible) or episode.acknowledged or episode.escalated:
            patients.change(db, patient.key, escalation_due=None)
        elif (
            episode.warned - ON_TIME
            < now
            < (due := episode.warned + settings.escalate_after(patient.unit))
        ):
            patients.change(db, patient.key, escalation_due=due)
        else:
            patients.change(
                db, patient.key, escalation_due=None, episode=episode.but(escalated=now)
            )
            latest = assessments.get(db, patient.latest_assessment or 0)
            page = messages.queue_page(
                settings, now, db, patient, latest, episode.warnings, episode.id, escalation=True
            )
            self.chain.append(db, now, [episodes.entry(patient, episode, "escalated", now), page])
