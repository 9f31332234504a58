"""The one way that Observations enter the store, from a poll, from prefetch or from the feed."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import Connection

from fhir_adapter.datatypes import Resource, instant
from fhir_adapter.hl7v2.versions import WHOLE_ORDER, names_of
from fhir_adapter.observations import ObservationReader, observation_id
from fhir_adapter.related import Related, observations_in
from fhir_adapter.results import UNREADABLE, Refusal, Result, is_from_feed, latest
from sepsis_cds.ingest.copies import COPY, MINUTE, counted_once
from sepsis_cds.ingest.versions import (
    future_until,
    in_feed_order,
    new_versions,
    unreadable,
)
from sepsis_cds.metrics import Metrics
from sepsis_cds.scoring.recent import ReadingCache
from sepsis_cds.store import PatientState, patients, readings, refusals
from sepsis_cds.store.artefacts import Artefact
from sepsis_cds.store.assessments import LONGEST_BACKFILL
from sepsis_cds.store.columns import storable
from sepsis_cds.store.facts import UNREADABLE_FOR
from sepsis_cds.store.readings import Digests, ReadingVersion, ReadingVersions, Revision
from sepsis_engine import Clock
from sepsis_engine.clock import CLOCKS_DIFFER

_OTHER_PATIENT = Refusal("other_patient", "its subject is not this patient")


@dataclass(frozen=True)
class Batch:
    results: list[Result] = field(default_factory=list)
    digests: Digests = field(default_factory=dict)
    seen: frozenset[str] = frozenset()
    """The ids of all the Observations that came, whether or not they had changed."""
    whole_window: bool = False
    second_hand: bool = False
    """Whether the batch may have been read before what is already stored, as prefetch may."""


@dataclass(frozen=True)
class ResultsStored:
    """What a batch added to a patient's readings. A field that is None is as it was before."""

    versions: Sequence[ReadingVersion]
    refused: frozenset[str]
    unreadable: Mapping[str, datetime] | None = None
    ahead: Sequence[ReadingVersion] | None = None
    """Every value that is held but does not count yet, because it is dated in the future."""


