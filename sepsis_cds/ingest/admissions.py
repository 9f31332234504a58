"""Recording who is being monitored: arrivals, transfers, discharges and merges."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from fhir_adapter.patients import Encounter, Patient
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest import episodes, messages
from sepsis_cds.ingest.observations import ObservationStore
from sepsis_cds.store import Database, PatientState, patients, snoozes, visits
from sepsis_cds.store.artefacts import Active
from sepsis_cds.trail import Chain, Entry, seals
from sepsis_cds.trail.events import PatientMoved, RecordsMerged
from sepsis_engine import HOUR, Clock, start_of_hour

_OF_ONE_STAY = (
    *("poll_due", "poll_error", "score_due", "sweep_due", "sweep_error", "swept", "refused"),
    *("paged", "last_warning", "unreadable", "filed", "context_until", "missed_since"),
    *(
        "backfill_due",
        "listed_on",
        "unlisted_since",
        "signed",
        "reasons",
        "vitals_heard",
        "fed",
        *episodes.NO_EPISODE,
    ),
)
_FIRST_READ, _READ_AFTER_LEAVING = 12 * HOUR, HOUR
"""Of a stay's treatments."""


@dataclass(frozen=True)
class Admissions:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    active: Active
    observations: ObservationStore

    def set_profile(self, db: Connection, patient: PatientState, profile: Patient) -> None:
        patients.change(db, patient.key, profile=profile, mrn=profile.mrn, merged_into=None)
        self.chain.append(db, self.clock(), seals.of_identity(patient, profile))

    def set_admission(self, db: Connection, patient: PatientState, found: Encounter | None) -> None:
        """To what FHIR says, unless the ADT feed knows better. The patient must be locked."""
        now, said = self.clock(), patient.whereabouts
        encounter = patient.placed(found, now)
        if encounter is None and said and said.present:
            if patient.encounter is None and said.lasts(patient.heard, now):
                encounter = said.opening(patient.id)
            else:
                patients.change(db, patient.key, whereabouts=None)
        self.move(db, patient, encounter)
        if found and not encounter:
            # The discharge may have been a mistake, and no census may be there to say so.
            patients.change(db, patient.key, sweep_due=now + min(self.settings.polling.sweep, HOUR))

    def move(self, db: Connection, patient: PatientState, encounter: Encounter | None) -> None:
        """The patient must be locked."""
        now = self.clock()
        if encounter is None:
            patients.change(
                db,
                patient.key,
                encounter=None,
                census_has_encounter=False,
                **dict.fromkeys(_OF_ONE_STAY),
            )
        elif patient.encounter is None:
            history = now - self.settings.polling.history_hours * HOUR
            since = max(filter(None, (history, encounter.start, patient.scored_through)))
            patients.change(
                db,
                patient.key,
                encounter=encounter,
                scored_through=start_of_hour(since),
                poll_due=patient.poll_due or now,
                score_due=now,
            )
        else:
            patients.change(db, patient.key, encounter=encounter)
            if encounter.unit != patient.unit:
                patients.change(db, patient.key, vitals_heard=None)

        if patient.encounter and patient.encounter.id != (encounter and encounter.id):
            visits.keep(db, patient.key, patient.encounter, now + _READ_AFTER_LEAVING)
        if encounter and encounter != patient.encounter:
            visits.keep(db, patient.key, encounter, now + _FIRST_READ)
        if event := _movement(patient.encounter, encounter):
            if encounter is None:
                # Even comfort care is a decision about one stay.
                snoozes.end_all(db, patient.key, "", now)
            closing = self._close_score(db, patient, encounter) if encounter else []
            if patient.episode and not encounter:
                closing.append(episodes.ended(patient, now, "left"))
            where = encounter or patient.encounter
            assert where
            moved = PatientMoved(
                event=event, patient_id=patient.id, encounter=where.id, unit=where.unit
            )
            self.chain.append(db, now, [Entry(moved, patient.key), *closing])

    def close_scores(self, everyone: Iterable[PatientState]) -> None:
        """For those whose unit is no longer live."""
        for each in everyone:
            if each.filed and self.settings.mode_of(each.unit) is not Mode.LIVE:
                with self.database.writing() as db:
                    patient = patients.lock(db, each.key)
                    if patient.encounter:
                        closing = self._close_score(db, patient, patient.encounter)
                        self.chain.append(db, self.clock(), closing)

    def _close_score(self, db: Connection, patient: PatientState, on: Encounter) -> list[Entry]:
        model = self.active.model.hash
        return messages.queue_closing(self.settings, self.clock(), db, patient, on, model)

    def merge(self, old: int, survivor: Patient) -> int:
        """Returns the survivor's key. Its whole window is read afresh."""
        now = self.clock()
        with self.database.writing() as db:
            key = patients.ensure(db, survivor.id)
            locked = patients.lock_all(db, (old, key))
            gone, kept = locked[old], locked[key]
            patients.change(db, key, poll_due=kept.poll_due or now)
            entries = []
            if gone.merged_into != key:
                paged, signed = {**gone.paged, **kept.paged}, {**gone.signed, **kept.signed}
                patients.change(
                    db, key, poll_due=now, sweep_due=None, polled=None, paged=paged, signed=signed
                )
                if gone.episode:
                    entries += episodes.merge(db, gone.episode, kept, now)
                    gone = gone._replace(episode=None)
                patients.change(db, old, merged_into=key)
                if gone.whereabouts and gone.whereabouts.present and not kept.encounter:
                    patients.change(db, key, whereabouts=gone.whereabouts)
                merged = RecordsMerged(event="merged", former=gone.id, into=survivor.id)
                entries += [Entry(merged, each) for each in (old, key)]
            self.set_profile(db, kept, survivor)
            self.move(db, gone, None)
            self.chain.append(db, now, entries)
            if entries and gone.heard:
                self.observations.carry_over(db, gone, patients.get(db, key))
        return key


def _movement(
    before: Encounter | None, after: Encounter | None
) -> Literal["admitted", "transferred", "left"] | None:
    if before is None or after is None:
        return "admitted" if after else "left" if before else None
    return "transferred" if (before.id, before.unit) != (after.id, after.unit) else None


def ask_admission(
    ehr: Ehr, patient_id: str, former_ids: Iterable[str], timeout: float | None = None
) -> Encounter | None:
    """Some servers merge records by a link alone, and leave the Encounter under the old id."""
    found = ehr.admission(patient_id, timeout)
    for former_id in sorted(former_ids):
        with unless_gone():
            found = found or ehr.admission(former_id, timeout)
    return found


@contextmanager
def unless_gone() -> Iterator[None]:
    """Other servers refuse every search for a merged record, which then has nothing to add."""
    try:
        yield
    except EhrError as error:
        if error.transient:
            raise
