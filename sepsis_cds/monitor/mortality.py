"""The risk of death in hospital: once for each admission, after 48 hours in intensive care.

Its audit record is all that is kept of it, and nothing that alerts reads that record.
"""

from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import Connection

from sepsis_cds.config.settings import Settings
from sepsis_cds.scoring import findings
from sepsis_cds.store import Database, PatientState, patients
from sepsis_cds.store.artefacts import Active
from sepsis_cds.store.audit_records import about
from sepsis_cds.trail import Chain, Entry, Sealed, records
from sepsis_cds.trail.events import MortalityAssessed, PatientMoved
from sepsis_engine import HOUR, Clock
from sepsis_engine.chart import Chart
from sepsis_engine.grid import WINDOW_HOURS
from sepsis_engine.mortality.model import MortalityModel

_WINDOW = WINDOW_HOURS * HOUR
_LATEST = 12 * HOUR
"""After a longer outage, the first hours of the window may never have been read."""


@dataclass(frozen=True)
class MortalityJob:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    model: MortalityModel
    active: Active

    def assess_if_due(self, patient: PatientState) -> None:
        model, now = self.model, self.clock()
        if not self.settings.has_mortality(patient.unit):
            return
        with self.database.reading() as db:
            at = _due(db, self.settings, patient)
            # It is made only once, so it waits for a whole read of the chart after its moment.
            ready = at and patient.polled and at <= patient.polled and now <= at + _LATEST
            if at is None or not ready or recorded(db, patient):
                return
            values = findings.known_at(db, patient.key, patient.revision, at, WINDOW_HOURS)
        age, sex = patient.age(at), patient.profile.sex if patient.profile else None
        known = {reading.variable for reading in Chart.of(values).readings()}
        made = MortalityAssessed(
            encounter_id=patient.encounter_id,
            unit=patient.unit,
            since=at - _WINDOW,
            at=at,
            revision=patient.revision,
            age=age,
            sex=sex,
            model=model.manifest.content_hash,
            config=self.active.config.hash,
            readings=findings.fingerprint(values),
            unmeasured=tuple(name for name in model.scales.names if name not in known),
            **asdict(findings.prognosis(model, values, at, age, sex)),
        )
        with self.database.writing() as db:
            locked = patients.lock(db, patient.key)
            if locked.encounter_id == patient.encounter_id and not recorded(db, locked):
                self.chain.append(db, now, [Entry(made, patient.key)])


def recorded(db: Connection, patient: PatientState) -> Sealed[MortalityAssessed] | None:
    """For the present admission, under this record or one that was merged into it."""
    last = records.newest(MortalityAssessed, db, about(patients.family(db, patient.key)))
    return last if last and last.event.encounter_id == patient.encounter_id else None


def _due(db: Connection, settings: Settings, patient: PatientState) -> datetime | None:
    """48 hours after they came to these units. None if the service met them later than that."""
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
