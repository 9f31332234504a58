"""Working out how each stay turned out, whenever its treatments have been read again."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, tzinfo

from sqlalchemy import Connection

from sepsis_cds.review.recorded import as_stored, cases_of_patient
from sepsis_cds.store import Database, cases, patients, visits
from sepsis_cds.store.cases import StoredCase
from sepsis_engine import HOUR, Clock, InputError
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.labels.labelling import Labeller
from sepsis_engine.treatments import TreatmentKind

_SAMPLE = 1000
"""How many visits are sampled to see which kinds of treatment the EHR gives at all."""


@dataclass
class CaseJob:
    database: Database
    clock: Clock
    zone: tzinfo
    _sampled: tuple[datetime, Counter[TreatmentKind]] | None = None

    def summarise_next(self) -> bool:
        now = self.clock()
        with self.database.writing() as db:
            key = visits.claim_for_case(db, now, now + HOUR)
        if key is None:
            return False
        with self.database.reading() as db:
            # Until cultures and antimicrobials are on record, every stay would pass for healthy.
            if self.labeller(db) is None:
                return True
            found = self.summarised(db, key)
        with self.database.writing() as db:
            self.store(db, key, found)
            visits.finish_case(db, key, now + HOUR)
        return True

    def labeller(self, db: Connection) -> Labeller | None:
        """Returns the labeller, or None if the stays on record hold too little to label any."""
        now = self.clock()
        if self._sampled is None or abs(now - self._sampled[0]) > HOUR:
            self._sampled = now, visits.kinds_on_record(db, _SAMPLE)
        try:
            return Labeller(Definition.load(), self._sampled[1])
        except InputError:
            self._sampled = None
            return None

    def summarised(self, db: Connection, key: int) -> list[StoredCase]:
        labeller = self.labeller(db)
        return (
            as_stored(db, key, *cases_of_patient(db, key, labeller, self.zone)) if labeller else []
        )

    def store(self, db: Connection, key: int, found: list[StoredCase]) -> None:
        """Stores a patient's cases in place of the earlier ones.

        A case that was given a verdict meanwhile is not overwritten by one worked out before it.
        """
        keys = patients.family(db, key)
        patients.lock_all(db, keys)
        reviewed = {each.encounter_id for each in cases.of_patient(db, keys) if each.reviewed}
        cases.replace(db, keys, [c for c in found if c.reviewed or c.encounter_id not in reviewed])
