"""Storing assessments, with the pages and write-backs that they set off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest import messages
from sepsis_cds.scoring import findings
from sepsis_cds.scoring.findings import NewAssessment, Scorer
from sepsis_cds.store import Database, PatientState, assessments, patients
from sepsis_cds.store.assessments import (
    ON_TIME,
    OVERDUE,
    AssessmentInputs,
    AssessmentKind,
    StoredAssessment,
)
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.events import AssessmentMade
from sepsis_engine import Clock
from sepsis_engine.finding import Finding


@dataclass(frozen=True)
class Recorder:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    scorer: Scorer

    def current(self, patient: PatientState) -> tuple[StoredAssessment, Finding | None]:
        """The patient's assessment now. If one had to be made, its finding comes with it."""
        with self.database.reading() as db:
            inputs = self.scorer.inputs_at(patient, self.clock())
            latest, is_current = latest_of(db, patient, inputs)
        if latest and is_current:
            return latest, None
        # Under the patient's lock, so that what was known before a poll cannot overtake it.
        with self.database.writing() as db:
            patient = patients.lock(db, patient.key)
            inputs = self.scorer.inputs_at(patient, self.clock())
            latest, is_current = latest_of(db, patient, inputs)
            if latest and is_current:
                return latest, None
            values = findings.known(db, inputs, self.scorer.model)
            new = self.scorer.assess(AssessmentKind.UPDATE, inputs, values)
            _, latest, entries = self.record(db, patient, latest, [new])
            self.chain.append(db, self.clock(), entries)
        assert latest
        return latest, new.finding

    def record(
        self,
        db: Connection,
        patient: PatientState,
        latest: StoredAssessment | None,
        batch: Sequence[NewAssessment],
        **changes: object,
    ) -> tuple[PatientState, StoredAssessment | None, list[Entry]]:
        """Gives the locked patient's new state, the last one stored, and entries to audit."""
        now, active = self.clock(), self.scorer.active
        stored, entries = None, []
        for new in batch:
            stored = assessments.add(db, new.kind, new.inputs, new.result)
            hashes = {"model": self.scorer.hashes[new.inputs.model], "config": active.config.hash}
            fields = vars(new.inputs) | vars(new.result) | hashes
            made = AssessmentMade(id=stored.id, kind=new.kind, readings=new.fingerprint, **fields)
            entries.append(Entry(made, patient.key))
            if new.kind is not AssessmentKind.BACKFILL:
                entries += messages.queue(
                    self.settings, now, db, patient, stored, new.finding, latest
                )
            # One dated well ahead of now was made before a clock was set back.
            if latest is None or not stored.inputs.at < latest.inputs.at < now + ON_TIME:
                latest = stored
                changes["latest_assessment"] = stored.id
                if not new.inputs.gap:
                    changes["last_warning"] = new.finding.warning
        if changes:
            patient = patients.changed(db, patient.key, **changes)
        return patient, stored, entries


def latest_of(
    db: Connection, patient: PatientState, now: AssessmentInputs
) -> tuple[StoredAssessment | None, bool]:
    """The latest assessment, and whether it is still current."""
    if patient.latest_assessment is None:
        return None, False
    # A reading can be stored before its own time comes, or just after the hour struck.
    latest, news = assessments.with_news(db, patient.latest_assessment, now.at)
    return latest, (
        not news
        and latest.kind is not AssessmentKind.BACKFILL
        and replace(latest.inputs, at=now.at) == now
        and -ON_TIME < now.at - latest.inputs.at <= OVERDUE
    )
