"""Storing the results of ORU messages, many patients' at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection

from cds_hooks.config import Mode
from fhir_adapter.datatypes import LOINC
from fhir_adapter.hl7v2.results import FLOWSHEET, ResultReader
from fhir_adapter.related import Related
from fhir_adapter.results import UNREADABLE, Refusal, Result
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.config.settings import Settings
from sepsis_cds.feed.items import Item
from sepsis_cds.ingest.admissions import Admissions
from sepsis_cds.ingest.feed_health import POLLED_AFTER_A_MISS, stream_of
from sepsis_cds.ingest.observations import Batch, ChartRead, ObservationStore
from sepsis_cds.store import PatientState, feed_counts, inbox, patients
from sepsis_cds.store.inbox import State
from sepsis_cds.store.patients import URGENT
from sepsis_engine import READABLE, Clock
from sepsis_engine.rules import Rules

_SOONER = timedelta(seconds=30)


class Reported(NamedTuple):
    item: Item
    results: list[Result]


@dataclass(frozen=True)
class ResultWriter:
    settings: Settings
    feed: FeedSettings
    clock: Clock
    rules: Rules
    reader: ResultReader
    observations: ObservationStore
    admissions: Admissions

    def concerns_a_stranger(self, item: Item) -> bool:
        patient_class = item.visit.patient_class
        return not patient_class or self.feed.has_a_bed(patient_class)

    def read(self, item: Item, patient: PatientState) -> Reported:
        found = self.reader.observations(item.message, item.segments, item.times)
        reader, related = self.observations.reader, Related(found, self.reader.codes)
        results = (reader.read_version(each, related).result for each in found)
        return Reported(item, [replace(result, patient_id=patient.id) for result in results])

    def store(self, db: Connection, reports: Mapping[int, Sequence[Reported]]) -> None:
        """No two of a patient's messages may name the same result."""
        now, locked = self.clock(), patients.lock_all(db, reports)
        wanted = {key: own for key, own in reports.items() if self._is_wanted(locked[key], own)}
        for state, keys in ((State.USED, wanted), (State.IGNORED, reports.keys() - wanted.keys())):
            inbox.finish(db, [report.item.stored for key in keys for report in reports[key]], state)
        since = {key: self.observations.window_start(locked[key], now) for key in wanted}
        carried = (_carried(report, since[key]) for key, own in wanted.items() for report in own)
        feed_counts.add(db, chain.from_iterable(carried), now)

        reads, due = [], {}
        for key, own in wanted.items():
            patient = self._admitted(db, locked[key], now)
            results = [result for report in own for result in report.results]
            recent = [result for result in results if not _is_older(result, since[key])]
            learned = self._watch(patient, now) | self._proved(patient, recent, now)
            due[key] = now - self._urgency(patient, recent)
            reads.append((patient, ChartRead(Batch(results), learned=learned)))
        revised = self.observations.store(db, reads)
        patients.score_by(db, {key: due[key] for key in revised})

    def _is_wanted(self, patient: PatientState, own: Sequence[Reported]) -> bool:
        """The feed carries the clinics' results too."""
        if patient.encounter:
            return self.settings.mode_of(patient.unit) is not Mode.OFF
        may_be_admitted = (self.concerns_a_stranger(report.item) for report in own)
        return patient.poll_due is not None or any(may_be_admitted)

    def _watch(self, patient: PatientState, now: datetime) -> dict[str, object]:
        """A feed tells only of changes, so a result may be the first news of an admission."""
        if patient.poll_due or (patient.poll_until and now < patient.poll_until):
            return {}
        return {"poll_due": now, "poll_until": now + self.settings.polling.interval}

    def _admitted(self, db: Connection, patient: PatientState, now: datetime) -> PatientState:
        """Their first results must not wait for an EHR that is down."""
        said = patient.whereabouts
        if patient.encounter or not (patient.poll_error and said and said.present):
            return patient
        self.admissions.set_admission(db, patient, None)
        return patients.get(db, patient.key)

    def _proved(
        self, patient: PatientState, results: Sequence[Result], now: datetime
    ) -> dict[str, object]:
        """Whether the feed can stand in for this patient's polls."""
        changes: dict[str, object] = {}
        if any(READABLE[v.variable].bedside for result in results for v in result.values):
            changes["vitals_heard"] = now
        refusals = (refusal for result in results for refusal in result.refusals)
        if polled_for := max(map(self._polled_after, refusals), default=None):
            changes["poll_until"] = max(now + polled_for, patient.poll_until or now)
        return changes

    def _polled_after(self, refusal: Refusal) -> timedelta:
        """FHIR may have the value in a form that can be read."""
        if refusal.variable and refusal.reason in UNREADABLE - {"no_value"}:
            return POLLED_AFTER_A_MISS
        if refusal.variable:
            may_be_ours = refusal.reason == "pending" and not READABLE[refusal.variable].bedside
        else:
            is_local = not refusal.code.startswith((LOINC, FLOWSHEET))
            may_be_ours = refusal.reason == "unmapped_code" and is_local and bool(refusal.unit)
        return 2 * self.settings.polling.interval * may_be_ours

    def _urgency(self, patient: PatientState, results: Sequence[Result]) -> timedelta:
        """When scoring is behind, those go first of whom there may be a new warning."""
        values = [(v.variable, v.value) for result in results for v in result.values]
        flags = {key for value in values for key in self.rules.flags_fed_by(*value)}
        organ = any(self.rules.suggests_organ(*value) for value in values)
        if any(f"flag:{key}" not in patient.paged for key in flags) or (
            organ and not patient.episode
        ):
            return URGENT
        return _SOONER * (organ or any(map(_is_abnormal, values)))


def _is_abnormal(measured: tuple[str, float]) -> bool:
    low, high = READABLE[measured[0]].harmless
    return not low <= measured[1] <= high


def _is_older(result: Result, since: datetime) -> bool:
    return result.time is not None and result.time <= since


def _carried(report: Reported, since: datetime) -> Iterator[feed_counts.Seen]:
    """Values that no score can use say nothing of the feed's health."""
    item, streams = report.item, set()
    for result in report.results:
        for value in result.values:
            if _is_older(result, since):
                yield "too_old", value.variable, item.sent
            else:
                yield "carried", value.variable, item.sent
                streams.add(stream_of(value.variable))
    for stream in streams:
        yield "stream", stream, item.sent
        yield "sender", f"{stream}|{item.message.sender[:100]}", item.sent
