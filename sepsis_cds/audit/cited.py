"""Whether the rows that records cite are still as they were sealed, and are the only ones."""

import hashlib
import io
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, bindparam, func, select

from cds_hooks.config import Override
from engine.clock import from_seconds
from engine.manifest import GRAPH_FILE, MANIFEST_FILE, content_hash
from fhir_adapter.patients import Patient
from sepsis_cds.audit import seals
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.trail import Sealed
from sepsis_cds.store.columns import storable
from sepsis_cds.store.readings import Version
from sepsis_cds.store.schema import (
    artefacts,
    assessments,
    cards,
    feedback,
    patients,
    readings,
    snoozes,
)

UNREADABLE = (ValueError, TypeError, LookupError, OverflowError, zipfile.BadZipFile)
"""What reading a row can raise once someone has put the wrong thing in it."""

_ASSESSMENT = select(assessments).where(assessments.c.id == bindparam("id"))
_CARD = select(cards).where(cards.c.uuid == bindparam("card"))
_FEEDBACK = select(feedback).where(feedback.c.card == bindparam("card"))
_SNOOZES = select(snoozes).where(snoozes.c.patient == bindparam("patient"))
_BATCH = (
    select(*(readings.c[name] for name in Version._fields), readings.c.mapping, readings.c.id)
    .where(
        readings.c.patient == bindparam("patient"),
        readings.c.time.between(bindparam("first"), bindparam("last")),
        readings.c.revision == bindparam("revision"),
    )
    .order_by(readings.c.id)
)


class Problem(NamedTuple):
    seq: int | None
    text: str


class _Who(NamedTuple):
    """What the trail last said of a patient's key, and in which record."""

    seq: int
    id: str
    identity: int | None = None
    merged_into: str | None = None


