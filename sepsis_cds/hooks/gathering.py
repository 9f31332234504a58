"""Bringing the store up to date for a call: from prefetch first, then from the EHR."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from threading import Semaphore

from cds_hooks.prefetch import Prefetch, read_prefetch
from cds_hooks.requests import Call
from fhir_adapter.census import has_fresh_vitals
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from fhir_adapter.pacing import Deadline
from fhir_adapter.patients import UNKNOWN, Encounter, Patient, admitted, read_encounter
from fhir_adapter.places import Places
from sepsis_cds.config.settings import Settings
from sepsis_cds.state import corrections
from sepsis_cds.state.events import ChartRead, Doubted, Event, Identified, Located
from sepsis_cds.state.locating import ask_admission
from sepsis_cds.state.reads import gap_at, gap_of_read
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import PatientState, patients, readings
from sepsis_engine.finding import Gap

_TimeLeft = Callable[[], float]
_ASKING_AT_ONCE, _WAIT_TO_ASK = 4, 0.25


class NoDataError(Exception):
    """The call brought too little, and the EHR could not supply the rest."""


@dataclass(frozen=True)
class Gatherer:
    settings: Settings
    runner: Runner
    ehr: Ehr
    _asking: Semaphore = field(default_factory=lambda: Semaphore(_ASKING_AT_ONCE))

    def gather(self, call: Call) -> tuple[PatientState, bool]:
        """Stores what is known for a call, and returns the patient and whether to assess them."""
        with ExitStack() as place:
            return self._gather(call, self._timer(place))

    def _timer(self, place: ExitStack) -> _TimeLeft:
        """Returns a function that says how many seconds this call may still wait for the EHR.

        Only a few calls may wait at once, so that a slow EHR cannot take all the threads. The
        others are given no time.
        """
        deadline = time.monotonic() + self.settings.polling.hook_deadline_seconds

        @cache
        def may_ask() -> bool:
            if asking := self._asking.acquire(timeout=_WAIT_TO_ASK):
                place.callback(self._asking.release)
            return asking

        return lambda: max(deadline - time.monotonic(), 0) if may_ask() else 0

    def _gather(self, call: Call, time_left: _TimeLeft) -> tuple[PatientState, bool]:
        prefetch = read_prefetch(call, self.settings.ehr)
        with self.runner.database.reading() as db:
            patient = patients.find(db, call.patient_id)
            patient = patient and patients.survivor(db, patient)
        if patient and not self._from_our_ehr(call) and _contradicts(prefetch.patient, patient):
            raise NoDataError("this patient id means someone else on the configured FHIR server")
        placed = True
        if patient is None or patient.profile is None or patient.encounter is None:
            patient, placed = self._resolve_patient(call, prefetch, patient, time_left)
        elif self._from_our_ehr(call):
            patient = self._follow_transfer(call, prefetch, patient, time_left)

        settings = self.settings
        if not patient.is_watched:
            if placed:
                return patient, False
            # With no word of where the patient is, prefetched results are still worth assessing.
            if any(
                settings.mode_of(name, self.runner.clock()) != settings.mode
                for name in settings.units
            ):
                raise NoDataError(
                    "the mode depends on the unit, and the Encounter could not be had"
                )
        if settings.is_off(patient.unit):
            return patient, False
        return self._update(call, prefetch, patient, time_left), True

    def _from_our_ehr(self, call: Call) -> bool:
        """Returns whether the call names the configured FHIR server, or names none.

        Only the configured server is ever asked for data, and only for such a call.
        """
        named = (call.fhir_server or self.settings.ehr.base_url).rstrip("/")
        return named.casefold() == self.settings.ehr.base_url.casefold()

    def _admission_in(self, prefetch: Prefetch, places: Places) -> Encounter | None:
        ehr = self.settings.ehr
        now = self.runner.clock()
        places = places.knowing(prefetch.locations)
        sent = (read_encounter(resource, ehr.zone, places) for resource in prefetch.encounters)
        found = admitted(filter(None, sent), ehr.encounter_classes, now)
        if found and found.status == UNKNOWN:
            return found if has_fresh_vitals(prefetch.observations, ehr, now) else None
        return found

    def _places(self, call: Call, time_left: _TimeLeft) -> Places:
        if self._from_our_ehr(call):
            return self.ehr.encounters.places(Deadline(time_left() / 2, urgent=True))
        return Places(self.settings.named_units)

    def _follow_transfer(
        self, call: Call, prefetch: Prefetch, patient: PatientState, time_left: _TimeLeft
    ) -> PatientState:
        """Applies a transfer that the call's prefetch shows, and returns the patient's state.

        A chart is often opened on the new unit, whose mode may differ, before a poll sees the move.
        """
        held = patient.whereabouts.found or patient.encounter
        named = self._admission_in(prefetch, Places())
        if not (held and named) or named.where == held.where:
            return patient
        sent = self._admission_in(prefetch, self._places(call, time_left))
        if not (sent and sent.unit and sent.settled) or sent.unit == held.unit:
            return patient
        if sent.start and held.start and sent.start < held.start:
            return patient
        return self.runner.commit(patient.key, Located(sent, self.runner.clock()))

    def _resolve_patient(
        self, call: Call, prefetch: Prefetch, known: PatientState | None, time_left: _TimeLeft
    ) -> tuple[PatientState, bool]:
        """Identifies a patient who is not being monitored yet, and starts if they are admitted.

        Returns their state, and whether it is known where they are.
        """
        profile = prefetch.patient or (known.profile if known else None)
        encounter = self._admission_in(prefetch, self._places(call, time_left))
        placed = bool(prefetch.encounters)
        if self._from_our_ehr(call) and (not encounter or not profile or profile.replaced_by):
            with suppress(EhrError):
                profile = self.ehr.patient(call.patient_id, timeout=time_left())
                former = {call.patient_id, *profile.replaces} - {profile.id}
                encounter = encounter or ask_admission(self.ehr, profile.id, former, time_left())
                placed = True

        if profile is None or not (placed or prefetch.observations):
            if known and known.is_watched:
                return known, False
            raise NoDataError("the patient's record is not in prefetch, and could not be fetched")
        with self.runner.database.writing() as db:
            patient = patients.survivor_of(db, patients.ensure(db, call.patient_id))
        if profile.id not in (call.patient_id, patient.id) and encounter:
            patient = corrections.follow_fhir(self.runner, patient, profile)
        happened: list[Event] = [Identified(profile)] if patient.id == profile.id else []
        if encounter and patient.encounter is None:
            happened.append(Located(encounter, self.runner.clock()))
        return self.runner.commit(patient.key, *happened), placed

    def _update(
        self, call: Call, prefetch: Prefetch, patient: PatientState, time_left: _TimeLeft
    ) -> PatientState:
        now, polling = self.runner.clock(), self.settings.polling
        found = prefetch.observations
        gap = gap_at(patient.reads, now, now, self.settings)
        behind = patient.encounter is None or gap not in (None, Gap.FUTURE_VALUES)
        # A client that cannot reach its own database may send null, as if there were no results.
        complete = prefetch.complete and not (prefetch.blank and patient.revision)
        # If a poll has only just failed, asking again would only keep the clinician waiting.
        tried, error = patient.reads.tried, patient.reads.error
        just_failed = patient.is_watched and error and now - (tried or now) < polling.interval
        if behind and not complete and not just_failed and self._from_our_ehr(call):
            try:
                since = self.runner.observations.window_start(patient, now)
                fetched = self.ehr.observations(patient.id, since, timeout=time_left())
                found, complete = found + fetched.resources, fetched.complete
            except EhrError:
                if not found and tried is None:
                    raise NoDataError(
                        "the Observations are not in prefetch, nor to be had"
                    ) from None
        if not found and not (behind and complete):
            return patient

        with self.runner.database.reading() as db:
            held = readings.digests(
                db, {patient.key: self.runner.observations.window_start(patient, now)}
            )
        batch = self.runner.observations.read(patient, found, held[patient.key])
        if not (batch.results or behind):
            return patient
        with self.runner.transaction([key := patient.key]) as transaction:
            transaction.store({key: replace(batch, second_hand=True)})
            if behind and not (just_failed and not complete):
                transaction.apply(key, ChartRead(now, gap_of_read(complete, self.ehr.http)))
                if patient.encounter and not patient.reads.swept:
                    transaction.apply(key, Doubted())
            transaction.score([key], on_call=True)
        return transaction[key]


def _contradicts(profile: Patient | None, patient: PatientState) -> bool:
    return bool(profile and patient.profile and profile.birth_date != patient.profile.birth_date)
