"""What an ADT message does to the census."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from fhir_adapter.hl7v2.message import FaultyMessageError
from fhir_adapter.hl7v2.movements import EVENTS, MERGES, Event, Visit, event_time
from fhir_adapter.hl7v2.whereabouts import Whereabouts
from fhir_adapter.results import is_from_feed
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.config.settings import Settings
from sepsis_cds.feed.items import Item
from sepsis_cds.feed.receiving import identifier_in
from sepsis_cds.ingest.admissions import Admissions
from sepsis_cds.store import Database, PatientState, feed_counts, identifiers, patients
from sepsis_engine import Clock

_CLOSING = (Event.DISCHARGED, Event.ADMISSION_CANCELLED, Event.MADE_OUTPATIENT)
_OPENING = (Event.ADMITTED, Event.DISCHARGE_CANCELLED)
_MOVING = (Event.TRANSFERRED, Event.TRANSFER_CANCELLED)


@dataclass(frozen=True)
class Movements:
    settings: Settings
    feed: FeedSettings
    database: Database
    clock: Clock
    admissions: Admissions

    def concerns_a_stranger(self, item: Item) -> bool:
        """Whether it is worth searching the EHR for a patient who is not known here."""
        if item.message.event not in EVENTS:
            return self._retired(item) is not None
        opens = EVENTS[item.message.event] in (*_OPENING, *_MOVING)
        return opens and self.feed.has_a_bed(item.visit.patient_class)

    def merge(self, item: Item, survivor: PatientState) -> bool:
        """Safe to repeat. False if the retired identifier means nobody here."""
        if (gone := self._retired(item)) is None:
            return False
        assert survivor.profile
        is_merge = item.message.event in MERGES and gone.key != survivor.key
        if is_merge and gone.merged_into is None:
            self.admissions.merge(gone.key, survivor.profile)
        with self.database.writing() as db:
            if is_merge:
                retired = Whereabouts(number="", sent=item.sent, present=False)
                patients.change(db, gone.key, whereabouts=retired)
            else:
                identifiers.forget(db, self._retired_identifier(item))
        return True

    def apply(self, db: Connection, item: Item, patient: PatientState) -> bool:
        """False if it changes nothing. The patient must be locked."""
        event, visit, said = EVENTS[item.message.event], item.visit, patient.whereabouts
        if said and item.sent < said.sent:
            return False
        ours, has_a_bed = _is_ours(visit, patient), self.feed.has_a_bed(visit.patient_class)
        if ours is None and patient.encounter and (has_a_bed or not visit.patient_class):
            # Without numbers to compare, only a move is taken on trust.
            ours = event in _MOVING
            if event in _CLOSING:
                return self._ask_fhir(db, patient)
        if event in _CLOSING:
            return bool(ours) and self._close(db, item, patient, event)
        has_ended = said and not said.present and said.number == visit.number
        opens = has_a_bed and (event in _OPENING or (event in _MOVING and not patient.encounter))
        if not (ours or opens) or (has_ended and event not in _OPENING):
            return False
        return self._place(db, item, patient, event, said if ours and not has_ended else None)

    def _close(self, db: Connection, item: Item, patient: PatientState, event: Event) -> bool:
        # An outpatient under observation is still in a bed, so there the Encounter decides.
        closed = None if event is Event.MADE_OUTPATIENT else patient.encounter_id
        said = Whereabouts(number=item.visit.number, sent=item.sent, present=False, closed=closed)
        patients.change(db, patient.key, whereabouts=said)
        if closed and (said.stands(self.clock()) or is_from_feed(closed)):
            self.admissions.move(db, patient, None)
        # They may have another visit open, as after the emergency department.
        return self._ask_fhir(db, patient)

    def _place(
        self,
        db: Connection,
        item: Item,
        patient: PatientState,
        event: Event,
        before: Whereabouts | None,
    ) -> bool:
        visit, now = item.visit, self.clock()
        happened = min(event_time(item.message, item.times) or now, now)
        if event is Event.TRANSFERRED and before and before.since and happened < before.since:
            return False  # It was entered after a later move.
        code = visit.unit or (before.code if before else "")
        said = Whereabouts(
            number=visit.number or (before.number if before else ""),
            sent=item.sent,
            start=before.start if before else min(visit.admitted or happened, now),
            code=code,
            unit=self.settings.unit_coded(code),
            bed=visit.bed if visit.unit or not before else before.bed,
            since=_arrival(event, visit, before, happened),
        )
        if visit.unit and not said.unit:
            feed_counts.add(db, [("unknown_unit", code, now)], now)
        if event is Event.UPDATED and _is_no_news(said, before, patient):
            return False
        patients.change(db, patient.key, whereabouts=said)
        if patient.encounter and said.stands(now):
            self.admissions.move(db, patient, said.moving(patient.encounter))
            patients.score_by(db, {patient.key: now})
        return self._ask_fhir(db, patient, whole=not said.stands(now))

    def _ask_fhir(self, db: Connection, patient: PatientState, whole: bool = True) -> bool:
        now = self.clock()
        patients.change(db, patient.key, poll_due=now, **({"sweep_due": None} if whole else {}))
        return True

    def _retired(self, item: Item) -> PatientState | None:
        identifier = self._retired_identifier(item)
        with self.database.reading() as db:
            found = identifiers.owners(db, [identifier], self.settings.ehr.mrn_system)
        return found.get(identifier)

    def _retired_identifier(self, item: Item) -> str:
        if found := identifier_in(item.message.first("MRG", item.segments), 1, self.feed):
            return found
        raise FaultyMessageError("no_merged_patient")


def _is_ours(visit: Visit, patient: PatientState) -> bool | None:
    """Whether it is the visit being watched. None if there is no telling."""
    said, encounter = patient.whereabouts, patient.encounter
    known = {
        *(encounter.numbers if encounter else ()),
        said.number if said and said.present else "",
    }
    named = {visit.number, visit.earlier_number} - {""}
    if not (named and (known := known - {""})):
        return None
    return True if named & known else False if said and said.present and said.number else None


def _arrival(
    event: Event, visit: Visit, before: Whereabouts | None, happened: datetime
) -> datetime | None:
    earlier = before.code if before else visit.earlier_unit
    if event is Event.TRANSFER_CANCELLED:
        return None
    if visit.unit in ("", earlier):
        return before.since if before else None
    return happened if earlier or event is Event.TRANSFERRED else None


def _is_no_news(said: Whereabouts, before: Whereabouts | None, patient: PatientState) -> bool:
    """Updates are frequent, and few are about the bed."""
    if before:
        return (said.code, said.bed) == (before.code, before.bed)
    return said.unit in (None, patient.unit)
