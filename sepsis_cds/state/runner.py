"""Commits events: many patients' readings, assessments, states, work and audit records at once."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import InternalError, OperationalError

from sepsis_cds.ingest.observations import Batch, ObservationStore, ResultsStored
from sepsis_cds.scoring.findings import NewAssessment, Scorer, Wanted
from sepsis_cds.scoring.recent import RecentReadings
from sepsis_cds.state import events, scores
from sepsis_cds.state.advance import advance, work_owed
from sepsis_cds.state.membership import Membership
from sepsis_cds.state.step import Setup, Step
from sepsis_cds.store import (
    Database,
    PatientState,
    assessments,
    patient_writer,
    patients,
    visits,
    work,
)
from sepsis_cds.store.assessments import AssessmentInputs
from sepsis_cds.store.work import SCORE, Claim, Work
from sepsis_cds.trail import Chain, Entry
from sepsis_engine import HOUR, Clock

_FIRST_TREATMENTS, _LAST_TREATMENTS = 12 * HOUR, HOUR
"""How long after a stay begins, and after it ends, its treatments are read."""

_Item = TypeVar("_Item")

_log = structlog.get_logger()


@dataclass(frozen=True)
class Runner:
    setup: Setup
    database: Database
    chain: Chain
    clock: Clock
    observations: ObservationStore
    scorer: Scorer
    membership: Membership

    @contextmanager
    def transaction(self, keys: Collection[int] = ()) -> Iterator["Transaction"]:
        """Locks the patients, and commits whatever has happened to them on leaving the block."""
        with self.database.writing() as db:
            transaction = Transaction(self, db)
            transaction.lock(keys)
            yield transaction
            transaction.commit()
        # A finding is kept only once committed, or it might pass for that of other readings.
        for made in transaction.awaited:
            self.scorer.remember(made, made.finding)

    def commit(
        self, key: int, *happened: events.Event, finished: str | None = None
    ) -> PatientState:
        """Commits one patient's events. `finished` is the kind of work that they complete."""
        with self.transaction([key]) as transaction:
            for event in happened:
                transaction.apply(key, event)
            transaction.finish(finished, [key] if finished else [])
        return transaction[key]

    def claim(self, what: Claim) -> dict[int, str]:
        """Leases work that is due, and returns its kind by patient."""
        now = self.clock()
        # Most ticks find nothing, and looking is cheaper than writing.
        with self.database.reading() as db:
            if not work.is_any(db, what, now):
                return {}
        with self.database.writing_one() as db:
            return work.claim(db, what, now)

    def get(self, key: int) -> PatientState:
        with self.database.reading() as db:
            return patients.get(db, key)

    def current(self, patient: PatientState) -> PatientState:
        """Returns the patient's state with an up-to-date assessment, making one if need be."""
        if not scores.wanted(patient, self.clock(), self.setup, on_call=True):
            return patient
        with self.transaction([patient.key]) as transaction:
            transaction.score([patient.key], on_call=True)
            if scores.wanted(transaction[patient.key], transaction.now, self.setup, on_call=True):
                raise RuntimeError("the patient could not be assessed")
        return transaction[patient.key]


