"""Who and where a patient is: admissions, transfers, discharges, merges and their undoing."""

from dataclasses import replace
from functools import partial
from typing import Literal

from cds_hooks.config import Mode
from cds_hooks.warning_log import WarningLog
from fhir_adapter.care import Care
from fhir_adapter.hl7v2.movements import AdtEvent
from fhir_adapter.hl7v2.whereabouts import Move, Whereabouts
from fhir_adapter.patients import SAME_ADMISSION, Encounter
from fhir_adapter.results import is_from_feed
from sepsis_cds.state import events, warnings
from sepsis_cds.state.reads import ask_for_poll
from sepsis_cds.state.step import Step
from sepsis_cds.store import PatientState
from sepsis_cds.store.facts import Listing, Scores
from sepsis_cds.trail import seals
from sepsis_cds.trail.events import PatientMoved
from sepsis_engine import HOUR, start_of_hour


def identified(step: Step, event: events.Identified) -> None:
    if step.patient.merged_into is None:
        step.entries += seals.of_identity(step.patient, event.profile)
        step.change(profile=event.profile)


def located(step: Step, event: events.Located) -> None:
    known, found = step.patient.whereabouts, event.found
    # A stay cannot have ended before it began. If it seems to have, our clock has been set back,
    # and the answer is ignored.
    if found is None and known.found and known.found.start and known.found.start > event.at:
        return
    is_overtaken = known.read and event.at < known.read <= step.now
    step.change(known if is_overtaken else known.reading(found, event.at), sought=None)


def listed(step: Step, event: events.Listed) -> None:
    """Applies what a census said of the patient: where they are, or that it left them out.

    Absence from the census never discharges a patient. Their own Encounter must confirm it.
    """
    patient, listing = step.patient, step.patient.listing
    # A merged or deceased patient is read again before the census is believed.
    found, held = None if _is_retired(patient) else event.found, patient.whereabouts.found
    is_doubted = held and not _is_retired(patient) and patient.whereabouts.is_unconfirmed(step.now)
    if found and found.placed_as(held) != held:
        located(step, events.Located(found, event.at))
        settle(step)
    elif event.named and not patient.is_watched and not is_doubted:
        doubted(step, events.Doubted())
    unit = step.patient.unit or ""
    if event.named:
        listing = replace(listing, unit=unit, dropped=None)
    elif listing.unit and listing.unit != unit:
        # The patient has moved to a unit that the site's lists do not cover.
        listing = replace(listing, unit=None, dropped=None)
    elif listing.unit is not None and not listing.dropped:
        listing = replace(listing, dropped=event.at)
        ask_for_poll(step)
    step.change(replace(listing, has_encounter=found is not None))


def moved(step: Step, move: Move) -> None:
    before = step.patient
    told = before._replace(whereabouts=before.whereabouts.adding(move))
    # Updates are frequent. One that only repeats where the patient is gets dropped, so that it
    # cannot outrank a backdated move.
    is_update = move.event is AdtEvent.UPDATED and not move.earlier_number
    if is_update and _place(step, told) == before.encounter:
        return
    step.change(told.whereabouts)
    if before.encounter is None and _place(step, told):
        step.change(sought=before.sought or step.now)
    ask_for_poll(step)


def doubted(step: Step, _event: events.Doubted) -> None:
    patient = step.patient
    step.change(sought=None if patient.encounter else patient.sought or step.now)
    ask_for_poll(step)


def merged(step: Step, event: events.Merged) -> None:
    """Marks the record as merged into another, or as a separate record again.

    A merged record keeps its own facts, so that a mistaken merge can be undone.
    """
    patient = step.patient
    if event.into is None and patient.profile:
        step.entries += seals.of_identity(patient, patient.profile)
    corrected = step.now if event.by_feed else None
    listing = Listing(corrected=corrected, linked=patient.listing.linked)
    step.change(listing, merged_into=event.into, sought=None if event.into else step.now)
    if holder := event.stay_from:
        # The pages that went out meanwhile named the other patient, so they are owed again.
        log = replace(
            holder.warnings, pages=patient.warnings.pages, ended_stay=patient.warnings.ended_stay
        )
        step.change(holder.whereabouts, log)
    elif event.into is None:
        step.change(Whereabouts())


