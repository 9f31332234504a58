"""Faults that the service once had. Each is put back by a patch, to show that the day finds it."""

from dataclasses import replace
from datetime import timedelta

from cds_hooks import warning_log
from cds_hooks.warning_log import WarningLog
from fhir_adapter.hl7v2 import results
from fhir_adapter.hl7v2.datatypes import Times
from fhir_adapter.hl7v2.movements import UNMERGE, VISIT_CHANGES
from fhir_adapter.http import EhrHttp
from sepsis_cds.config.settings import Settings
from sepsis_cds.feed import listener, receiving
from sepsis_cds.feed.items import Item
from sepsis_cds.feed.movements import Movements
from sepsis_cds.monitor import delivery
from sepsis_cds.service import Service
from sepsis_cds.state import bundles, pages, places, scores
from sepsis_cds.store import patients
from sepsis_cds.store.work import SCORE, Work
from sepsis_engine import HOUR, start_of_hour

OLD_FAULTS = {}


def old_fault(put_back):
    OLD_FAULTS[put_back.__name__] = put_back
    return put_back


def put_fault_back(name, patch):
    """The store's cache of parsed states would carry a faulty conclusion into a later day."""
    uncached = [(place, parse.__wrapped__) for place, parse in patients._PARSERS]
    patch.setattr(patients, "_PARSERS", uncached)
    OLD_FAULTS[name](patch)


def wrap(patch, owner, name, wrapper):
    """`wrapper` is given the sound function, and then its arguments."""
    sound = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **named: wrapper(sound, *arguments, **named))


@old_fault
def a_live_feed_stands_in_for_polls(patch):
    patch.setattr(Settings, "poll_slack", property(lambda self: 4 * HOUR * bool(self.feed)))


@old_fault
def a_wrong_clock_goes_unnoticed(patch):
    patch.setattr(EhrHttp, "clocks_differ", False)


@old_fault
def patients_count_as_monitored_while_the_ehr_hangs(patch):
    def hourly(sound, patient, now, setup):
        for kind, work in sound(patient, now, setup):
            yield (
                kind,
                Work(start_of_hour(now) + HOUR) if kind == SCORE and work.due > now else work,
            )

    wrap(patch, scores, "work_owed", hourly)


@old_fault
def an_episode_ends_on_a_unit_that_is_not_live(patch):
    def ending(sound, step):
        sound(step)
        if step.patient.encounter and not step.is_live:
            step.change(WarningLog(spells=step.patient.warnings.spells))

    wrap(patch, places, "settle", ending)


@old_fault
def a_page_is_given_up_after_two_hours(patch):
    def recent(sound, patient, now, setup):
        return [
            page
            for page in sound(patient, now, setup)
            if not page.escalation or now - page.due < 2 * HOUR
        ]

    wrap(patch, pages, "owed", recent)


@old_fault
def a_failed_page_waits_five_minutes(patch):
    patch.setattr(pages, "_LONGEST_RETRY", timedelta(minutes=5))


@old_fault
def a_killed_replicas_page_waits_five_minutes(patch):
    patch.setattr(delivery, "_PAGE_LEASE", timedelta(minutes=5))


@old_fault
def a_page_goes_out_after_its_warning_was_answered(patch):
    def answer(sound, course, given):
        waiting = course.waiting
        sound(course, given)
        course.waiting = waiting

    wrap(patch, warning_log._Course, "answer", answer)


@old_fault
def a_silent_replica_shares_the_work(patch):
    patch.setattr(Service, "_if_leading", lambda self, step: step())


@old_fault
def adt_counts_in_the_order_that_it_arrives(patch):
    def on_arrival(sound, movements, item, now):
        return replace(sound(movements, item, now), at=now, entered=now, start=None)

    wrap(patch, Movements, "_move_in", on_arrival)


@old_fault
def a_cancelled_discharge_loses_the_bundle(patch):
    def erasing(sound, step, encounter):
        step.change(WarningLog() if step.patient.warnings.ended_stay else step.patient.warnings)
        sound(step, encounter)

    wrap(patch, places, "_admit", erasing)


@old_fault
def the_facility_is_dropped(patch):
    wrap(patch, Settings, "unit_coded", lambda sound, settings, code, _: sound(settings, code, ""))


@old_fault
def corrections_of_visits_and_merges_are_dropped(patch):
    patch.setattr(receiving, "_WANTED_ADT", receiving._WANTED_ADT - {*VISIT_CHANGES, UNMERGE})


@old_fault
def a_number_alone_identifies_a_patient(patch):
    patch.setattr(Item, "contradiction", lambda item, records: None)


@old_fault
def a_bare_time_always_takes_the_sites_zone(patch):
    wrap(
        patch,
        Times,
        "of",
        lambda sound, message, zone, near=None: replace(sound(message, zone, near), zone=zone),
    )


@old_fault
def an_order_cancelled_without_its_results_retracts_nothing(patch):
    patch.setattr(results, "WHOLE_ORDER", "nothing")


@old_fault
def idle_connections_lock_out_the_sender(patch):
    def refusing(sound, own, writer):
        return "feed_connections" if len(own._spoke) >= 100 else sound(own, writer)

    wrap(patch, listener.Listener, "_why_refused", refusing)


@old_fault
def a_cut_frame_swallows_the_next(patch):
    def joined(sound, own, frame, whole, writer):
        return sound(own, frame.replace(b"\x0bMSH", b"MSH"), whole, writer)

    wrap(patch, listener.Listener, "_answer", joined)


@old_fault
def a_dismissal_destroys_the_confirmation(patch):
    def answer(sound, course, given):
        sound(course, given)
        course.confirmation = None if given.dismisses else course.confirmation

    wrap(patch, warning_log._Course, "answer", answer)


@old_fault
def a_dose_that_the_ehr_stops_showing_is_due_again(patch):
    patch.setattr(bundles, "updated", lambda held, read, retracted: tuple(read))