@dataclass(frozen=True)
class ObservationStore:
    clock: Clock
    metrics: Metrics
    reader: ObservationReader
    mapping: Artefact
    window: timedelta
    is_own_output: Callable[[Resource], bool]
    cache: ReadingCache

    def window_start(self, patient: PatientState, now: datetime) -> datetime:
        """Returns the earliest time that an assessment still to be made can look back to."""
        unscored = min([now, patient.scores.through or now, *patient.scores.missed[:1]])
        return max(unscored if patient.encounter else now, now - LONGEST_BACKFILL) - self.window

    def read(self, patient: PatientState, resources: list[Resource], held: Digests) -> Batch:
        """Reads the new and changed Observations among these resources into a batch.

        Overlapping polls and prefetch mostly repeat what is stored. Those Observations are skipped
        by their digests in `held`, since hashing is cheaper than reading.
        """
        oldest = self.window_start(patient, self.clock())

        def matters(resource: Resource) -> bool:
            """Returns whether a resource could add to or revise the readings in the window.

            Prefetch cannot be limited by date, so most of a long stay's is too old to matter.
            """
            time = instant(resource.get("effectiveDateTime"), self.reader.zone)
            is_recent = time is None or time > oldest
            return is_recent or "contained" in resource or observation_id(resource) in held

        resources = list(filter(matters, resources))
        related, salt = Related(resources, self.reader.codes), self.mapping.hash.encode()
        found = (each for resource in resources for each in observations_in(resource))
        sent = [(observation_id(each), _digest(each, salt), each) for each in found]
        new: Digests = {n: d for n, d, each in sent if d != held.get(n) or related.adds_to(each)}
        # All copies of an Observation are read together, so that the latest wins.
        unread = (each for name, _, each in sent if name in new and not self.is_own_output(each))
        results = latest(self.reader.read_version(each, related) for each in unread)
        return Batch(results, new, frozenset(name for name, _, _ in sent))

    def store(
        self, db: Connection, batches: Sequence[tuple[PatientState, Batch]], now: datetime
    ) -> dict[int, ResultsStored]:
        """Adds the locked patients' new versions. An Observation that a batch lacks is kept."""
        since = {p.key: self.window_start(p, now) for p, _ in batches}
        held = self._revised(db, batches, since)
        new, marks, of_both_routes, refused = {}, {}, {}, list[Refusal]()
        for patient, batch in batches:
            key, own = patient.key, _own(db, patient, batch.results)
            ordered = in_feed_order(own, held[key])
            new[key] = new_versions(ordered, held[key], since[key], now, batch.second_hand)
            is_fed = patient.reads.heard or any(is_from_feed(result.id) for result in own)
            if new[key] and patient.revision and is_fed:
                of_both_routes[key] = {result.id: result for result in ordered}
            met = _refusals_in(own, since[key])
            refused += (refusal for mark, refusal in met.items() if mark not in patient.refused)
            marks[key] = frozenset(met) if batch.whole_window else patient.refused.union(met)
        refusals.count(db, refused, now)
        for refusal in refused:
            self.metrics.refused_readings.labels(refusal.reason).inc()
        earliest = {key: min(v.time for v in new[key]) - MINUTE for key in of_both_routes}
        histories = readings.histories(db, earliest)
        for key, results in of_both_routes.items():
            new[key] = counted_once(new[key], results, histories[key], held[key])
        revisions = (Revision(p.key, p.revision + 1, new[p.key], b.digests) for p, b in batches)
        readings.append(db, revisions, self.mapping.key)
        return {
            p.key: self._stored(db, p, ResultsStored(new[p.key], marks[p.key]), now)
            for p, _ in batches
        }

    def _revised(
        self,
        db: Connection,
        batches: Sequence[tuple[PatientState, Batch]],
        since: Mapping[int, datetime],
    ) -> Mapping[int, ReadingVersions]:
        """Reads the stored versions that the batches may revise. Most results revise none."""
        recent = self.cache.of(db, (p for p, batch in batches if batch.results), since)
        whose, named, is_all = {}, list[str](), False
        for patient, batch in batches:
            names = [name for result in batch.results for name in _names(result)]
            cancels_an_order = any(WHOLE_ORDER in name for name in names)
            own = recent[patient.key].holding(map(storable, names)) if names else []
            if own or cancels_an_order:
                whose[patient.key] = since[patient.key]
                named, is_all = named + own, is_all or cancels_an_order
        return readings.present_versions(db, whose, None if is_all else named)

    def held(self, db: Connection, patient: PatientState, now: datetime) -> list[ReadingVersion]:
        """Returns the latest version of every reading in the patient's window, counted or not."""
        since = self.window_start(patient, now)
        return list(readings.versions(db, patient.key, patient.revision, since).values())

    def in_force(
        self, db: Connection, patient: PatientState, now: datetime
    ) -> list[ReadingVersion]:
        """Returns the versions in the window that have not been refused, corrected or retracted."""
        return [each for each in self.held(db, patient, now) if each.refusal in (None, COPY)]

    def disown(
        self, db: Connection, patient: PatientState, values: Iterable[ReadingVersion], now: datetime
    ) -> ResultsStored:
        """Voids values that were another patient's. A poll restores any that FHIR still gives."""
        void = [
            ReadingVersion(
                v.observation, v.variable, None, v.time, None, None, now, refusal="other_patient"
            )
            for v in values
        ]
        readings.append(
            db, [Revision(patient.key, patient.revision + 1, void, {})], self.mapping.key
        )
        return self._stored(db, patient, ResultsStored(void, patient.refused), now)

    def _stored(
        self, db: Connection, patient: PatientState, stored: ResultsStored, now: datetime
    ) -> ResultsStored:
        new, reads, revision = stored.versions, patient.reads, patient.revision + 1
        self.metrics.see_values((v.variable, v.value) for v in new if v.value is not None)
        if new and (reads.unreadable or any(version.refusal in UNREADABLE for version in new)):
            recent = readings.versions(db, patient.key, revision, now - UNREADABLE_FOR)
            stored = replace(stored, unreadable=unreadable(recent.values()))
        # Stored values can also come to be dated in the future, if our clock is set back.
        lies_ahead = any(at > now + CLOCKS_DIFFER for at in patient.scores.known)
        if lies_ahead or reads.future_until or future_until(new, now, self.window):
            held = readings.versions(db, patient.key, revision, now - self.window).values()
            ahead = [each for each in held if each.value is not None and each.known > now]
            stored = replace(stored, ahead=ahead)
        return stored


def _refusals_in(results: list[Result], since: datetime) -> dict[str, Refusal]:
    return {
        _mark(result, refusal): refusal
        for result in results
        if result.time is None or result.time > since
        for refusal in result.refusals
    }


def _names(result: Result) -> Sequence[str]:
    return names_of(result) if is_from_feed(result.id) else [result.id]


def _own(db: Connection, patient: PatientState, results: list[Result]) -> list[Result]:
    if all(result.patient_id == patient.id for result in results):
        return results
    return own_results(results, {patient.id, *patients.former_ids(db, [patient])[patient.key]})


def _digest(resource: Resource, mapping: bytes) -> int:
    """Returns the hash by which an unchanged Observation is recognised.

    It covers the mapping too, because a new mapping may read the same Observation differently.
    """
    return int.from_bytes(
        hashlib.sha256(mapping + msgspec.json.encode(resource)).digest()[:8], signed=True
    )


def own_results(results: Iterable[Result], patient_ids: Collection[str]) -> list[Result]:
    """Returns the results, with those about any other patient turned into refusals.

    Such a refusal also voids what the same Observation gave before.
    """
    return [
        result
        if result.patient_id in patient_ids or not (result.values or result.patient_id)
        else replace(result, values=(), refusals=(_OTHER_PATIENT,))
        for result in results
    ]


def _mark(result: Result, refusal: Refusal) -> str:
    same = ascii((result.id, refusal.reason, refusal.code))
    return hashlib.blake2b(same.encode(), digest_size=5).hexdigest()
