"""Verifies the whole audit trail, reading its records in batches."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from sepsis_cds.audit.checkpoints import Checkpoint
from sepsis_cds.audit.cited import Citations, Problem
from sepsis_cds.store import audit_records
from sepsis_cds.store.audit_records import PAGE, STUB
from sepsis_cds.store.columns import UNREADABLE, moment_of
from sepsis_cds.trail import Event, Sealed, records
from sepsis_cds.trail.chain import SEAL_BYTES, head_tag, seal, tag_digest
from sepsis_cds.trail.events import KeyHandedOver
from sepsis_engine.progress import Progress, silently

Keys = Mapping[str, bytes]
"""The secret keys that seal the trail, by key id."""

_MOST_PROBLEMS = 20


@dataclass
class Verification:
    records: int = 0
    first: datetime | None = None
    last: datetime | None = None
    pruned_before: datetime | None = None
    keys: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Maps each key id to the numbers of the first and last record that the key sealed."""
    checkpoints: int = 0
    checkpointed: int = 0
    """The number of the last record that a checkpoint confirmed."""
    problems: list[Problem] = field(default_factory=list)
    """The first few problems that were found, earliest first. `problem_count` counts them all."""
    problem_count: int = 0

    def add(self, problem: Problem) -> None:
        self.problem_count += 1
        if len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(problem)

    def sentences(self) -> list[str]:
        return [
            f"{p.text}." if p.seq is None else f"Record {p.seq} {p.text}." for p in self.problems
        ]


def verify(
    db: Connection,
    keys: Keys,
    checkpoints: Iterable[Checkpoint] = (),
    progress: Progress = silently,
) -> Verification:
    """Checks every record's seal, the rows that it cites, and the given checkpoints.

    `db` must be a single snapshot of the database, begun after the checkpoints were read.
    """
    walk = _Walk(db, keys, checkpoints)
    rows = audit_records.rows(db, raw_times=True)
    for _ in progress(range(0, audit_records.count(db), PAGE), "Checking the trail"):
        for row in islice(rows, PAGE):
            walk.step(row)
    return walk.finish()


def is_sound(keys: Keys, previous: bytes, record: Sealed[Event]) -> bool:
    """Returns whether a record's seal is correct.

    The result is False if its key is not in `keys`.
    """
    try:
        return seal(keys[record.key_id], previous, record) == record.mac
    except UNREADABLE:
        return False


