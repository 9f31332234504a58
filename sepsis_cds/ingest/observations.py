"""The one way that Observations enter the store, from a poll or from prefetch."""

import hashlib
import marshal
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import NamedTuple

from sqlalchemy import Connection

from fhir_adapter.datatypes import Resource, instant
from fhir_adapter.hl7v2.versions import names_of
from fhir_adapter.observations import ObservationReader, observation_id
from fhir_adapter.related import Related, observations_in
from fhir_adapter.results import UNREADABLE, Refusal, Result, is_from_feed, latest
from sepsis_cds.ingest.copies import COPY, MINUTE, counted_once
from sepsis_cds.ingest.versions import (
    as_results,
    future_until,
    in_feed_order,
    new_versions,
    unreadable,
)
from sepsis_cds.metrics import Metrics
from sepsis_cds.store import Database, PatientState, patients, readings, refusals
from sepsis_cds.store.artefacts import Artefact
from sepsis_cds.store.assessments import LONGEST_BACKFILL
from sepsis_cds.store.patients import UNREADABLE_FOR, Changes
from sepsis_cds.store.readings import Digests, ReadingVersions, Revision
from sepsis_cds.trail import Chain, Entry, seals
from sepsis_cds.trail.events import PollChanged
from sepsis_engine import HOUR, Clock

_WITHOUT_REFERENCES = 2
"""The last version of marshal in which equal values always give equal bytes."""
_OTHER_PATIENT = Refusal("other_patient", "its subject is not this patient")


@dataclass(frozen=True)
class Batch:
    results: list[Result] = field(default_factory=list)
    digests: Digests = field(default_factory=dict)
    seen: frozenset[str] = frozenset()
    """Every Observation that came, changed or not."""
    whole_window: bool = False
    second_hand: bool = False
    """It may have been read before what we hold, as prefetch may."""


class ChartRead(NamedTuple):
    """What one read of a chart brought."""

    batch: Batch = Batch()
    began: datetime | None = None
    """None unless it counts as a poll."""
    error: str | None = None
    learned: Mapping[str, object] = MappingProxyType({})
    """New values for the patient's row."""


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
        unscored = (patient.missed_since or patient.scored_through) if patient.encounter else None
        return max(min(now, unscored or now), now - LONGEST_BACKFILL) - self.window

    def read_batch(self, resources: list[Resource], held: Mapping[str, int | None]) -> Batch:
        """Overlaps and prefetch mostly repeat what is held, and hashing is cheaper than reading."""
        related, salt = Related(resources, self.reader.codes), self.mapping.hash
        found = (each for resource in resources for each in observations_in(resource))
        sent = [(observation_id(each), _digest(each, salt), each) for each in found]
        new: Digests = {n: d for n, d, each in sent if d != held.get(n) or related.adds_to(each)}
        # All copies of an Observation are read together, so that the latest wins.
        unread = (each for name, _, each in sent if name in new and not self.is_own_output(each))
        results = latest(self.reader.read_version(each, related) for each in unread)
        return Batch(results, new, frozenset(name for name, _, _ in sent))

    def read_unseen(self, patient: PatientState, resources: list[Resource], held: Digests) -> Batch:
        """Prefetch cannot be limited by date, so most of a long stay's is too old to matter."""
        oldest = self.window_start(patient, self.clock())

        def matters(resource: Resource) -> bool:
            if "contained" in resource or observation_id(resource) in held:
                return True
            time = instant(resource.get("effectiveDateTime"), self.reader.zone)
            return time is None or time > oldest

        return self.read_batch(list(filter(matters, resources)), held)

    def store(
        self, db: Connection, reads: Sequence[tuple[PatientState, ChartRead]]
    ) -> dict[int, Revision]:
        """Adds new versions of readings, and records how each read went.

        An Observation that a batch lacks is left alone. The patients must be locked, and this
        comes last in its transaction.
        """
        now = self.clock()
        since = {p.key: self.window_start(p, now) for p, read in reads if read.batch.results}
        named = {name for _, read in reads for r in read.batch.results for name in _names(r)}
        held = readings.present_versions(
            db, {p.key: since[p.key] for p, _ in reads if p.revision and p.key in since}, named
        )
        changes: Changes = {patient.key: dict(read.learned) for patient, read in reads}
        revisions, of_both_routes, refused = {}, {}, list[Refusal]()
        for patient, (batch, *_) in reads:
            start, own = self.window_start(patient, now), _own(db, patient, batch.results)
            ordered = in_feed_order(own, held[patient.key])
            if new := new_versions(ordered, held[patient.key], start, now, batch.second_hand):
                revisions[patient.key] = Revision(
                    patient.key, patient.revision + 1, new, batch.digests
                )
                if any(is_from_feed(result.id) for result in own):
                    changes[patient.key]["heard"] = now
                if patient.revision and (patient.heard or "heard" in changes[patient.key]):
                    of_both_routes[patient.key] = {result.id: result for result in ordered}
            met = _refusals_in(own, start)
            refused += (refusal for mark, refusal in met.items() if mark not in patient.refused)
            marks = set(met) if batch.whole_window else patient.refused.union(met)
            if marks != patient.refused:
                changes[patient.key]["refused"] = sorted(marks)
        self._count(db, refused, now)
        revisions |= _counted_once(db, revisions, of_both_routes, held)
        readings.append(db, revisions.values(), self.mapping.key)

        entries = []
        for patient, read in reads:
            if revision := revisions.get(patient.key):
                changes[patient.key] |= self._revised(db, patient, revision, now)
                entries += seals.of_readings(patient, revision.versions, self.mapping.hash)
            # Values that are held can come to lie ahead too, if our clock is set back.
            new = revision.versions if revision else []
            if (
                read.batch.whole_window
                or (new and patient.future_until)
                or future_until(new, now, self.window)
            ):
                ahead = readings.versions(db, patient.key, patient.revision + 1, now).values()
                changes[patient.key]["future_until"] = future_until(ahead, now, self.window)
            if read.began:
                changes[patient.key] |= _polled(patient, read, now, revision is not None)
                self.metrics.polls.labels(read.error or "ok").inc()
                if read.error != patient.poll_error:
                    changed = PollChanged(
                        event="poll_failed" if read.error else "poll_recovered", error=read.error
                    )
                    entries.append(Entry(changed, patient.key))
        patients.change_all(db, changes)
        self.chain.append(db, now, entries)
        return revisions

    def carry_over(self, db: Connection, gone: PatientState, survivor: PatientState) -> None:
        """After a merge. FHIR can be read afresh, but the feed will not send its results again."""
        since = self.window_start(gone, self.clock())
        theirs = readings.versions(db, gone.key, gone.revision, since).values()
        counted = (v for v in theirs if is_from_feed(v.observation) and v.refusal in (None, COPY))
        if results := as_results(survivor.id, counted):
            self.store(db, [(survivor, ChartRead(Batch(results)))])

    def _revised(
        self, db: Connection, patient: PatientState, revision: Revision, now: datetime
    ) -> dict[str, object]:
        new, changes = revision.versions, dict[str, object](revision=revision.number)
        self.metrics.see_values((v.variable, v.value) for v in new if v.value is not None)
        if patient.unreadable or any(version.refusal in UNREADABLE for version in new):
            recent = readings.versions(db, patient.key, revision.number, now - UNREADABLE_FOR)
            changes["unreadable"] = {
                n: t.timestamp() for n, t in unreadable(recent.values()).items()
            }
        return changes

    def _count(self, db: Connection, refused: list[Refusal], now: datetime) -> None:
        refusals.count(db, refused, now)
        for refusal in refused:
            self.metrics.refused_readings.labels(refusal.reason).inc()


