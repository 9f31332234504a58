"""Working through the inbox. Each patient's messages are used in the order that they came."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import takewhile

import structlog

from fhir_adapter.hl7v2.message import FaultyMessageError
from fhir_adapter.hl7v2.movements import EVENTS
from fhir_adapter.hl7v2.results import ResultReader
from fhir_adapter.hl7v2.versions import WHOLE_ORDER
from fhir_adapter.related import Related
from fhir_adapter.results import Result
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.feed.items import Item
from sepsis_cds.feed.matching import next_search
from sepsis_cds.feed.movements import Movements
from sepsis_cds.ingest.feed_health import stream_of
from sepsis_cds.ingest.observations import Batch
from sepsis_cds.state.events import Doubted
from sepsis_cds.state.runner import Runner, Transaction, retry_singly
from sepsis_cds.store import PatientState, feed_counts, identifiers, inbox, patients
from sepsis_cds.store.inbox import MessageState, Waiting
from sepsis_cds.store.work import Priority

_TOGETHER = 100

_log = structlog.get_logger()


@dataclass
class _Round:
    """What one transaction has gathered from its batch of messages so far."""

    transaction: Transaction
    held: set[str]
    """The identifiers whose messages must wait behind one that is held."""
    results: defaultdict[int, list[Result]] = field(default_factory=lambda: defaultdict(list))
    seen: list[feed_counts.Seen] = field(default_factory=list)

    def store_results(self) -> None:
        self.transaction.store({key: Batch(own) for key, own in self.results.items()})
        self.results.clear()


@dataclass(frozen=True)
class InboxJob:
    runner: Runner
    feed: FeedSettings
    movements: Movements
    reader: ResultReader

    def use_next(self) -> bool:
        """Uses a batch of messages, and returns False when no more were waiting."""
        with self.runner.database.reading() as db:
            waiting = inbox.waiting(db, _TOGETHER)
        # A correction changes whom identifiers mean, so it has a transaction to itself.
        batch = list(takewhile(lambda each: not _is_correction(each), waiting)) or waiting[:1]
        if batch:
            retry_singly(self._use, batch, self._set_aside)
        return len(batch) < len(waiting) or len(waiting) == _TOGETHER

    def _use(self, waiting: Sequence[Waiting]) -> None:
        settings = self.runner.setup.settings
        # The EHR's clock is used if ours is wrong. By a clock that is ahead, a time in the hour
        # that repeats when daylight saving ends would be read as the later of the two.
        now = self.movements.http.corrected(self.runner.clock())
        items = [Item.of(each, self.feed.encoding, settings.ehr.zone, now) for each in waiting]
        retired = self.movements.retired(items[0]) if _is_correction(waiting[0]) else None
        named = {each.identifier for each in waiting} | {retired or ""}
        with self.runner.transaction() as transaction:
            db = transaction.db
            if not inbox.take(db, waiting):
                return  # Another replica has dealt with one, so the rest must be read again.
            owners = identifiers.owners(db, named, settings.ehr.mrn_system)
            lives = {name: patients.survivor(db, owner).key for name, owner in owners.items()}
            keys = {*lives.values(), *(owner.key for owner in owners.values())}
            transaction.lock(keys | {o.merged_into for o in owners.values() if o.merged_into})
            owners = {name: transaction[owner.key] for name, owner in owners.items()}
            this = _Round(transaction, inbox.held_among(db, named - owners.keys()))
            states = [self._use_one(this, item, owners, lives, retired) for item in items]
            this.store_results()
            # While the inbox is behind, only urgent values are scored here. The rest wait to be
            # scored in order of priority.
            latest = Priority.URGENT if len(waiting) == _TOGETHER else Priority.ROUTINE
            fresh = [key for key in keys if transaction[key].scores.unscored]
            transaction.score(k for k in fresh if transaction[k].scores.priority <= latest)
            for state in (MessageState.USED, MessageState.IGNORED):
                inbox.finish(
                    db, [w for w, own in zip(waiting, states, strict=True) if own is state], state
                )
            feed_counts.add(db, this.seen, transaction.now)

    def _use_one(
        self,
        this: _Round,
        item: Item,
        owners: Mapping[str, PatientState],
        lives: Mapping[str, int],
        retired: str | None,
    ) -> MessageState:
        transaction = this.transaction
        name = item.stored.identifier
        is_result = item.message.kind == "ORU"
        owner, other = owners.get(name), owners.get(retired or "")
        this.seen += self._noticed(item)
        may_be_in_bed = self.feed.has_a_bed(item.visit.patient_class) is not False
        is_wanted = (
            may_be_in_bed if is_result else other or self.movements.is_worth_looking_up(item)
        )
        # A discharge must wait behind its admission, and a correction behind what it corrects.
        is_behind = retired in this.held
        if not (owner or is_wanted or is_behind or name in this.held):
            return MessageState.IGNORED
        if owner is None or owner.profile is None or is_behind:
            return self._hold(this, item, "unmatched")
        key = lives[name]
        if reason := item.contradiction([owner, transaction[key]]):
            self._doubt(transaction, key)
            return self._hold(this, item, reason)
        if is_result:
            is_used = self._gather(this, item, key, may_be_in_bed)
        elif item.message.event in EVENTS:
            is_used = self.movements.move(transaction, item, key)
        else:
            is_used = self.movements.correct(transaction, item, owner, key, other)
        return MessageState.USED if is_used else MessageState.IGNORED

    def _gather(self, this: _Round, item: Item, key: int, may_be_in_bed: bool) -> bool:
        """Adds a message's results to those to be stored, and returns whether they were wanted.

        The feed also carries results from clinics and from units that are off, which are not
        wanted.
        """
        transaction, observations = this.transaction, self.runner.observations
        patient, now = transaction[key], transaction.now
        is_off = patient.encounter and not self.runner.setup.is_monitored(patient)
        if is_off or not (patient.is_watched or may_be_in_bed):
            return False
        found = self.reader.observations(item.message, item.segments, item.times)
        related = Related(found, self.reader.codes)
        read = (observations.reader.read_version(each, related).result for each in found)
        results = [replace(result, patient_id=patient.id) for result in read]
        # Every version of a result is stored, so an earlier one in this batch is stored before a
        # later one is gathered.
        earlier = {result.id for result in this.results.get(key, ())}
        if earlier and any(r.id in earlier or WHOLE_ORDER in r.id for r in results):
            this.store_results()
        this.results[key] += results
        this.seen += _carried(item, results, observations.window_start(patient, now))
        asked = patient.whereabouts.read
        # A feed tells only of changes, so a result may be the first news of an admission.
        if not (
            patient.is_watched
            or (asked and abs(now - asked) < self.runner.setup.settings.polling.interval)
        ):
            transaction.apply(key, Doubted())
        return True

    def _noticed(self, item: Item) -> Iterator[feed_counts.Seen]:
        visit, settings = item.visit, self.runner.setup.settings
        has_a_bed = self.feed.has_a_bed(visit.patient_class)
        if visit.patient_class and has_a_bed is None:
            yield "unknown_class", visit.patient_class, item.sent
        if item.message.kind == "ADT":
            yield "stream", "adt", item.sent
            if has_a_bed and visit.unit and not settings.unit_coded(visit.unit, visit.facility)[0]:
                yield "unknown_unit", visit.unit_code, item.sent

    def _hold(self, this: _Round, item: Item, reason: str) -> MessageState:
        stored, now = item.stored, this.transaction.now
        inbox.hold(
            this.transaction.db, stored, reason, next_search(stored, now) if stored.reason else now
        )
        this.held.add(stored.identifier)
        return MessageState.HELD

    def _set_aside(self, stored: Waiting) -> None:
        """Sets aside a message that could not be used, with the reason, and has its patient polled.

        It must be called while the exception that the message caused is being handled.
        """
        error = sys.exception()
        reason = error.reason if isinstance(error, FaultyMessageError) else "internal"
        if reason == "internal":
            _log.exception("feed_message_failed")
        mrn_system = self.runner.setup.settings.ehr.mrn_system
        with self.runner.transaction() as transaction:
            if inbox.take(transaction.db, [stored]):
                inbox.set_aside(transaction.db, [stored], reason)
                for owner in identifiers.owners(
                    transaction.db, [stored.identifier], mrn_system
                ).values():
                    transaction.lock([owner.key])
                    self._doubt(transaction, owner.key)

    def _doubt(self, transaction: Transaction, key: int) -> None:
        """Asks for a poll of an admitted patient, to get by FHIR what an unusable message held."""
        if transaction[key].encounter:
            transaction.apply(key, Doubted())


def _is_correction(message: Waiting) -> bool:
    kind, _, event = message.kind.partition("^")
    return kind == "ADT" and event not in EVENTS


def _carried(item: Item, results: Sequence[Result], since: datetime) -> Iterator[feed_counts.Seen]:
    """Yields the counts that a message's results add to the record of the feed's health.

    A value that is too old for any score is counted apart, and is no sign that its stream is live.
    """
    streams = set()
    for result in results:
        is_too_old = result.time is not None and result.time <= since
        for value in result.values:
            yield "too_old" if is_too_old else "carried", value.variable, item.sent
            streams |= set() if is_too_old else {stream_of(value.variable)}
    for stream in streams:
        yield "stream", stream, item.sent
        yield "sender", f"{stream}|{item.message.sender[:100]}", item.sent