def linked(step: Step, event: events.Linked) -> None:
    step.change(replace(step.patient.listing, linked=event.at))


def inherited(step: Step, event: events.Inherited) -> None:
    source, own = event.source, step.patient.whereabouts
    if event.by_merge:
        own = own if step.patient.encounter or not source.encounter else source.whereabouts
        step.change(own, sought=step.now)
        settle(step)
    reads = step.patient.reads
    signed = {**source.reads.signed, **reads.signed}
    listing = replace(step.patient.listing, corrected=step.now)
    step.change(replace(reads.forgotten(), asked=step.now, signed=signed), listing)
    # FHIR may have shown the change first, and then the stay has already left the other record.
    ended, patient = source.warnings.ended_stay, step.patient
    is_new = not (patient.encounter or patient.warnings.ended_stay)
    if stay := source.encounter or (ended if is_new or holds_stay_of(patient, source) else None):
        _join_warnings(step, source.warnings, stay, event.by_merge)


def disowned(step: Step, event: events.Disowned) -> None:
    """Removes the stay or the warnings that belong to another patient, and asks for a poll.

    Earlier reads are forgotten too, so what is left counts as incomplete until the chart has been
    read again.
    """
    patient, source = step.patient, event.source
    step.change(
        replace(patient.reads.forgotten(), asked=step.now),
        replace(patient.listing, corrected=step.now),
    )
    if source and (stay := source.warnings.ended_stay) and holds_stay_of(patient, source):
        # A message about that visit that comes late must not admit this patient again.
        gone = (Move(AdtEvent.ADMISSION_CANCELLED, step.now, step.now, n) for n in stay.numbers)
        step.change(Whereabouts().adding(*gone))
    elif source:
        log, theirs = patient.warnings, {(f.assessment, f.at) for f in source.warnings.facts}
        facts = tuple(fact for fact in log.facts if (fact.assessment, fact.at) not in theirs)
        spells = {n: s for n, s in log.spells.items() if n not in source.warnings.spells}
        step.change(replace(log, facts=facts, spells=spells))
        if patient.episode and not step.patient.episode:
            step.record_episode(patient.episode.id, "ended", why="other_patient")


def holds_stay_of(patient: PatientState, other: PatientState) -> bool:
    """Whether the patient's latest stay is the one that has left the other record."""
    own = patient.encounter or patient.warnings.ended_stay
    return _is_same_stay(own, other.warnings.ended_stay)


def settle(step: Step) -> None:
    """Puts the patient where their facts now say, and records any move."""
    patient, before = step.patient, step.patient.encounter
    after = _place(step, patient)
    # A visit that only the feed knows of waits for FHIR's answer, unless FHIR is failing.
    if patient.sought and not (before or patient.whereabouts.found or patient.reads.error):
        after = None
    if after == before:
        if after and patient.sought:
            step.change(sought=None)
        return
    episode = patient.episode
    step.change(encounter=after, sought=None)
    if before and after is None:
        _record(step, "left", before)
        if episode:
            why = "merged" if patient.merged_into else "left"
            step.record_episode(episode.id, "ended", why=why)
        log = replace(patient.warnings, ended_stay=before.model_copy(update={"end": step.now}))
        listing = replace(patient.listing, unit=None, has_encounter=False, dropped=None)
        reads = replace(
            patient.reads.forgotten(), tried=patient.reads.tried, asked=patient.reads.asked
        )
        step.change(
            log,
            listing,
            reads,
            Scores(through=patient.scores.through),
            refused=frozenset(),
            care=Care(),
        )
    elif after and before is None:
        _admit(step, after)
    elif after and before and (before.id, before.unit) != (after.id, after.unit):
        _record(step, "transferred", after)
        # A discharge and a readmission may both have fallen in an outage, and the old stay's
        # snoozes must not silence the new one.
        last_seen = patient.reads.polled or step.now
        if before.id != after.id and after.start and after.start > last_seen + SAME_ADMISSION:
            step.change(patient.warnings.unsnoozed())
        if not step.setup.is_monitored(patient):
            # Hours spent on a unit that is off are not backfilled afterwards.
            step.change(replace(patient.scores, through=None, missed=()))
            warnings.forget_if_stale(step)
            ask_for_poll(step)


