"""Changes that concern two patients at once: merges, their undoing, and visits that are moved.

Both patients must be locked. FHIR is read afresh afterwards, but the feed will not send its results
again, so those are handed over here.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fhir_adapter.datatypes import LONG_AGO
from fhir_adapter.hl7v2.movements import AdtEvent
from fhir_adapter.hl7v2.whereabouts import Move
from fhir_adapter.patients import Encounter, Patient
from fhir_adapter.results import is_from_feed
from sepsis_cds.ingest.observations import Batch
from sepsis_cds.ingest.versions import as_results
from sepsis_cds.state import events
from sepsis_cds.state.places import holds_stay_of
from sepsis_cds.state.runner import Runner, Transaction
from sepsis_cds.store import PatientState, patients
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Entry, Event
from sepsis_cds.trail.events import RecordsCorrected, RecordsMerged


def follow_fhir(runner: Runner, patient: PatientState, profile: Patient) -> PatientState:
    """Merges or unmerges the record to match FHIR's Patient, and returns the surviving record."""
    with runner.transaction() as transaction:
        key = patients.ensure(transaction.db, profile.id)
        transaction.lock({patient.key, key, patient.merged_into or key})
        if key != patient.key:
            merge(transaction, patient.key, key, by_feed=False)
        elif transaction[key].merged_into == patient.merged_into:
            unmerge(transaction, key, by_feed=False)
        transaction.apply(key, events.Identified(profile))
    return transaction[key]


def merge(transaction: Transaction, former: int, survivor: int, by_feed: bool) -> None:
    gone, kept = transaction[former], transaction[survivor]
    if gone.merged_into == survivor:
        return
    if kept.merged_into:
        transaction.apply(survivor, events.Merged(None, by_feed))
    _record(
        transaction, RecordsMerged(event="merged", former=gone.id, into=kept.id), former, survivor
    )
    transaction.apply(former, events.Merged(survivor, by_feed))
    transaction.apply(survivor, events.Inherited(gone, by_merge=True))
    values = transaction.runner.observations.in_force(transaction.db, gone, transaction.now)
    _hand_over(transaction, values, survivor)


def unmerge(transaction: Transaction, former: int, by_feed: bool) -> None:
    gone = transaction[former]
    if gone.merged_into is None:
        return
    kept, stay = transaction[gone.merged_into], gone.warnings.ended_stay
    parted = RecordsCorrected(event="unmerged", source=kept.id, target=gone.id)
    _record(transaction, parted, former, kept.key)
    holder = kept if holds_stay_of(kept, gone) else None
    values = _values_of(transaction, kept, gone, _start(stay) if holder else None)
    _disown(transaction, kept, values, gone)
    transaction.apply(former, events.Merged(None, by_feed, holder))
    _hand_over(transaction, values, former)


def move_visit(transaction: Transaction, number: str, source: int, target: int, told: Move) -> None:
    """Moves a visit that was registered under the wrong patient, with its values and warnings."""
    wrong, right, at = transaction[source], transaction[target], told.entered
    corrected = RecordsCorrected(event="visit_moved", source=wrong.id, target=right.id)
    _record(transaction, corrected, source, target)
    # FHIR may have shown the move first, and then the visit has already left the wrong patient.
    latest = wrong.encounter or wrong.warnings.ended_stay
    stay = latest if latest and number in latest.numbers else None
    # In a backlog, the visit may be moved while FHIR is still being asked about it.
    opened = wrong.whereabouts.open_since(number)
    since = _start(stay) or (opened if wrong.sought else None)
    values = _values_of(transaction, wrong, right, since)
    if wrong.is_watched and (opened or (stay and wrong.encounter)):
        transaction.apply(source, Move(AdtEvent.ADMISSION_CANCELLED, at, at, number))
        admitted = Move(AdtEvent.ADMITTED, at, at, told.number or number)
        transaction.apply(target, _last_move(stay, admitted) if stay else admitted)
        transaction.apply(target, admitted)
    if stay:
        transaction.apply(target, events.Inherited(wrong, by_merge=False))
    _disown(transaction, wrong, values, None if stay else right)
    transaction.apply(target, events.Disowned())
    _hand_over(transaction, values, target)


def _values_of(
    transaction: Transaction, holder: PatientState, owner: PatientState, since: datetime | None
) -> list[ReadingVersion]:
    """Returns the values in the holder's record that belong to the owner.

    These are the values that came from the owner's record, or date from a stay of the owner's that
    began at `since`. Any other value stays where it was sent, so that every value counts for some
    patient.
    """
    store, db, now = transaction.runner.observations, transaction.db, transaction.now
    theirs = {version.observation for version in store.held(db, owner, now)}
    values = store.in_force(db, holder, now)
    return [v for v in values if v.observation in theirs or (since and v.time >= since)]


def _last_move(stay: Encounter, told: Move) -> Move:
    """Returns a transfer that puts a patient in the stay's latest unit and bed.

    The transfer is dated when they arrived there, so that it outranks no later move that FHIR knows
    of.
    """
    arrived = (stay.arrivals[-1][1] if stay.arrivals else None) or stay.start or told.at
    dated = replace(told, event=AdtEvent.TRANSFERRED, at=min(arrived, told.at), start=stay.start)
    return replace(dated, code=stay.unit or "", unit=stay.unit, exact=True, bed=stay.bed or "")


def _start(stay: Encounter | None) -> datetime | None:
    return (stay.start or LONG_AGO) if stay else None


def _disown(
    transaction: Transaction,
    patient: PatientState,
    values: Iterable[ReadingVersion],
    source: PatientState | None,
) -> None:
    voided = transaction.runner.observations.disown(
        transaction.db, patient, values, transaction.now
    )
    transaction.apply(patient.key, voided)
    transaction.apply(patient.key, events.Disowned(source))


def _hand_over(transaction: Transaction, values: Iterable[ReadingVersion], key: int) -> None:
    from_feed = (version for version in values if is_from_feed(version.observation))
    transaction.store({key: Batch(as_results(transaction[key].id, from_feed))})


def _record(transaction: Transaction, event: Event, *keys: int) -> None:
    transaction.entries += (Entry(event, key) for key in keys)
