"""Making the assessments that no poll has made: hourly ones, those for the feed, and backfill."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import structlog

from sepsis_cds.state import scores
from sepsis_cds.state.events import Tick
from sepsis_cds.state.runner import Runner, retry_singly
from sepsis_cds.store.assessments import AssessmentKind
from sepsis_cds.store.work import BACKFILL, SCORE, Claim
from sepsis_engine import HOUR

TOGETHER = 32
"""About how many patients share one transaction. Their hook calls may have to wait for it."""

_LEASE = timedelta(minutes=1)
_FILLED_TOGETHER = 4

_log = structlog.get_logger()


@dataclass(frozen=True)
class ScoringJob:
    runner: Runner

    def score_next(self) -> bool:
        """Scores one batch of the patients who are due, and returns whether more may be waiting.

        This job runs apart from polling, so that a slow EHR cannot delay the hourly assessments.
        """
        due = list(self.runner.claim(Claim([SCORE], _LEASE, HOUR, TOGETHER)))
        if due:
            retry_singly(self._score, due, lambda _: _log.exception("scoring_failed"))
        # After a batch that was not full, wait for the next tick so that more patients share one.
        return len(due) == TOGETHER

    def fill_next(self) -> bool:
        due = list(self.runner.claim(Claim([BACKFILL], _LEASE, HOUR, _FILLED_TOGETHER)))
        if due:
            retry_singly(self._fill, due, lambda _: _log.exception("scoring_failed"))
        return bool(due)

    def _score(self, keys: Sequence[int]) -> None:
        with self.runner.transaction(keys) as transaction:
            for key in keys:
                transaction.apply(key, Tick())
            transaction.score(keys)
            # Whoever could not be assessed keeps the lease, and is tried again when it ends.
            now, setup = transaction.now, self.runner.setup
            transaction.finish(
                SCORE, (k for k in keys if not scores.wanted(transaction[k], now, setup))
            )

    def _fill(self, keys: Sequence[int]) -> None:
        with self.runner.transaction(keys) as transaction:
            now, setup = transaction.now, self.runner.setup
            wanted = [
                (AssessmentKind.BACKFILL, scores.inputs_at(transaction[key], hour, now, setup))
                for key in keys
                for hour in scores.fillable(transaction[key], setup)[: TOGETHER // _FILLED_TOGETHER]
            ]
            if len(transaction.assess(wanted)) == len(wanted):
                transaction.finish(BACKFILL, keys)
