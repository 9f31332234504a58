"""What an ADT message does to the census."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.config import Mode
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
        named = {visit.number, visit.earlier_number} - {""}
        is_watched = bool(patient.encounter and named.intersection(patient.encounter.numbers))
        before = said if said and said.present and said.number in (named or {""}) else None
        has_a_bed = self.feed.has_a_bed(visit.patient_class)
        if not (
            is_watched or before or has_a_bed or (patient.encounter and not visit.patient_class)
        ):
            return False
        if event in _CLOSING:
            return self._close(db, item, patient, is_watched, bool(before))
        if not (is_watched or before):
            if event is Event.UPDATED or self._is_over(item, said):
                return False
            if patient.encounter and not self._may_follow_on(item, patient):
                return self._ask_fhir(db, patient)
        return self._place(db, item, patient, event, before)

    def _is_over(self, item: Item, said: Whereabouts | None) -> bool:
        """A move from before the discharge, entered after it."""
        if not said or said.present or said.number != item.visit.number:
            return False
        happened = event_time(item.message, item.times) or item.sent
        return EVENTS[item.message.event] in _MOVING and happened <= said.sent

    def _may_follow_on(self, item: Item, patient: PatientState) -> bool:
        """Another visit may be the admission from this one, or a slip. It must silence nobody."""
        event, visit, modes = EVENTS[item.message.event], item.visit, self.settings.mode_of
        unit = self.settings.unit_coded(visit.unit) or visit.unit
        is_onward = event in _MOVING or (event is Event.ADMITTED and visit.patient_class != "E")
        return is_onward and modes(unit) in (Mode.LIVE, modes(patient.unit))

    def _close(
        self, db: Connection, item: Item, patient: PatientState, is_watched: bool, is_told: bool
    ) -> bool:
        """They leave at once only if this is surely the visit being watched, and their only one."""
        now, said = self.clock(), patient.whereabouts
        if said and said.present and not is_told:
            return bool(patient.encounter) and self._ask_fhir(db, patient)
        if not (patient.encounter or is_told):
            return False
        # An outpatient under observation is still in a bed, so there the Encounter decides.
        leaves = is_watched and EVENTS[item.message.event] is not Event.MADE_OUTPATIENT
        closed = patient.encounter_id if leaves else None
        said = Whereabouts(number=item.visit.number, sent=item.sent, present=False, closed=closed)
        patients.change(db, patient.key, whereabouts=said)
        if closed and (said.stands(now) or is_from_feed(closed)):
            self.admissions.move(db, patient, None)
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
