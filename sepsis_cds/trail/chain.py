"""The keyed hash chain. Each record's seal covers the seal before it."""

import hashlib
import hmac
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.store import Database, audit_records
from sepsis_cds.store.audit_records import Head
from sepsis_cds.store.columns import storable
from sepsis_cds.trail.events import Event, KeyHandedOver, compact_json


@dataclass(frozen=True)
class Entry:
    """An event to be recorded, and whom it concerns."""

    event: Event
    patient: int | None = None
    user_id: str | None = None
    card: str | None = None


@dataclass(frozen=True)
class AuditRecord:
    """An entry as it is stored and sealed."""

    seq: int
    at: datetime
    kind: str
    patient: int | None
    user_id: str | None
    card: str | None
    body: str
    key_id: str


_CONTENT = attrgetter(*(field.name for field in fields(AuditRecord)))


def key_id(key: bytes) -> str:
    return hmac.new(key, b"key id", hashlib.sha256).hexdigest()[:8]


def read_keys(paths: Iterable[Path]) -> dict[str, bytes]:
    return {key_id(key): key for key in map(read_secret, paths)}


def seal(key: bytes, previous: bytes, record: AuditRecord) -> bytes:
    content = compact_json(_CONTENT(record)).encode()
    return hmac.digest(key, previous + content, "sha256")


def head_tag(key: bytes, mac: bytes) -> bytes:
    """Returns the tag that follows the last seal in the head row, to vouch for the trail's end.

    The tag is in no record, so whoever cuts the trail short cannot make a valid head for it.
    """
    return hmac.digest(key, b"head" + mac, "sha256")


def tag_digest(tag: bytes) -> str:
    """Returns a digest of a head's tag that is safe to record.

    The tag itself would let a reader cut the trail back to that head.
    """
    return hashlib.sha256(tag).hexdigest()


SEAL_BYTES = 32
_LONGEST_TURN_SECONDS = 0.5


class Chain:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._key_id = key_id(key)
        self._last: Head | None = None
        """The head as this process last left it. It is only a guess, which the database checks."""
        self._turn, self._turn_ends = threading.Lock(), 0.0

    def append(self, db: Connection, at: datetime, entries: Sequence[Entry]) -> None:
        """Seals the entries and adds them to the trail, in the caller's transaction.

        Call it last in the transaction, because every other writer waits from here until the
        commit.
        """
        if entries and not self._follow_last(db, at, entries):
            rows, head_mac = self._sealed(audit_records.head(db, lock=True), at, entries)
            audit_records.add(db, rows, head_mac)
            self._last = Head(rows[-1]["seq"], head_mac)

    def commit(self, db: Connection, at: datetime, entries: Sequence[Entry]) -> None:
        """Appends the entries, and commits the caller's transaction."""
        with self._in_turn() if entries else nullcontext():
            self.append(db, at, entries)
            db.commit()

    def commit_alone(self, database: Database, at: datetime, entry: Entry) -> None:
        """Appends a record that goes with no other write, as most hook calls' records do."""
        if self._last and not database.is_sqlite:
            with database.writing_one() as db, self._in_turn():
                if self._follow_last(db, at, [entry]):
                    return
        with database.writing() as db:
            self.commit(db, at, [entry])

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """Makes this process's threads commit one by one, so that each guesses the head right.

        The turn only saves work, so nobody waits for a thread that has hung on its connection.
        """
        is_overdue = self._turn.locked() and time.monotonic() > self._turn_ends
        has_turn = not is_overdue and self._turn.acquire(timeout=_LONGEST_TURN_SECONDS)
        if has_turn:
            self._turn_ends = time.monotonic() + _LONGEST_TURN_SECONDS
        try:
            yield
        finally:
            if has_turn:
                self._turn.release()

    def _follow_last(self, db: Connection, at: datetime, entries: Sequence[Entry]) -> bool:
        """Adds a single record in one round trip, if nobody else has added one since our last."""
        if len(entries) > 1 or db.dialect.name == "sqlite" or not (last := self._last):
            return False
        (row,), head_mac = self._sealed(last, at, entries)
        is_added = audit_records.add_if_next(db, last, row, head_mac)
        self._last = Head(row["seq"], head_mac) if is_added else None
        return is_added

    def _sealed(
        self, head: Head | None, at: datetime, entries: Sequence[Entry]
    ) -> tuple[list[dict[str, Any]], bytes]:
        """Returns the rows that follow that head, and what the head holds after them."""
        if head is None:
            raise NoResultFound("the audit trail has no head")
        seq, mac, tag = head.seq, head.mac[:SEAL_BYTES], head.mac[SEAL_BYTES:]
        if seq and tag != head_tag(self._key, mac):
            # The head was not sealed by this key. Refusing to write would stop every card, so that
            # is only recorded, for verification to judge with the old keys.
            entries = [Entry(KeyHandedOver(head=tag_digest(tag))), *entries]
        rows = []
        for entry in entries:
            seq += 1
            whom = (entry.patient, entry.user_id and storable(entry.user_id), entry.card)
            record = AuditRecord(seq, at, entry.event.KIND, *whom, entry.event.body(), self._key_id)
            mac = seal(self._key, mac, record)
            rows.append(vars(record) | {"mac": mac})
        return rows, mac + head_tag(self._key, mac)
