"""The risk of death in hospital: once for each admission, after 48 hours in intensive care.

Its audit record is all that is kept of it, and nothing that alerts reads that record.
"""

from dataclasses import asdict, dataclass
from datetime import datetime

import structlog
from sqlalchemy import Connection

from sepsis_cds.config.settings import Settings
from sepsis_cds.scoring import findings
from sepsis_cds.scoring.recent import stored_window
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import PatientState, patients
from sepsis_cds.store.audit_records import about
from sepsis_cds.trail import Entry, Sealed, records
from sepsis_cds.trail.events import MortalityAssessed, PatientMoved
from sepsis_engine import HOUR
from sepsis_engine.grid import WINDOW_HOURS
from sepsis_engine.mortality.model import MortalityModel

_WINDOW = WINDOW_HOURS * HOUR
_LATEST = 12 * HOUR
"""How late the assessment may still be made.

After a longer outage, the first hours of its window may never have been read.
"""

_log = structlog.get_logger()


@dataclass(frozen=True)
class MortalityJob:
    runner: Runner
    model: MortalityModel

    def assess_if_due(self, patient: PatientState) -> None:
        """Assesses the patient's risk of death, if that has fallen due and is not yet recorded.

        A fault is only logged, because it must not hold up any sepsis warning.
        """
        try:
            self._assess_if_due(patient)
        except Exception:
            _log.exception("mortality_failed")

    def _assess_if_due(self, patient: PatientState) -> None:
        runner, model, polled = self.runner, self.model, patient.reads.polled
        settings, now = runner.setup.settings, runner.clock()
        if not settings.has_mortality(patient.unit):
            return
        with runner.database.reading() as db:
            at = _due(db, settings, patient)
            # The assessment is made only once, so it waits for a complete poll after the time that
            # it is for.
            ready = at and polled and at <= polled and now <= at + _LATEST
            if at is None or not ready or recorded(db, patient):
                return
            known = stored_window(db, patient.key, patient.revision, at, WINDOW_HOURS)
        age, sex = patient.age(at), patient.profile.sex if patient.profile else None
        measured = {reading.variable for reading in known.chart.readings()}
        made = MortalityAssessed(
            encounter_id=patient.encounter_id,
            unit=patient.unit,
            since=at - _WINDOW,
            at=at,
            revision=patient.revision,
            age=age,
            sex=sex,
            model=model.manifest.content_hash,
            config=runner.setup.active.config.hash,
            readings=known.fingerprint,
            unmeasured=tuple(name for name in model.scales.names if name not in measured),
            **asdict(findings.prognosis(model, known.chart, at, age, sex)),
        )
        with runner.transaction([patient.key]) as transaction:
            locked = transaction[patient.key]
            if locked.encounter_id == patient.encounter_id and not recorded(transaction.db, locked):
                transaction.entries.append(Entry(made, patient.key))


def recorded(db: Connection, patient: PatientState) -> Sealed[MortalityAssessed] | None:
    """Returns the audit record of this admission's mortality assessment, if there is one.

    It may be under the patient's own record, or under one that was merged into it.
    """
    last = records.newest(MortalityAssessed, db, about(patients.family(db, patient.key)))
    return last if last and last.event.encounter_id == patient.encounter_id else None


def _due(db: Connection, settings: Settings, patient: PatientState) -> datetime | None:
    """Returns when the assessment is due: 48 hours after arrival on the units that have one.

    The result is None if the patient is not on such a unit, or if the service first saw them later
    than that.
    """
    every_move = records.read_kind(PatientMoved, db, about([patient.key]))
    moves = [move for move in every_move if move.event.encounter == patient.encounter_id]
    start = patient.encounter.start if patient.encounter else None
    arrived = None
    for move in moves:
        if move.event.event == "left" or not settings.has_mortality(move.event.unit):
            arrived = None
        elif arrived is None:
            arrived = start if start and move is moves[0] else move.at
    return arrived + _WINDOW if arrived and moves[0].at <= arrived + _WINDOW else None