class Citations:
    """Is shown each sound record in order. It holds a few numbers for each patient."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._artefacts = {key: found for key, found in _sound_artefacts(db) if found}
        self._hashes = set(self._artefacts.values())
        self._rows: dict[Table, Counter[int | None]] = {
            table: Counter() for table in (readings, assessments, cards, feedback, snoozes)
        }
        self._last_reading: dict[int | None, int] = {}
        self._who: dict[int | None, _Who] = {}
        self._checks: dict[str, tuple[str, Callable[[Sealed], bool]]] = {
            Event.ASSESSMENT: ("the assessment, or its model or settings,", self._assessment),
            Event.MORTALITY: ("the mortality model, or the settings,", self._mortality),
            Event.READINGS: ("a value, or the mapping that read it,", self._readings),
            Event.HOOK: ("the card", self._hook),
            Event.FEEDBACK: ("the response", self._feedback),
            Event.SNOOZE: ("the snooze", self._snooze),
            Event.MONITORING: ("the end of the snoozes", self._snooze),
            Event.CHANGE: ("the model, mapping or settings", self._change),
        }

    def check(self, record: Sealed) -> Problem | None:
        self._note_who(record)
        if record.kind not in self._checks:
            return None
        what, holds = self._checks[record.kind]
        try:
            if holds(record):
                return None
        except UNREADABLE:
            pass
        return Problem(record.seq, f"is intact, but {what} that it cites was edited or removed")

    def leftovers(self) -> Iterator[Problem]:
        """To be asked once every record has been checked and found sound."""
        yield from self._patients()
        for table, cited in self._rows.items():
            source = table.join(cards) if table is feedback else table
            owner = (cards if table is feedback else table).c.patient
            counted = select(owner, func.count()).select_from(source).group_by(owner)
            for patient, count in self._db.execute(counted):
                if (extra := count - cited[patient]) > 0:
                    text = f"The table `{table.name}` has rows that no record vouches for"
                    yield Problem(None, f"{text}: {extra}, for the patient with key {patient}")

    def _assessment(self, record: Sealed) -> bool:
        self._rows[assessments][record.patient] += 1
        row = self._db.execute(_ASSESSMENT, {"id": record.facts["id"]}).one_or_none()
        if row is None:
            return False
        stored = row._asdict() | {
            "at": row.at.isoformat(),
            "model": self._artefacts[row.model],
            "config": self._artefacts[row.config],
        }
        del stored["scheduled_hour"]
        sealed = record.facts | {"at": record.moment("at").astimezone(UTC).isoformat()}
        return all(_same(sealed[name], value) for name, value in stored.items())

    def _mortality(self, record: Sealed) -> bool:
        return self._hashes >= {record.facts["model"], record.facts["config"]}

    def _readings(self, record: Sealed) -> bool:
        first, last = (from_seconds(each) for each in record.facts["span"])
        which = {"patient": record.patient, "revision": record.facts["revision"]}
        rows = self._db.execute(_BATCH, which | {"first": first, "last": last}).all()
        self._rows[readings][record.patient] += len(rows)
        # The order of the rows decides which version is the latest.
        in_order = rows[0].id > self._last_reading.get(record.patient, 0)
        self._last_reading[record.patient] = rows[-1].id
        digest = seals.digest((*row[:-2], self._artefacts[row.mapping]) for row in rows)
        return bool(in_order and digest == record.facts["digest"])

    def _hook(self, record: Sealed) -> bool:
        if record.card is None:
            return True
        self._rows[cards][record.patient] += 1
        facts, row = record.facts, self._db.execute(_CARD, {"card": record.card}).one_or_none()
        sealed = {
            "patient": record.patient,
            "at": record.at,
            "user_id": record.user_id,
            "silent": not facts["shown"],
            "summary": facts["card"]["summary"],
            "topic": facts["card"]["source"]["topic"]["code"],
            **{name: facts[name] for name in ("assessment", "hook", "orders", "standing")},
        }
        return row is not None and _holds(row, sealed)

    def _feedback(self, record: Sealed) -> bool:
        if record.card is None:
            return True
        self._rows[feedback][record.patient] += 1
        sealed = {name: record.facts[name] for name in ("outcome", "orders", "reason", "comment")}
        rows = self._db.execute(_FEEDBACK, {"card": record.card}).all()
        return any(_holds(row, sealed | {"at": record.moment("at")}) for row in rows)

    def _snooze(self, record: Sealed) -> bool:
        if (sealed := snooze_row(record)) is None:
            return True
        self._rows[snoozes][record.patient] += 1
        rows = self._db.execute(_SNOOZES, {"patient": record.patient}).all()
        return any(_holds(row, sealed | {"standing": record.facts.get("standing")}) for row in rows)

    def _change(self, record: Sealed) -> bool:
        return self._hashes >= {record.facts[name] for name in ("model", "mapping", "config")}

    def _note_who(self, record: Sealed) -> None:
        known = self._who.get(record.patient)
        if record.kind == Event.IDENTITY:
            facts = record.facts
            self._who[record.patient] = _Who(record.seq, facts["id"], hash(tuple(facts.items())))
        elif record.kind in (Event.MONITORING, Event.HOOK) and record.patient:
            facts = record.facts
            if facts.get("event") == "merged" and (known is None or known.id == facts["from"]):
                identity = known.identity if known else None
                self._who[record.patient] = _Who(record.seq, facts["from"], identity, facts["into"])
            elif known is None and "patient_id" in facts:
                self._who[record.patient] = _Who(record.seq, facts["patient_id"])

    def _patients(self) -> Iterator[Problem]:
        survivor = patients.alias()
        with_survivor = patients.outerjoin(survivor, survivor.c.key == patients.c.merged_into)
        named = (patients.c.id, patients.c.mrn, patients.c.profile, survivor.c.id.label("into"))
        one = select(*named).select_from(with_survivor).where(patients.c.key == bindparam("key"))
        for key, who in self._who.items():
            try:
                row = self._db.execute(one, {"key": key}).one_or_none()
                sound = row is not None and _is_still(row, who)
            except UNREADABLE:
                sound = False
            if not sound:
                text = "is intact, but the name, number or merge of its patient was edited"
                yield Problem(who.seq, text)
        described = patients.c.profile.is_not(None) | patients.c.mrn.is_not(None)
        claimed = select(patients.c.key).where(described | patients.c.merged_into.is_not(None))
        for key in self._db.scalars(claimed):
            if key not in self._who:
                yield Problem(None, f"No record vouches for who the patient with key {key} is")


def snooze_row(record: Sealed) -> dict[str, Any] | None:
    """The row that was written with this record. Leaving the hospital ends every snooze."""
    if record.kind == Event.SNOOZE:
        start = record.moment("start")
        until = record.moment("until") if "until" in record.facts else start
        user, reason = record.user_id, record.facts["reason"]
    elif record.kind == Event.MONITORING and record.facts["event"] == "left":
        user, reason, start, until = "", Override.RESUME, record.at, record.at
    else:
        return None
    return {"user_id": user, "reason": reason, "start": start, "until": until}


def _is_still(row: Row[Any, Any, Any, Any], who: _Who) -> bool:
    profile = row.profile and Patient.model_validate(row.profile)
    identity = hash(tuple(seals.identity(profile).items())) if profile else None
    return (
        identity == who.identity
        and _same(who.id, row.id)
        and _same(who.merged_into, row.into)
        and _same(profile.mrn if profile else None, row.mrn)
    )


def _holds(row: Row[Any], sealed: dict[str, Any]) -> bool:
    return all(_same(value, getattr(row, name)) for name, value in sealed.items())


def _same(sealed: object, stored: object) -> bool:
    return sealed == stored or (isinstance(sealed, str) and storable(sealed) == stored)


def _sound_artefacts(db: Connection) -> Iterator[tuple[int, str | None]]:
    for key in db.scalars(select(artefacts.c.key)).all():
        yield key, sound_hash(db, key)


def sound_hash(db: Connection, key: int) -> str | None:
    """The hash of a model, mapping or config, if it is there and its content still gives it."""
    try:
        (row,) = db.execute(select(artefacts).where(artefacts.c.key == key)).all()
        if row.kind != "model":
            found = hashlib.sha256(row.content).hexdigest()
        else:
            with zipfile.ZipFile(io.BytesIO(row.content)) as archive:
                manifest, graph = archive.read(MANIFEST_FILE), archive.read(GRAPH_FILE)
            found = content_hash(json.loads(manifest), graph)
    except UNREADABLE:
        return None
    return found if found == row.hash else None
