"""Scores every hour of recorded stays, as the rows of a table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.assessment import Declined, Question, Tier
from sepsis_engine.assessor import AssessedBatch, Assessor
from sepsis_engine.prediction import Prediction
from sepsis_engine.ranking import greedy_singly
from sepsis_engine.status import Status
from sepsis_engine.stays import Case, Stay
from sepsis_engine.uncertainty import Z95
from sepsis_engine.variables import VARIABLES

_BATCH = 512
"""This many hours are scored at once. A larger batch takes more memory and is little faster."""


class Score(NamedTuple):
    """A score is one hour of one stay. New columns go last, for programs that count columns."""

    stay: str
    hour: int
    risk: float | None
    low: float | None
    high: float | None
    tier: Tier
    labs: tuple[str, ...]
    orders: tuple[str, ...]
    risk_6h: float | None
    risk_12h: float | None
    risk_24h: float | None
    propagated: float | None
    epistemic: float | None
    aleatoric: float | None
    declined: Declined | None
    red_flags: tuple[str, ...]
    status: Status
    screen: tuple[str, ...]
    time: datetime | None
    patient: str | None
    unit: str | None
    question: Question
    excused: tuple[str, ...]


def hourly_rows(
    assessor: Assessor | Callable[[str | None], Assessor], *stays: Stay
) -> Iterator[Score]:
    """Yields a row for each hour of the stays, since several fill a batch better than one.

    `assessor` may be a function that gives each unit's own.
    """
    hours = [(stay, hour) for stay in stays for hour in range(stay.hours)]
    cases = [stay.case(hour) for stay, hour in hours]
    units = [stay.unit_at(case.at) for (stay, _), case in zip(hours, cases, strict=True)]
    of_unit = {u: assessor if isinstance(assessor, Assessor) else assessor(u) for u in set(units)}
    end = 0
    for own, run in groupby(units, of_unit.__getitem__):
        first, end = end, end + len(list(run))
        for start in range(first, end, _BATCH):
            rows = slice(start, min(start + _BATCH, end))
            yield from _rows(own, cases[rows], hours[rows], units[rows])


def _rows(
    assessor: Assessor,
    cases: Sequence[Case],
    hours: Sequence[tuple[Stay, int]],
    units: Sequence[str | None],
) -> Iterator[Score]:
    assessed = assessor.assess(cases)
    made, rules, checked = assessed.prediction, assessor.rules, assessed.checked
    flags: list[tuple[str, ...]] = [()] * len(cases)
    screens, excused = flags.copy(), flags.copy()
    for row in np.flatnonzero(assessed.holding.flags.any(axis=1)).tolist():
        flags[row] = tuple(compress(rules.flags, assessed.holding.flags[row].tolist()))
    positive = assessed.holding.screen.nonzero()[0]
    for row, met in zip(positive.tolist(), rules.criteria_met(checked.met[positive]), strict=True):
        screens[row] = tuple(met)
    for row in checked.excused:
        excused[row] = tuple(dict.fromkeys(each.key for each in rules.excused(checked, row)))
    columns: dict[str, Iterable[Any]] = {
        "stay": [stay.id for stay, _ in hours],
        "hour": [hour for _, hour in hours],
        **_numbers(made),
        "tier": assessed.tiers,
        "labs": _labs(made),
        "orders": _orders(assessor, cases, assessed),
        "declined": made.declined,
        "red_flags": flags,
        "status": assessed.statuses,
        "screen": screens,
        "time": [c.at if stay.dated else None for c, (stay, _) in zip(cases, hours, strict=True)],
        "patient": [stay.patient for stay, _ in hours],
        "unit": units,
        "question": made.questions,
        "excused": excused,
    }
    return map(Score._make, zip(*map(columns.__getitem__, Score._fields), strict=True))


def _numbers(made: Prediction) -> dict[str, list[float | None]]:
    """Returns the columns of risks and variances, with None where an hour has no such number."""
    logit, propagated, scored = made.logits[:, 0], made.propagated, made.scored
    reach = Z95 * np.sqrt((propagated + made.epistemic).clip(0))
    numbers = {
        "risk": probability(logit),
        "low": probability(logit - reach),
        "high": probability(logit + reach),
        "propagated": propagated,
        "epistemic": made.epistemic,
        "aleatoric": made.aleatoric,
    }
    later = zip(("risk_6h", "risk_12h", "risk_24h"), probability(made.logits.T[1:]), strict=True)
    has_later = scored & [question is Question.WITHIN_4_HOURS for question in made.questions]
    return {name: _or_none(own, scored) for name, own in numbers.items()} | {
        name: _or_none(own, has_later) for name, own in later
    }


def _or_none(numbers: Doubles, shown: Flags) -> list[float | None]:
    cells: list[float | None] = np.where(shown, numbers, np.array(None)).tolist()
    return cells


def _labs(made: Prediction) -> list[tuple[str, ...]]:
    """Ranks each hour's laboratory variables by the uncertainty that they would remove."""
    labs = np.array([not VARIABLES[name].bedside for name in made.names])
    picks = greedy_singly(made.covariance, made.gradients, labs, labs.sum())
    ranked, useful = np.array(made.names, object)[picks], (picks >= 0).sum(axis=1) * made.scored
    return [tuple(own[:count]) for own, count in zip(ranked.tolist(), useful.tolist(), strict=True)]


def _orders(
    assessor: Assessor, cases: Sequence[Case], assessed: AssessedBatch
) -> Iterator[tuple[str, ...]]:
    rows = zip(cases, assessed.statuses, assessed.change.tolist(), strict=True)
    for row, (case, status, change) in enumerate(rows):
        measured = assessed.prediction.measured_names(row) if status.needs_attention else ()
        yield tuple([order.key for order in assessor.suggest(case, status, change, measured)])