class Transaction:
    """The patients that one transaction has locked, as its events have left them so far."""

    def __init__(self, runner: Runner, db: Connection) -> None:
        self.runner, self.db, self.now = runner, db, runner.clock()
        self.entries: list[Entry] = []
        self.awaited: list[NewAssessment] = []
        """The assessments that were made for a clinician who is waiting."""
        self._stored: dict[int, PatientState] = {}
        self._states: dict[int, PatientState] = {}
        self._finished: set[tuple[str | None, int]] = set()

    def __getitem__(self, key: int) -> PatientState:
        return self._states[key]

    def lock(self, keys: Collection[int]) -> None:
        """Locks the patients' rows and loads their states. A transaction may do so only once.

        It locks all its patients together, so that two transactions cannot wait for each other.
        """
        if keys:
            assert not self._stored
            self._stored = patients.lock_all(self.db, keys)
            self._states, self.now = dict(self._stored), self.runner.clock()

    def apply(self, key: int, event: events.Event) -> Step:
        step = advance(self._states[key], event, self.now, self.runner.setup)
        self._states[key] = step.patient
        self.entries += step.entries
        return step

    def store(self, batches: Mapping[int, Batch]) -> dict[int, ResultsStored]:
        own = [(self[key], b) for key, b in batches.items() if b.results or b.whole_window]
        observations = self.runner.observations
        stored = observations.store(self.db, own, self.now)
        for key, event in stored.items():
            before, after = self[key], self.apply(key, event).patient
            since = observations.window_start(after, self.now)
            observations.cache.add(before, after, event.versions, since)
        return stored

    def score(self, keys: Iterable[int], on_call: bool = False) -> None:
        """Makes the assessments that these patients are owed: the hourly one, then an update.

        `on_call` means that a clinician is waiting. A patient is then assessed even before their
        first poll, and the finding is kept in memory for the card.
        """
        for _round in ("hour", "present"):
            owed = (scores.wanted(self[key], self.now, self.runner.setup, on_call) for key in keys)
            made = self.assess(list(filter(None, owed)))
            keys = [each.inputs.patient for each in made]
            self.awaited += made if on_call else ()

    def assess(self, wanted: Sequence[Wanted]) -> list[NewAssessment]:
        """Makes and stores the wanted assessments, and applies each to its patient's state.

        A patient who cannot be assessed is passed over, and is still owed their assessment.
        """
        made: list[NewAssessment] = []

        def attempt(some: Sequence[Wanted]) -> None:
            recent = self._recent_readings([inputs for _, inputs in some])
            made.extend(self.runner.scorer.assess(some, recent))

        if wanted:
            retry_singly(attempt, wanted, lambda _: _log.exception("scoring_failed"))
        stored = assessments.add(self.db, [(new.kind, new.inputs, new.result) for new in made])
        for own, new in zip(stored, made, strict=True):
            self.apply(new.inputs.patient, events.Assessed(own, new))
        return made

    def _recent_readings(self, needs: Sequence[AssessmentInputs]) -> dict[int, RecentReadings]:
        observations, states = self.runner.observations, {i.patient: self[i.patient] for i in needs}
        since = {key: observations.window_start(own, self.now) for key, own in states.items()}
        for inputs in needs:
            since[inputs.patient] = min(since[inputs.patient], inputs.at - observations.window)
        return observations.cache.of(self.db, states.values(), since)

    def finish(self, kind: str | None, keys: Iterable[int]) -> None:
        """Marks this kind of work as done for these patients, so that the commit ends its lease.

        The work falls due again whenever the patient's state says.
        """
        self._finished.update((kind, key) for key in keys)

    def commit(self) -> None:
        db, now, setup = self.db, self.now, self.runner.setup
        changed = [(self._stored[key], new) for key, new in self._states.items()]
        patient_writer.save(db, changed)
        for old, new in changed:
            if old.encounter and old.encounter_id != new.encounter_id:
                visits.keep(db, old.key, old.encounter, now + _LAST_TREATMENTS)
            if new.encounter and new.encounter != old.encounter:
                visits.keep(db, new.key, new.encounter, now + _FIRST_TREATMENTS)
        finished = {key for _, key in self._finished}
        owed = {n.key: work_owed(n, now, setup) for o, n in changed if n != o or n.key in finished}
        if not self.runner.membership.agrees:
            # The leading monitors have other settings than this process, so scoring is made due at
            # once for them to draw their own conclusions.
            owed = {key: own | {SCORE: Work(now)} for key, own in owed.items()}
        if owed:
            work.replace_all(db, owed, self._finished, now)
        self.runner.chain.commit(db, now, self.entries)


def retry_singly(
    attempt: Callable[[Sequence[_Item]], object],
    items: Sequence[_Item],
    failed: Callable[[_Item], object],
) -> None:
    """Attempts all the items together and, if that fails, each item on its own.

    This keeps one patient's fault from costing the others their turn. `failed` is called for each
    item that fails alone, inside the exception handler so that it can log the error. A failure of
    the database itself is raised at once.
    """
    try:
        attempt(items)
    except (OperationalError, InternalError):
        raise
    except Exception:
        if len(items) == 1:
            failed(items[0])
        for item in items if len(items) > 1 else ():
            retry_singly(attempt, [item], failed)
