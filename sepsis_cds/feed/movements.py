"""What an ADT message says, as events about its patients."""

from dataclasses import dataclass
from datetime import datetime

from fhir_adapter.hl7v2.message import FaultyMessageError
from fhir_adapter.hl7v2.movements import (
    EVENTS,
    MERGES,
    UNMERGE,
    VISIT_CHANGES,
    AdtEvent,
    entry_time,
    event_time,
)
from fhir_adapter.hl7v2.whereabouts import Move
from fhir_adapter.http import EhrHttp
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.config.settings import Settings
from sepsis_cds.feed.items import Item
from sepsis_cds.feed.receiving import identifier_in
from sepsis_cds.state import corrections
from sepsis_cds.state.events import Doubted, Linked
from sepsis_cds.state.runner import Transaction
from sepsis_cds.store import PatientState, identifiers

_OPENING = (
    AdtEvent.ADMITTED,
    AdtEvent.DISCHARGE_CANCELLED,
    AdtEvent.TRANSFERRED,
    AdtEvent.TRANSFER_CANCELLED,
)
_CANCELLING = (
    AdtEvent.ADMISSION_CANCELLED,
    AdtEvent.TRANSFER_CANCELLED,
    AdtEvent.DISCHARGE_CANCELLED,
)


@dataclass(frozen=True)
class Movements:
    settings: Settings
    feed: FeedSettings
    http: EhrHttp

    def is_worth_looking_up(self, item: Item) -> bool:
        """Whether to search the EHR for a patient who is not known here."""
        opens = EVENTS.get(item.message.event) in _OPENING
        return opens and self.feed.has_a_bed(item.visit.patient_class) is not False

    def move(self, transaction: Transaction, item: Item, key: int) -> bool:
        """Applies an admission, move, discharge or update, and says whether that was news."""
        before, move = transaction[key], self._move_in(item, transaction.now)
        has_a_bed = self.feed.has_a_bed(item.visit.patient_class)
        if has_a_bed or any(map(before.whereabouts.knows, (move.number, move.earlier_number))):
            transaction.apply(key, move)
        elif has_a_bed is None and (before.encounter or move.event in _OPENING):
            is_unsaid = before.encounter and not item.visit.patient_class
            transaction.apply(key, move if is_unsaid else Doubted())
        return transaction[key] != before

    def retired(self, item: Item) -> str | None:
        """Returns the identifier of the other patient that a correction names.

        A merge, its undoing or a change of identifier must name one, but a change of visit need
        not.
        """
        event, pid = item.message.event, item.message.patients()[-1][0]
        segment, field = (pid, 3) if event == UNMERGE else (item.message.first("MRG"), 1)
        found = identifier_in(segment, field, self.feed)
        if not (found or event in VISIT_CHANGES):
            raise FaultyMessageError("no_merged_patient")
        return found

    def correct(
        self,
        transaction: Transaction,
        item: Item,
        owner: PatientState,
        key: int,
        other: PatientState | None,
    ) -> bool:
        """Applies a correction between two records, and returns whether the message was used.

        `key` is the key of the owner's surviving record after any merge.
        """
        event, move = item.message.event, self._move_in(item, transaction.now)
        is_another = other is not None and other.key != key and not other.merged_into
        if other and (event == UNMERGE or (event in MERGES and is_another)):
            former = owner if event == UNMERGE and owner.merged_into else other
            # A merge that was held up must not overrule its own undoing.
            if move.entered < (former.listing.linked or move.entered):
                return False
            if event != UNMERGE:
                corrections.merge(transaction, former.key, key, by_feed=True)
            elif former.merged_into in (owner.key, other.key) or other.key == owner.key:
                corrections.unmerge(transaction, former.key, by_feed=True)
            transaction.apply(former.key, Linked(move.entered))
        elif event in VISIT_CHANGES and other and is_another:
            corrections.move_visit(
                transaction, move.earlier_number or move.number, other.key, key, move
            )
        elif event in VISIT_CHANGES:
            transaction.apply(key, move)
        elif other and event not in MERGES:
            identifiers.forget(transaction.db, self.retired(item) or "")
        else:
            return False
        return True

    def _move_in(self, item: Item, now: datetime) -> Move:
        visit, event = item.visit, EVENTS.get(item.message.event, AdtEvent.UPDATED)
        # No event is dated in the future, but a clock of ours that is behind must not backdate one.
        now = max(now, self.http.corrected(now))
        entered = min(entry_time(item.message, item.times) or now, now)
        happened = min(event_time(item.message, item.times) or now, now)
        if event is AdtEvent.DISCHARGED and visit.discharged:
            happened = min(visit.discharged, happened)
        unit, exact = self.settings.unit_coded(visit.unit, visit.facility)
        # A change of bed says nothing new of a unit whose code is unknown.
        stays = event is AdtEvent.TRANSFERRED and visit.unit == visit.earlier_unit and not unit
        return Move(
            event=AdtEvent.UPDATED if stays else event,
            # In a cancellation, EVN-6 is the time of the event that is cancelled.
            at=entered if event in _CANCELLING else happened,
            entered=entered,
            number=visit.number,
            earlier_number=visit.earlier_number,
            code=visit.unit_code,
            unit=unit,
            exact=exact,
            bed=visit.bed,
            start=visit.admitted and min(visit.admitted, now),
            emergency=visit.patient_class == "E" if visit.patient_class else None,
        )