def _refusals_in(results: list[Result], since: datetime) -> dict[str, Refusal]:
    return {
        _mark(result, refusal): refusal
        for result in results
        if result.time is None or result.time > since
        for refusal in result.refusals
    }


def _names(result: Result) -> Sequence[str]:
    return names_of(result) if is_from_feed(result.id) else [result.id]


def _counted_once(
    db: Connection,
    revisions: Mapping[int, Revision],
    results: Mapping[int, Mapping[str, Result]],
    held: Mapping[int, ReadingVersions],
) -> dict[int, Revision]:
    new = {key: revisions[key].versions for key in results}
    histories = readings.histories(
        db, {key: min(version.time for version in own) - MINUTE for key, own in new.items()}
    )
    return {
        key: revisions[key]._replace(
            versions=counted_once(own, results[key], histories[key], held[key])
        )
        for key, own in new.items()
    }


def _polled(patient: PatientState, read: ChartRead, now: datetime, news: bool) -> dict[str, object]:
    assert read.began
    # A slow sweep may end after a poll that began later.
    tried, polled = (
        then if then and read.began < then <= now else read.began
        for then in (patient.poll_tried, patient.polled)
    )
    # A read dated by a clock that was ahead must not vouch for the hours until then.
    misdated = {name: None for name in ("polled", "swept") if (getattr(patient, name) or now) > now}
    return {
        **(misdated if read.error else {"polled": polled}),
        **({"fed": None} if patient.fed else {}),
        "poll_tried": tried,
        "poll_error": read.error,
        # New values go ahead of those who are only due on the hour.
        "score_due": (now - HOUR if news else now) if patient.encounter else None,
    }


def _own(db: Connection, patient: PatientState, results: list[Result]) -> list[Result]:
    if all(result.patient_id == patient.id for result in results):
        return results
    return own_results(results, {patient.id, *patients.former_ids(db, [patient])[patient.key]})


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
