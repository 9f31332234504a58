"""Working through the inbox. Each patient's messages are used in the order that they came."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from fhir_adapter.hl7v2.datatypes import birth_date
from fhir_adapter.hl7v2.message import FaultyMessageError
from fhir_adapter.hl7v2.movements import EVENTS
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.config.settings import Settings
from sepsis_cds.feed.items import Item
from sepsis_cds.feed.matching import next_search
from sepsis_cds.feed.movements import Movements
from sepsis_cds.feed.results import Reported, ResultWriter
from sepsis_cds.ingest.feed_health import POLLED_AFTER_A_MISS
from sepsis_cds.store import Database, PatientState, feed_counts, identifiers, inbox, patients
from sepsis_cds.store.inbox import State, Waiting
from sepsis_engine import Clock

_TOGETHER = 100

_log = structlog.get_logger()


class _OvertakenError(Exception):
    """Another replica has dealt with a message, so what follows it must be read again."""


@dataclass(frozen=True)
class _Gathered:
    """By patient, what can share a transaction. Nobody has both results and a move here."""

    reports: defaultdict[int, list[Reported]] = field(default_factory=lambda: defaultdict(list))
    moves: dict[int, Item] = field(default_factory=dict)


@dataclass(frozen=True)
class InboxJob:
    settings: Settings
    feed: FeedSettings
    database: Database
    clock: Clock
    movements: Movements
    results: ResultWriter
    held: threading.Event
    """Rung when a patient must be searched for."""
    used: Callable[[], None]

    def use_next(self) -> bool:
        """False when no more are waiting than one step takes."""
        with self.database.reading() as db:
            waiting = inbox.waiting(db, _TOGETHER)
        if waiting:
            with suppress(_OvertakenError):
                self._each_if_need_be(waiting)
            self.used()
        return len(waiting) == _TOGETHER

    def _each_if_need_be(self, waiting: Sequence[Waiting]) -> None:
        try:
            self._use(waiting)
        except (OperationalError, _OvertakenError):
            raise
        except Exception as error:
            if len(waiting) > 1:
                for message in waiting:
                    with suppress(_OvertakenError):
                        self._each_if_need_be([message])
            elif isinstance(error, FaultyMessageError):
                self._set_aside(waiting[0], error.reason)
            else:
                _log.exception("feed_message_failed")
                self._set_aside(waiting[0], "internal")

    def _use(self, waiting: Sequence[Waiting]) -> None:
        owners, gathered, ignored = self._owners(waiting), _Gathered(), []
        held = self._held_among({message.identifier for message in waiting} - owners.keys())
        for stored in waiting:
            if stored.reason == "too_large":
                self._set_aside(stored, stored.reason)
                continue
            item = Item.of(stored, self.feed.encoding, self.settings.ehr.zone)
            owner = owners.get(stored.identifier)
            use = self.results if item.message.kind == "ORU" else self.movements
            # A discharge must wait behind its admission.
            if not (owner or stored.identifier in held or use.concerns_a_stranger(item)):
                ignored.append(item)
            elif not (patient := self._matched(item, owner)):
                held.add(stored.identifier)
            elif item.message.kind == "ORU" or item.message.event in EVENTS:
                self._gather(gathered, item, patient)
            else:
                self._store(gathered)
                merged = self.movements.merge(item, patient)
                with self._taking([stored]) as db:
                    self._finish(db, [item], merged)
                owners = self._owners(waiting)
        self._store(gathered)
        if ignored:
            with self._taking([item.stored for item in ignored]) as db:
                self._finish(db, ignored, used=False)

    def _owners(self, waiting: Sequence[Waiting]) -> dict[str, PatientState]:
        with self.database.reading() as db:
            named = {message.identifier for message in waiting}
            return identifiers.owners(db, named, self.settings.ehr.mrn_system)

    def _held_among(self, strangers: set[str]) -> set[str]:
        with self.database.reading() as db:
            return inbox.held_among(db, strangers) if strangers else set()

    def _matched(self, item: Item, owner: PatientState | None) -> PatientState | None:
        """If nobody, the message has been held."""
        if owner is None or owner.profile is None:
            self._hold(item.stored, "unmatched")
            return None
        patient = owner
        if owner.merged_into:
            with self.database.reading() as db:
                patient = patients.survivor(db, owner)
        on_record = {p.profile.birth_date for p in (owner, patient) if p.profile} - {None}
        if (born := birth_date(item.segments[0])) and on_record and born not in on_record:
            self._hold(item.stored, "birth_date_differs")
            self._poll(patient)
            return None
        return patient

    def _gather(self, gathered: _Gathered, item: Item, patient: PatientState) -> None:
        key, earlier = patient.key, gathered.reports.get(patient.key, [])
        report = self.results.read(item, patient) if item.message.kind == "ORU" else None
        if key in gathered.moves or (_revises(report, earlier) if report else earlier):
            self._store(gathered)
        if report:
            gathered.reports[key].append(report)
        else:
            gathered.moves[key] = item

    def _store(self, gathered: _Gathered) -> None:
        if reports := gathered.reports:
            with self._taking([r.item.stored for own in reports.values() for r in own]) as db:
                self.results.store(db, reports)
            reports.clear()
            self.used()
        if moves := gathered.moves:
            with self._taking([item.stored for item in moves.values()]) as db:
                locked = patients.lock_all(db, moves)
                used = {k: self.movements.apply(db, item, locked[k]) for k, item in moves.items()}
                for outcome in set(used.values()):
                    self._finish(db, [moves[k] for k in moves if used[k] == outcome], outcome)
            moves.clear()

    def _finish(self, db: Connection, items: Sequence[Item], used: bool) -> None:
        inbox.finish(db, [item.stored for item in items], State.USED if used else State.IGNORED)
        sent = (item.sent for item in items if item.message.kind == "ADT")
        feed_counts.add(db, (("stream", "adt", at) for at in sent), self.clock())

    def _hold(self, stored: Waiting, reason: str) -> None:
        now = self.clock()
        with self._taking([stored]) as db:
            inbox.hold(db, stored, reason, next_search(stored, now) if stored.reason else now)
        self.held.set()

    def _set_aside(self, stored: Waiting, reason: str) -> None:
        with self._taking([stored]) as db:
            inbox.set_aside(db, [stored], reason)
        for owner in self._owners([stored]).values():
            self._poll(owner)

    def _poll(self, patient: PatientState) -> None:
        """What the message held must come by FHIR."""
        with self.database.writing_one() as db:
            patients.change(db, patient.key, poll_until=self.clock() + POLLED_AFTER_A_MISS)

    @contextmanager
    def _taking(self, messages: Sequence[Waiting]) -> Iterator[Connection]:
        with self.database.writing() as db:
            if not inbox.take(db, messages):
                raise _OvertakenError
            yield db


def _revises(report: Reported, earlier: Sequence[Reported]) -> bool:
    named = {result.id for result in report.results}
    return any(result.id in named for each in earlier for result in each.results)
