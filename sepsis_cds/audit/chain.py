"""The keyed hash chain. Each record's seal covers the seal before it."""

import hashlib
import hmac
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from enum import StrEnum
from operator import attrgetter

from sqlalchemy import Connection, insert, select, update

from sepsis_cds.store.columns import storable
from sepsis_cds.store.schema import audit_head, audit_records


class Event(StrEnum):
    ASSESSMENT = "assessment"
    MORTALITY = "mortality"
    HOOK = "hook"
    FEEDBACK = "feedback"
    SNOOZE = "snooze"
    PAGE = "page"
    WRITE_BACK = "write_back"
    MONITORING = "monitoring"
    REFUSED_CALLERS = "refused_callers"
    CHANGE = "change"
    VIEW = "view"
    READINGS = "readings"
    IDENTITY = "identity"
    HANDOVER = "handover"
    """The head was not sealed by the key now writing: it was rotated, or someone rewrote it."""
    PRUNING = "pruning"


@dataclass(frozen=True)
class Entry:
    kind: Event
    body: Mapping[str, object]
    patient: int | None = None
    user_id: str | None = None
    card: str | None = None


@dataclass(frozen=True)
class Record:
    """An entry as it is stored and sealed."""

    seq: int
    at: datetime
    kind: str
    patient: int | None
    user_id: str | None
    card: str | None
    body: str
    key_id: str


_CONTENT = attrgetter(*(field.name for field in fields(Record)))


def key_id(key: bytes) -> str:
    return hmac.new(key, b"key id", hashlib.sha256).hexdigest()[:8]


def seal(key: bytes, previous: bytes, record: Record) -> bytes:
    content = json.dumps(_CONTENT(record), separators=(",", ":"), default=_plain).encode()
    return hmac.digest(key, previous + content, "sha256")


def head_tag(key: bytes, mac: bytes) -> bytes:
    """Follows the last seal in the head row. It is in no record, so a cut trail has no head."""
    return hmac.digest(key, b"head" + mac, "sha256")


def tag_digest(tag: bytes) -> str:
    """The tag itself would let a reader cut the trail back to it."""
    return hashlib.sha256(tag).hexdigest()


SEAL_BYTES = 32

_HEAD = select(audit_head.c.seq, audit_head.c.mac).with_for_update()
_MOVE_HEAD = update(audit_head)
_ADD = insert(audit_records)


class Chain:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._key_id = key_id(key)

    def append(self, db: Connection, at: datetime, entries: Sequence[Entry]) -> None:
        """Call it last in a transaction: every other writer waits from here until the commit."""
        if not entries:
            return
        seq, head = db.execute(_HEAD).one()
        mac, tag = head[:SEAL_BYTES], head[SEAL_BYTES:]
        if seq and tag != head_tag(self._key, mac):
            # Refusing would stop every card. Verification has the old keys, and judges it.
            entries = [Entry(Event.HANDOVER, {"head": tag_digest(tag)}), *entries]
        rows = []
        for entry in entries:
            seq += 1
            body = json.dumps(entry.body, separators=(",", ":"), default=_plain, allow_nan=False)
            user_id = entry.user_id and storable(entry.user_id)
            record = Record(
                seq, at, entry.kind, entry.patient, user_id, entry.card, body, self._key_id
            )
            mac = seal(self._key, mac, record)
            rows.append(vars(record) | {"mac": mac})
        db.execute(_ADD, rows)
        db.execute(_MOVE_HEAD, {"seq": seq, "mac": mac + head_tag(self._key, mac)})


def _plain(value: object) -> str:
    if not isinstance(value, datetime):
        raise TypeError(f"{type(value).__name__} cannot be recorded")
    return value.astimezone(UTC).isoformat()
