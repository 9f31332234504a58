"""Storing assessments, with the episodes, pages and write-backs that they set off."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from cds_hooks import wording
from cds_hooks.policy import bundle_due, is_quiet
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest import episodes, messages
from sepsis_cds.scoring.findings import NewAssessment, Scorer
from sepsis_cds.store import Database, PatientState, assessments, patients
from sepsis_cds.store.assessments import (
    ON_TIME,
    OVERDUE,
    AssessmentInputs,
    AssessmentKind,
    StoredAssessment,
)
from sepsis_cds.store.patients import Changes
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.events import AssessmentMade
from sepsis_engine import Clock
from sepsis_engine.status import Status


class Standing(NamedTuple):
    """A patient's latest assessment, beside what one would be made from now."""

    patient: PatientState
    present: AssessmentInputs
    latest: StoredAssessment | None
    news: bool

    @property
    def is_current(self) -> bool:
        latest, now = self.latest, self.present.at
        return (
            latest is not None
            and not self.news
            and latest.kind is not AssessmentKind.BACKFILL
            and vars(latest.inputs) | {"at": now} == vars(self.present)
            and -ON_TIME < now - latest.inputs.at <= OVERDUE
        )


@dataclass(frozen=True)
class Recorder:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    scorer: Scorer

    def current(self, patient: PatientState) -> StoredAssessment:
        """The patient's assessment now, made if need be."""
        with self.database.reading() as db:
            (standing,) = self.standings(db, [patient])
        if standing.latest and standing.is_current:
            return standing.latest
        # Under the patient's lock, so that what was known before a poll cannot overtake it.
        with self.database.writing() as db:
            (standing,) = self.standings(db, [patients.lock(db, patient.key)])
            if standing.latest and standing.is_current:
                return standing.latest
            (new,) = self.scorer.assess(db, [(AssessmentKind.UPDATE, standing.present)])
            (stored,) = self.record(db, [(standing, new)], {})
        self.scorer.remember(new)
        return stored

    def standings(self, db: Connection, among: Sequence[PatientState]) -> list[Standing]:
        now = self.clock()
        # A reading can be stored before its own time comes, or just after the hour struck.
        found = assessments.with_news(
            db, [p.latest_assessment for p in among if p.latest_assessment], now
        )
        return [
            Standing(
                p,
                self.scorer.inputs_at(p, now),
                *found.get(p.latest_assessment or 0, (None, False)),
            )
            for p in among
        ]

    def record(
        self, db: Connection, made: Sequence[tuple[Standing, NewAssessment]], changes: Changes
    ) -> list[StoredAssessment]:
        """With these further changes. The patients must be locked, and this comes last."""
        now, config, entries = self.clock(), self.scorer.active.config.hash, []
        stored = assessments.add(db, [(new.kind, new.inputs, new.result) for _, new in made])
        for ((patient, _, latest, _), new), own in zip(made, stored, strict=True):
            hashes = {"model": self.scorer.hashes[new.inputs.model], "config": config}
            fields = vars(new.inputs) | vars(new.result) | hashes
            event = AssessmentMade(id=own.id, kind=new.kind, readings=new.fingerprint, **fields)
            entries.append(Entry(event, patient.key))
            if new.kind is AssessmentKind.BACKFILL:
                continue
            if patient.encounter:
                news = (self.settings, now, db, patient, own, new.finding, latest)
                step = episodes.follow(*news)
                changes.setdefault(patient.key, {}).update(step.changes)
                entries += (*step.entries, *messages.queue_write_back(*news))
            # A hook may have made one since the hour struck.
            overtaken = latest and own.inputs.at < latest.inputs.at <= now
            if new.kind is AssessmentKind.UPDATE or not overtaken:
                changes.setdefault(patient.key, {}).update(self._as_latest(patient, own, new, now))
        patients.change_all(db, changes)
        self.chain.append(db, now, entries)
        return stored

    def is_quiet(self, patient: PatientState, stored: StoredAssessment, now: datetime) -> bool:
        """No call would get a card."""
        site, result = self.scorer.sites[stored.inputs.model], stored.result
        screen_warns = self.settings.unit(patient.unit).screen_warns
        calm = is_quiet(result.status, result.rise, screen_warns, site, patient.unreadable_at(now))
        return calm and not bundle_due(patient.episode, now)

    def _as_latest(
        self, patient: PatientState, stored: StoredAssessment, new: NewAssessment, now: datetime
    ) -> dict[str, object]:
        changes: dict[str, object] = {"latest_assessment": stored.id}
        if patient.reasons or stored.result.status.needs_attention:
            changes["reasons"] = wording.reasons(new.finding)
        if not new.inputs.gap:
            changes["last_warning"] = new.finding.warning
        # Their cards name orders and medications, and depend on the unit.
        if stored.result.status is not Status.UNKNOWN and not self.is_quiet(patient, stored, now):
            changes["context_until"] = now + OVERDUE
            just_read = patient.swept is not None and patient.swept == patient.polled
            if patient.poll_due and not (patient.needs_context(now) or just_read):
                changes["poll_due"] = now
        return changes