def _admit(step: Step, encounter: Encounter) -> None:
    patient, log = step.patient, step.patient.warnings
    _record(step, "admitted", encounter)
    # A new stay starts with an empty warning log, since even comfort care is a decision about one
    # stay. If the same stay goes on, as after a cancelled discharge, the log is kept.
    ended = log.ended_stay
    if ended and not (_is_same_stay(encounter, ended) or _is_admission_from(encounter, ended)):
        log = WarningLog()
    history = step.now - step.setup.settings.polling.history_hours * HOUR
    since = max(filter(None, (history, encounter.start, patient.scores.through)))
    step.change(
        replace(log, ended_stay=None), replace(patient.scores, through=start_of_hour(since))
    )
    if episode := step.patient.episode:
        step.record_episode(episode.id, "continued")
    if patient.reads.polled is None:
        ask_for_poll(step)


def _join_warnings(step: Step, theirs: WarningLog, stay: Encounter, by_merge: bool) -> None:
    """Joins another record's warning log to the patient's own, after a merge or a moved visit.

    A log with an unanswered warning is put last, so that the warning still needs its answer.
    """
    patient, own = step.patient, step.patient.warnings
    own = WarningLog() if own.ended_stay else own
    if patient.encounter and not _is_same_stay(patient.encounter, stay):
        # The two may be different people after all, so one's snooze must not silence the other.
        theirs = theirs.unsnoozed()
    first, last = sorted(
        (theirs, own),
        key=lambda log: (bool(log.waiting), not (log.episode and log.episode.dismissed)),
    )
    confirmed = next((log for log in (first, last) if log.episode and log.episode.confirmed), last)
    joined = tuple(dict.fromkeys(first.portable(step.now) + last.portable(step.now)))
    # Pages about a visit that was moved named the wrong patient, so they are owed again.
    pages = own.pages + tuple(page for page in theirs.pages if page.delivered and by_merge)
    spells = {**theirs.spells, **own.spells}
    awaited = None if patient.encounter else stay
    step.change(WarningLog(joined, pages, spells, confirmed.bundle, awaited))
    if (episode := step.patient.episode) and theirs.episode and patient.encounter:
        others = {log.episode.id for log in (theirs, own) if log.episode} - {episode.id}
        step.record_episode(episode.id, "continued", joins=tuple(sorted(others)))
        if own.episode and own.episode.id != episode.id:
            step.record_episode(own.episode.id, "ended", why="merged")


def _place(step: Step, patient: PatientState) -> Encounter | None:
    mode_of = partial(step.setup.settings.mode_of, at=step.now)

    def silences(present: str | None, unit: str) -> bool:
        return mode_of(unit) not in (Mode.LIVE, mode_of(present))

    if _is_retired(patient):
        return None
    return patient.whereabouts.encounter(patient.id, patient.reads.heard, step.now, silences)


def _is_same_stay(one: Encounter | None, other: Encounter | None) -> bool:
    """Returns whether two Encounters are the same stay.

    If either came from the feed, a shared number or start time decides. Two of FHIR's Encounters
    may share an account number, so between those only the id decides.
    """
    if one and other and (is_from_feed(one.id) or is_from_feed(other.id)):
        return bool({*one.numbers} & {*other.numbers}) or one.start == other.start
    return bool(one and other and one.id == other.id)


def _is_admission_from(stay: Encounter, visit: Encounter) -> bool:
    """Returns whether `stay` is the inpatient admission that followed an emergency `visit`.

    A gap is allowed, because the emergency visit may be closed some time before the inpatient
    Encounter is opened.
    """
    if not (visit.emergency and visit.end and stay.start) or stay.emergency:
        return False
    return stay.start <= visit.end + SAME_ADMISSION


def _is_retired(patient: PatientState) -> bool:
    return bool(patient.merged_into or (patient.profile and patient.profile.deceased))


def _record(step: Step, event: Literal["admitted", "transferred", "left"], on: Encounter) -> None:
    patient_id = step.patient.id
    step.record(PatientMoved(event=event, patient_id=patient_id, encounter=on.id, unit=on.unit))
