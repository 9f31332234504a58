"""Reading each stay's treatments, daily and after it ends, so that it can be labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import structlog

from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from fhir_adapter.mapping import CodeMap
from fhir_adapter.patients import Encounter, read_encounter
from sepsis_cds.config.settings import Settings
from sepsis_cds.store import Database, patients, stays, visits
from sepsis_cds.store.leases import lease
from sepsis_cds.store.visits import StoredVisit
from sepsis_engine import HOUR, Clock
from sepsis_engine.treatments import UNDATED, Treatment

_EVERY, _RETRY = 24 * HOUR, HOUR
_OVERLAP = 72 * HOUR
"""How far each read reaches back before the last one.

A culture is dated by its specimen, and appears in the EHR days later.
"""
_GIVE_UP = 7 * 24 * HOUR

_log = structlog.get_logger()


@dataclass(frozen=True)
class TreatmentJob:
    settings: Settings
    database: Database
    clock: Clock
    ehr: Ehr
    codes: CodeMap

    def read_next(self) -> bool:
        now = self.clock()
        with self.database.writing_one() as db:
            visit = visits.claim(db, lease(now, now + _RETRY, now + _EVERY))
        if visit is None:
            return False
        with self.database.reading() as db:
            patient = patients.survivor_of(db, visit.patient)
            scored = {
                each.encounter_id for each in stays.watched(db, patients.family(db, patient.key))
            }
        staying = patient.encounter_id == visit.encounter.id
        try:
            if visit.encounter.id in scored or not self.settings.is_off(visit.encounter.unit):
                visit = self._read(visit, patient.id, now)
                if not staying:
                    visit = visit._replace(encounter=self._as_ended(visit.encounter))
        except EhrError as error:
            _log.warning("treatments_unread", kind=error.kind, remedy=error.remedy)
            if error.transient and now - (visit.read_at or visit.encounter.start or now) < _GIVE_UP:
                return True
        with self.database.writing() as db:
            visits.save(db, visit, now + _EVERY if staying else None)
        return True

    def _read(self, visit: StoredVisit, patient_id: str, now: datetime) -> StoredVisit:
        start = (visit.encounter.start or now) - _OVERLAP
        since = visit.read_at - _OVERLAP if visit.read_at else start
        record = self.ehr.record(patient_id, since)
        found = self.ehr.treatments_in(record, patient_id, self.codes)
        new = [treatment for treatment in found if _bears_on(treatment, start)]
        treatments = _updated(visit.treatments, new, since)
        return visit._replace(
            treatments=treatments, lacking=record.lacking(self.ehr.config), read_at=now
        )

    def _as_ended(self, held: Encounter) -> Encounter:
        resource = self.ehr.client.read("Encounter", held.id, self.ehr.deadline())
        ended = read_encounter(resource, self.ehr.config.zone) or held
        how = {"end": ended.end, "ending": ended.ending, "disposition": ended.disposition}
        return held.model_copy(update=how).ended_as(self.codes.meaning_of_word)


def _bears_on(treatment: Treatment, start: datetime) -> bool:
    lasting = treatment.active or treatment.kind in UNDATED
    return lasting or (treatment.end or treatment.start) >= start


def _updated(old: Sequence[Treatment], new: list[Treatment], since: datetime) -> list[Treatment]:
    """Returns the newly read treatments, with the stored ones that the read did not cover.

    Every order is read each time, but what was done is read only from `since`.
    """
    again = {(each.kind, each.drug, each.start) for each in new}
    kept = (t for t in old if t.done and t.start < since and (t.kind, t.drug, t.start) not in again)
    return [*kept, *new]
