"""The one way that Observations enter the store, from a poll or from prefetch."""

import hashlib
import marshal
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from fhir_adapter.client import Resource
from fhir_adapter.datatypes import instant
from fhir_adapter.observations import ObservationReader, observation_id
from fhir_adapter.related import Related, observations_in
from fhir_adapter.results import UNREADABLE, Refusal, Result, latest
from sepsis_cds.ingest.versions import new_versions, unreadable
from sepsis_cds.metrics import Metrics
from sepsis_cds.store import Database, PatientState, patients, readings, refusals
from sepsis_cds.store.artefacts import Artefact
from sepsis_cds.store.patients import UNREADABLE_FOR
from sepsis_cds.trail import Chain, Entry, seals
from sepsis_cds.trail.events import PollChanged
from sepsis_engine import HOUR, Clock

_WITHOUT_REFERENCES = 2
"""The last version of marshal in which equal values always give equal bytes."""
_OTHER_PATIENT = Refusal("other_patient", "its subject is not this patient")


@dataclass(frozen=True)
class Batch:
    results: list[Result]
    digests: Mapping[str, int]
    """By Observation."""
    seen: frozenset[str]
    """Every Observation that came, changed or not."""
    whole_window: bool = False
    second_hand: bool = False
    """Prefetch may have been read before what we hold."""


@dataclass(frozen=True)
class ObservationStore:
    database: Database
    chain: Chain
    clock: Clock
    metrics: Metrics
    reader: ObservationReader
    mapping: Artefact
    window: timedelta
    is_own_output: Callable[[Resource], bool]

    def window_start(self, patient: PatientState, now: datetime) -> datetime:
        """The earliest time that an assessment still to be made can look back to."""
        unscored = patient.scored_through if patient.encounter else None
        return min(now, unscored or now) - self.window

    def read_batch(self, resources: list[Resource], held: Mapping[str, int | None]) -> Batch:
        """Overlaps and prefetch mostly repeat what is held, and hashing is cheaper than reading."""
        related, salt = Related(resources), self.mapping.hash
        found = (each for resource in resources for each in observations_in(resource))
        sent = [(observation_id(each), _digest(each, salt), each) for each in found]
        new = {n: d for n, d, each in sent if d != held.get(n) or related.adds_to(each)}
        # All copies of an Observation are read together, so that the latest wins.
        unread = (each for name, _, each in sent if name in new and not self.is_own_output(each))
        results = latest(self.reader.read_version(each, related) for each in unread)
        return Batch(results, new, frozenset(name for name, _, _ in sent))

    def read_unseen(
        self, patient: PatientState, resources: list[Resource], since: datetime
    ) -> Batch:
        """Prefetch cannot be limited by date, so most of a long stay's is too old to matter."""
        with self.database.reading() as db:
            held = readings.digests(db, patient, since)
        oldest = self.window_start(patient, self.clock())

        def matters(resource: Resource) -> bool:
            if "contained" in resource or observation_id(resource) in held:
                return True
            time = instant(resource.get("effectiveDateTime"), self.reader.zone)
            return time is None or time > oldest

        return self.read_batch(list(filter(matters, resources)), held)

    def store_observations(
        self, db: Connection, patient: PatientState, batch: Batch
    ) -> list[Entry]:
        """Adds new versions of readings. An Observation that the batch lacks is left alone.

        The patient must be locked, and the entries audited before the commit.
        """
        if not (batch.results or batch.whole_window):
            return []
        now = self.clock()
        since = self.window_start(patient, now)
        ids = {patient.id}
        if any(result.patient_id != patient.id for result in batch.results):
            ids |= patients.former_ids(db, patient)
        own = own_results(batch.results, ids)
        held = readings.versions(db, patient.key, patient.revision, since, of=[r.id for r in own])
        new = new_versions(own, held, since, now, batch.second_hand)
        readings.append(db, patient, new, batch.digests, self.mapping.key)
        if patient.unreadable or any(version.refusal in UNREADABLE for version in new):
            recent = readings.versions(db, patient.key, patient.revision + 1, now - UNREADABLE_FOR)
            times = {name: time.timestamp() for name, time in unreadable(recent.values()).items()}
            patients.change(db, patient.key, unreadable=times)

        met = {
            _mark(result, refusal): refusal
            for result in own
            if result.time is None or result.time > since
            for refusal in result.refusals
        }
        refused = [refusal for mark, refusal in met.items() if mark not in patient.refused]
        refusals.count(db, refused, now)
        for refusal in refused:
            self.metrics.refused_readings.labels(refusal.reason).inc()
        self.metrics.see_values((v.variable, v.value) for v in new if v.value is not None)
        marks = set(met) if batch.whole_window else patient.refused.union(met)
        if marks != patient.refused:
            patients.change(db, patient.key, refused=sorted(marks))
        return seals.of_readings(patient, new, self.mapping.hash)

    def note_read(
        self,
        db: Connection,
        patient: PatientState,
        began: datetime,
        error: str | None,
        entries: Sequence[Entry] = (),
        **learned: object,
    ) -> PatientState:
        """Records how a read of the chart went. It comes last, with the patient locked."""
        self.metrics.polls.labels(error or "ok").inc()
        # New values go ahead of those who are only due on the hour.
        now = self.clock()
        score_due = now - HOUR if entries else now
        if error != patient.poll_error:
            changed = PollChanged(event="poll_failed" if error else "poll_recovered", error=error)
            entries = [*entries, Entry(changed, patient.key)]
        patient = patients.changed(
            db,
            patient.key,
            poll_tried=began,
            polled=patient.polled if error else began,
            poll_error=error,
            score_due=score_due if patient.encounter else None,
            **learned,
        )
        self.chain.append(db, now, entries)
        return patient


def _digest(resource: Resource, mapping: str) -> int:
    """A new mapping may read the same Observation differently."""
    content = marshal.dumps((mapping, resource), _WITHOUT_REFERENCES)
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def own_results(results: Iterable[Result], patient_ids: Collection[str]) -> list[Result]:
    """Another patient's Observation becomes a refusal, which also voids what it gave before."""
    return [
        result
        if result.patient_id in patient_ids or not (result.values or result.patient_id)
        else replace(result, values=(), refusals=(_OTHER_PATIENT,))
        for result in results
    ]


def _mark(result: Result, refusal: Refusal) -> str:
    same = ascii((result.id, refusal.reason, refusal.code))
    return hashlib.blake2b(same.encode(), digest_size=5).hexdigest()
