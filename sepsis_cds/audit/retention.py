"""Deletes the oldest audit records, in such a way that the rest still verify and replay.

An old record is kept for as long as a newer one cites it. A deleted record leaves a stub with its
seal if the next record is kept. A pruning record then says how far the pruning went and how many
old records were kept.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import takewhile

from sqlalchemy import Connection

from sepsis_cds.audit.verify import Keys, is_sound
from sepsis_cds.store import (
    Database,
    PatientState,
    artefacts,
    assessments,
    audit_records,
    cards,
    cases,
    patients,
    readings,
    visits,
)
from sepsis_cds.store.audit_records import about, after
from sepsis_cds.trail import Chain, Entry, Event, Sealed, events, records
from sepsis_engine import HOUR
from sepsis_engine.manifest import Manifest

# Few records are pruned in each step, because hook calls wait while a step is written.
_STEP = 500


class UnsoundError(Exception):
    """Pruning is refused because a record fails its seal, or the key to check it is missing.

    Deleting such a record could destroy the evidence of tampering.
    """


@dataclass(frozen=True)
class _PruningPlan:
    after: Sealed[events.TrailPruned] | None
    """The record of the previous pruning, from which this plan continues."""
    through: int
    kept: int
    doomed: list[Sealed[Event]]
    forgotten: list[int]
    """The keys of the patients who will have no record left, and are therefore deleted too."""


def prune(database: Database, chain: Chain, keys: Keys, before: datetime, now: datetime) -> bool:
    """Prunes one batch of records from before `before`, and returns False if none is that old."""
    with database.reading() as db:
        plan = _plan(db, keys, before, now)
    if plan is None:
        return False
    with database.writing() as db:
        patients.lock_all(db, {record.patient for record in plan.doomed if record.patient})
        if _still_holds(db, plan):
            visits.delete(db, plan.forgotten, before)
            cases.delete_orphans(db, before)
            _carry_out(db, plan)
            pruned = events.TrailPruned(
                through=plan.through, kept=plan.kept, before=before, deleted=len(plan.doomed)
            )
            chain.append(db, now, [Entry(pruned)])
    return True


def _plan(db: Connection, keys: Keys, before: datetime, now: datetime) -> _PruningPlan | None:
    last = records.last_pruning(db)
    if last:
        _require_sound(db, keys, [last])
    through, kept = (last.event.through, last.event.kept) if last else (0, 0)
    step = records.read(db, after(through), ~after(through + _STEP))
    # A record dated in the future by a faulty clock counts as old once a later record is old.
    newest_old = audit_records.last(db, *audit_records.between(None, before))
    reach = newest_old.seq if newest_old else 0
    old = list(takewhile(lambda r: r.at < before or (r.at > now and r.seq < reach), step))
    if not old:
        return None
    _require_sound(db, keys, old)
    if old[0].seq != through + 1:
        raise UnsoundError(through + 1)

    through = old[-1].seq
    # These records are kept, since they hold no patient data, and they name the staff and the
    # approvers of models that are still in use.
    lasting = (events.SettingsChanged.KIND, events.StaffNamed.KIND)
    doomed = [r for r in old if r.patient is None and r.kind not in lasting]
    forgotten: list[int] = []
    manifest = cache(partial(artefacts.load_manifest, db))
    for keys_of_one in {tuple(patients.family(db, key)) for key in {r.patient for r in old} if key}:
        own = list(records.read(db, about(keys_of_one)))
        uncited = list(_uncited(db, keys_of_one, own, through, manifest))
        rest = {record.seq for record in own} - {record.seq for record in uncited}
        only_names = all(_names_patient(r) and r.seq <= through for r in own if r.seq in rest)
        if only_names and not any(patients.get(db, key).is_watched for key in keys_of_one):
            uncited = own
            forgotten += keys_of_one
        doomed += uncited
    _require_sound(db, keys, [record for record in doomed if record.seq < old[0].seq])
    return _PruningPlan(last, through, kept + len(old) - len(doomed), doomed, forgotten)


def _require_sound(db: Connection, keys: Keys, sealed: Sequence[Sealed[Event]]) -> None:
    for record in sealed:
        if not is_sound(keys, audit_records.seal_before(db, record.seq), record):
            raise UnsoundError(record.seq)


def _names_patient(record: Sealed[Event]) -> bool:
    return isinstance(record.event, events.PatientIdentified | events.RecordsMerged)


def _uncited(
    db: Connection,
    keys: Sequence[int],
    own: Sequence[Sealed[Event]],
    through: int,
    manifest: Callable[[str], Manifest],
) -> Iterator[Sealed[Event]]:
    """Yields one patient's old records that nothing still cites, and that can therefore be deleted.

    The records are visited newest first, since a record cites only what came before it.
    """
    states = [patients.get(db, key) for key in keys]
    cited = {each for state in states for each in _still_needed(state)}
    cited_cards: set[str | None] = set()
    seen_from = float("inf")
    for record in reversed(own):
        event = record.event
        stays = (
            record.seq > through
            or _names_patient(record)
            or (record.card is not None and record.card in cited_cards)
            or (isinstance(event, events.AssessmentMade) and event.id in cited)
            or (isinstance(event, events.ReadingsStored) and event.span[1] > seen_from)
        )
        if not stays:
            yield record
            continue
        cited_cards.add(record.card)
        match event:
            case events.HookAnswered() | events.MessageUpdated() | events.DataViewed():
                cited.add(event.assessment)
            case events.AssessmentMade(at=at, model=model):
                seen_from = min(seen_from, (at - manifest(model).window_hours * HOUR).timestamp())
            case events.MortalityAssessed(since=since):
                seen_from = min(seen_from, since.timestamp())


def _still_needed(patient: PatientState) -> Iterator[int | None]:
    """Yields the ids of the assessments that a future card, page or write-back may still cite."""
    yield from (filing.assessment for filing in patient.filings)
    if patient.is_watched:
        yield patient.scores.latest.id if patient.scores.latest else None
        yield from (page.warning for page in patient.warnings.pages if not page.delivered)


def _still_holds(db: Connection, plan: _PruningPlan) -> bool:
    """Locks the trail, and returns whether the plan is still valid.

    Since the plan was made, another replica may have pruned, or a patient to be deleted may have
    returned.
    """
    audit_records.head(db, lock=True)
    returned = audit_records.last(db, about(plan.forgotten), after(plan.through))
    return records.last_pruning(db) == plan.after and returned is None


def _carry_out(db: Connection, plan: _PruningPlan) -> None:
    for record in sorted(plan.doomed, key=lambda record: -record.seq):
        patient = record.patient or 0
        match record.event:
            case events.ReadingsStored(revision=revision, span=span):
                readings.delete_revision(db, patient, revision, span)
            case events.AssessmentMade(id=assessment):
                assessments.delete(db, assessment)
            case events.HookAnswered() if record.card:
                cards.delete(db, record.card)
            case events.FeedbackReceived() if record.card:
                cards.delete_responses(db, record.card)
    patients.forget(db, plan.forgotten)
    audit_records.blank(db, [record.seq for record in plan.doomed], plan.through)