class _Walk:
    def __init__(self, db: Connection, keys: Keys, checkpoints: Iterable[Checkpoint]) -> None:
        self._db, self._keys = db, keys
        self._outcome = Verification()
        self._citations = Citations(db)
        self._checkpoints: defaultdict[int, set[Checkpoint]] = defaultdict(set)
        for checkpoint in checkpoints:
            self._checkpoints[checkpoint.seq].add(checkpoint)
        self._seq, self._mac, self._key_id = 0, b"", ""
        self._unsound: dict[int, tuple[bytes, bytes]] = {}
        self._unknown_keys: set[str] = set()
        self._through = self._kept = self._kept_found = 0
        self._pruning = self._last_pruning()

    def _last_pruning(self) -> int | None:
        """Notes how far the last pruning went, and returns its record's number, if there is one.

        A pruning record with a wrong seal is ignored, so it cannot excuse missing records. One
        whose key was not given is accepted here, since the missing key is reported anyway.
        """
        try:
            pruning = records.last_pruning(self._db)
            if pruning is None:
                return None
            previous = audit_records.seal_before(self._db, pruning.seq)
            if pruning.key_id in self._keys and not is_sound(self._keys, previous, pruning):
                return None
            self._outcome.pruned_before = pruning.event.before
            self._through, self._kept = pruning.event.through, pruning.event.kept
        except UNREADABLE:
            return None
        return pruning.seq

    def step(self, row: Sequence[Any]) -> None:
        seq, stored_at, *rest = row
        try:
            at = moment_of(stored_at)
        except UNREADABLE:
            at = None
        record: Sealed[Event] = Sealed(seq, at, *rest)  # type: ignore[arg-type]
        if seq < 1:
            self._outcome.add(Problem(seq, "was inserted"))
            return
        blank = (record.kind, record.patient, record.body) == (STUB, None, "")
        stub = blank and seq <= self._through
        follows = seq == self._seq + 1
        if not follows and (seq > self._through or not stub):
            self._missing(min(max(self._seq, self._through) + 1, seq - 1), seq - 1)
        if not stub:
            self._kept_found += seq <= self._through
            # After a gap, the seal that this one covers is gone, and the gap has been reported.
            if blank:
                self._missing(seq, seq)
            elif follows:
                self._check(record)
        self._confirm(record)
        self._seq, self._mac, self._key_id = seq, record.mac, record.key_id

    def _missing(self, first: int, last: int) -> None:
        more = f", as was everything up to record {last}" if last > first else ""
        self._outcome.add(Problem(first, f"was removed{more}"))

    def _check(self, record: Sealed[Event]) -> None:
        outcome = self._outcome
        if record.key_id not in self._keys:
            self._unknown_key(record)
        elif not is_sound(self._keys, self._mac, record):
            self._edited(record)
        else:
            outcome.records += 1
            outcome.first, outcome.last = outcome.first or record.at, record.at
            began = outcome.keys.get(record.key_id, (record.seq,))[0]
            outcome.keys[record.key_id] = (began, record.seq)
            if record.kind == KeyHandedOver.KIND and isinstance(record.event, KeyHandedOver):
                self._handover(record.seq, record.event)
            if problem := self._citations.check(record):
                outcome.add(problem)

    def _unknown_key(self, record: Sealed[Event]) -> None:
        if record.key_id not in self._unknown_keys:
            self._unknown_keys.add(record.key_id)
            text = (
                f"cannot be checked: it names the key {record.key_id!r}, which was not given. "
                "Add that key with --key-file; if there never was one, the record was edited"
            )
            self._outcome.add(Problem(record.seq, text))

    def _edited(self, record: Sealed[Event]) -> None:
        """Reports a record whose seal is wrong as edited or as reordered.

        It was reordered if its seal would be right in the place of an earlier record that also
        failed.
        """
        problems, text = self._outcome.problems, "was edited"
        for seq, (previous, mac) in self._unsound.items():
            put_back = (replace(record, seq=seq, mac=each) for each in (mac, record.mac))
            if any(is_sound(self._keys, previous, each) for each in put_back):
                moved = Problem(seq, f"was reordered: it now stands as record {record.seq}")
                problems[:] = [moved if p.seq == seq else p for p in problems]
                text = f"was reordered: record {seq} now stands in its place"
        if self._seq in self._unsound and text == "was edited":
            text = "was edited, or only follows a seal that was"
        if len(self._unsound) < _MOST_PROBLEMS:
            self._unsound[record.seq] = (self._mac, record.mac)
        self._outcome.add(Problem(record.seq, text))

    def _handover(self, seq: int, handover: KeyHandedOver) -> None:
        if (tag := self._tag()) and handover.head != tag_digest(tag):
            text = "found the end of the trail rewritten: records that stood here were removed"
            self._outcome.add(Problem(seq, text))

    def _tag(self) -> bytes | None:
        """Returns the tag that the trail's head should hold after the latest record, if known."""
        key = self._keys.get(self._key_id)
        return head_tag(key, self._mac) if key and self._seq not in self._unsound else None

    def _confirm(self, record: Sealed[Event]) -> None:
        for checkpoint in self._checkpoints.pop(record.seq, ()):
            if bytes.fromhex(checkpoint.seal) == record.mac:
                self._outcome.checkpoints += 1
                self._outcome.checkpointed = record.seq
            else:
                text = f"is not the one that the checkpoint of {_day(checkpoint)} saw"
                self._outcome.add(Problem(record.seq, f"{text}: the trail was cut and continued"))

    def finish(self) -> Verification:
        outcome = self._outcome
        self._check_end()
        if self._pruning and self._kept_found != self._kept:
            text = (
                f"says that pruning kept {self._kept} older records, but {self._kept_found} remain"
            )
            outcome.add(Problem(self._pruning, text))
        if not outcome.problem_count:
            for problem in self._citations.leftovers():
                outcome.add(problem)
        outcome.problems.sort(key=lambda problem: (problem.seq is None, problem.seq))
        return outcome

    def _check_end(self) -> None:
        beyond = [min(seen) for seq, seen in self._checkpoints.items() if seq > self._seq]
        head = audit_records.head(self._db)
        if beyond:
            last = max(beyond, key=lambda checkpoint: checkpoint.seq)
            text = f"the checkpoint of {_day(last)} saw record {last.seq}"
            self._outcome.add(Problem(self._seq + 1, f"and all after it were removed: {text}"))
        elif head and isinstance(head.seq, int) and head.seq > self._seq:
            self._missing(self._seq + 1, head.seq)
        elif not self._seq:
            self._outcome.add(Problem(1, "and all after it were removed, or the service never ran"))
        elif not (head and head.seq == self._seq and self._is_head(head.mac)):
            text = "and any after it were removed, or else the trail's head was rewritten"
            self._outcome.add(Problem(self._seq + 1, text))

    def _is_head(self, stored: bytes) -> bool:
        tag = self._tag()
        return tag is None or (stored[:SEAL_BYTES], stored[SEAL_BYTES:]) == (self._mac, tag)


def _day(checkpoint: Checkpoint) -> str:
    return f"{checkpoint.at:%Y-%m-%d %H:%M} UTC"
