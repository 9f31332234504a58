"""Pruning the oldest records, so that what is left still verifies and replays.

An old record stays for as long as a newer one cites it. A record that goes leaves a stub with
its seal if the next one stays. A PRUNING record then says how far this went and how many stayed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import takewhile

from sqlalchemy import Connection, delete, exists, select, update

from engine.clock import HOUR, from_seconds
from engine.manifest import Manifest
from sepsis_cds.audit import trail
from sepsis_cds.audit.chain import Chain, Entry, Event
from sepsis_cds.audit.cited import snooze_row
from sepsis_cds.audit.trail import STUB, Sealed, column
from sepsis_cds.audit.verify import Keys, is_sound, seal_before
from sepsis_cds.store import patients, schema
from sepsis_cds.store.database import Database
from sepsis_cds.store.schema import audit_records

# Small, because hooks wait while a step is written.
_STEP = 500


class UnsoundError(Exception):
    """Pruning would destroy the evidence of tampering, or lacks the key to rule that out."""


@dataclass(frozen=True)
class _Plan:
    after: Sealed | None
    """The PRUNING record that this one follows."""
    through: int
    kept: int
    doomed: list[Sealed]
    forgotten: list[int]
    """Patients of whom nothing is left."""


def prune(database: Database, chain: Chain, keys: Keys, before: datetime, now: datetime) -> bool:
    """One step. False when no record is old enough."""
    with database.reading() as db:
        plan = _plan(db, keys, before)
    if plan is None:
        return False
    with database.writing() as db:
        patients.lock_all(db, {record.patient for record in plan.doomed if record.patient})
        if _still_holds(db, plan):
            _carry_out(db, plan)
            body = {"through": plan.through, "kept": plan.kept, "before": before}
            chain.append(db, now, [Entry(Event.PRUNING, body | {"deleted": len(plan.doomed)})])
    return True


def _plan(db: Connection, keys: Keys, before: datetime) -> _Plan | None:
    last = trail.last_pruning(db)
    if last:
        _require_sound(db, keys, [last])
    through, kept = (last.facts["through"], last.facts["kept"]) if last else (0, 0)
    step = trail.records(db, column.seq > through, column.seq <= through + _STEP)
    old = list(takewhile(lambda record: record.at < before, step))
    if not old:
        return None
    _require_sound(db, keys, old)
    if old[0].seq != through + 1:
        raise UnsoundError(through + 1)

    through = old[-1].seq
    # Changes hold no patient data, and say who approved the models that newer records use.
    doomed = [r for r in old if r.patient is None and r.kind != Event.CHANGE]
    forgotten: list[int] = []
    manifest = cache(partial(trail.manifest, db))
    for keys_of_one in {tuple(trail.family(db, key)) for key in {r.patient for r in old} if key}:
        own = list(trail.records(db, column.patient.in_(keys_of_one)))
        uncited = list(_uncited(db, keys_of_one, own, through, manifest))
        rest = {record.seq for record in own} - {record.seq for record in uncited}
        only_names = all(_names_patient(r) and r.seq <= through for r in own if r.seq in rest)
        if only_names and not any(patients.get(db, key).poll_due for key in keys_of_one):
            uncited = own
            forgotten += keys_of_one
        doomed += uncited
    _require_sound(db, keys, [record for record in doomed if record.seq < old[0].seq])
    return _Plan(last, through, kept + len(old) - len(doomed), doomed, forgotten)


def _require_sound(db: Connection, keys: Keys, records: Sequence[Sealed]) -> None:
    for record in records:
        if not is_sound(keys, seal_before(db, record.seq), record):
            raise UnsoundError(record.seq)


def _names_patient(record: Sealed) -> bool:
    return record.kind == Event.IDENTITY or record.facts.get("event") == "merged"


def _uncited(
    db: Connection,
    keys: Sequence[int],
    own: Sequence[Sealed],
    through: int,
    manifest: Callable[[str], Manifest],
) -> Iterator[Sealed]:
    """Newest first, since a record cites only what came before it."""
    states = [patients.get(db, key) for key in keys]
    assessments = {state.latest_assessment for state in states if state.poll_due}
    queued = select(schema.outbox.c.assessment).where(schema.outbox.c.patient.in_(keys))
    assessments.update(db.scalars(queued))
    cards: set[str | None] = set()
    seen_from = float("inf")

    for record in reversed(own):
        facts = record.facts
        stays = (
            record.seq > through
            or _names_patient(record)
            or (record.card is not None and record.card in cards)
            or (record.kind == Event.ASSESSMENT and facts["id"] in assessments)
            or (record.kind == Event.READINGS and facts["span"][1] > seen_from)
        )
        if not stays:
            yield record
            continue
        cards.add(record.card)
        assessments.add(facts.get("assessment"))
        if record.kind == Event.ASSESSMENT:
            window = manifest(facts["model"]).window_hours * HOUR
            seen_from = min(seen_from, (record.moment("at") - window).timestamp())
        elif record.kind == Event.MORTALITY:
            seen_from = min(seen_from, record.moment("since").timestamp())


def _still_holds(db: Connection, plan: _Plan) -> bool:
    """Another replica may have pruned, or a forgotten patient come back, since the plan."""
    db.execute(select(schema.audit_head.c.seq).with_for_update())
    last = trail.last_pruning(db)
    returned = trail.newest(db, column.patient.in_(plan.forgotten), column.seq > plan.through)
    return last == plan.after and returned is None


def _carry_out(db: Connection, plan: _Plan) -> None:
    for record in sorted(plan.doomed, key=lambda record: -record.seq):
        _delete_rows(db, record)
        blank = {"kind": STUB, "patient": None, "user_id": None, "card": None, "body": ""}
        db.execute(update(audit_records).where(column.seq == record.seq), blank)
    db.execute(delete(schema.patients).where(schema.patients.c.key.in_(plan.forgotten)))
    following = audit_records.alias()
    needed = exists().where(following.c.seq == column.seq + 1, following.c.kind != STUB)
    stubs = column.patient.is_(None) & (column.kind == STUB) & (column.seq < plan.through)
    db.execute(delete(audit_records).where(stubs, ~needed))


def _delete_rows(db: Connection, record: Sealed) -> None:
    facts = record.facts
    if record.kind == Event.READINGS:
        row = schema.readings.c
        first, last = (from_seconds(edge) for edge in facts["span"])
        batch = (row.revision == facts["revision"]) & row.time.between(first, last)
        db.execute(delete(schema.readings).where(row.patient == record.patient, batch))
    elif record.kind == Event.ASSESSMENT:
        row = schema.patients.c
        latest = (row.key == record.patient) & (row.latest_assessment == facts["id"])
        db.execute(update(schema.patients).where(latest).values(latest_assessment=None))
        db.execute(delete(schema.assessments).where(schema.assessments.c.id == facts["id"]))
    elif record.kind == Event.HOOK and record.card:
        db.execute(delete(schema.cards).where(schema.cards.c.uuid == record.card))
    elif record.kind == Event.FEEDBACK and record.card:
        db.execute(delete(schema.feedback).where(schema.feedback.c.card == record.card))
    elif snooze := snooze_row(record):
        row = schema.snoozes.c
        same = select(row.id).filter_by(patient=record.patient, **snooze)
        one = same.order_by(row.id).limit(1).scalar_subquery()
        db.execute(delete(schema.snoozes).where(row.id == one))
