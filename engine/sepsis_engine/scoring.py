"""Every hour of a recorded stay, as the rows of a table."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from sepsis_engine.arrays import probability
from sepsis_engine.assessment import Declined, Question, Tier
from sepsis_engine.assessor import Assessor, in_batches
from sepsis_engine.ranking import greedy_singly
from sepsis_engine.status import Status
from sepsis_engine.stays import Case, Stay
from sepsis_engine.uncertainty import Z95
from sepsis_engine.variables import VARIABLES

_NO_NUMBERS = (None,) * 9


class Score(NamedTuple):
    """One hour of one stay. New columns go last, for programs that count columns."""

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
    """`assessor` may differ by unit. Several stays fill a batch better than one."""
    hours = [(stay, hour) for stay in stays for hour in range(stay.hours)]
    cases = [stay.case(hour) for stay, hour in hours]
    units = [stay.unit_at(case.at) for (stay, _), case in zip(hours, cases, strict=True)]
    of_unit = {u: assessor if isinstance(assessor, Assessor) else assessor(u) for u in set(units)}
    start = 0
    for own, run in groupby(units, of_unit.__getitem__):
        for batch in in_batches(cases[start : start + len(list(run))]):
            rows = slice(start, start := start + len(batch))
            yield from _rows(own, batch, hours[rows], units[rows])


def _rows(
    assessor: Assessor,
    cases: Sequence[Case],
    hours: Sequence[tuple[Stay, int]],
    units: Sequence[str | None],
) -> Iterator[Score]:
    assessed = assessor.assess(cases)
    made, rules, holding = assessed.prediction, assessor.rules, assessed.holding
    labs = np.array([not VARIABLES[name].bedside for name in made.names])
    picks = greedy_singly(made.covariance, made.gradients, labs, labs.sum())
    ranked, useful = np.array(made.names, object)[picks].tolist(), (picks >= 0).sum(axis=1).tolist()
    logit, propagated = made.logits[:, 0], made.propagated
    reach = Z95 * np.sqrt((propagated + made.epistemic).clip(0))
    risks = probability(np.column_stack([logit, logit - reach, logit + reach, made.logits[:, 1:]]))
    numbers = np.column_stack([risks, propagated, made.epistemic, made.aleatoric]).tolist()
    changes, flags = assessed.change.tolist(), holding.flags.tolist()
    positive = holding.screen.nonzero()[0]
    criteria = rules.criteria_met(assessed.checked.met[positive])
    screens = dict(zip(positive.tolist(), criteria, strict=True))

    for row, (case, (stay, hour)) in enumerate(zip(cases, hours, strict=True)):
        status, declined, question = assessed.statuses[row], made.declined[row], made.questions[row]
        measured = made.measured_names(row) if status.needs_attention else ()
        orders = assessor.suggest(case, status, changes[row], measured)
        own, excused = (
            _NO_NUMBERS if declined else numbers[row],
            rules.excused(assessed.checked, row),
        )
        cells = (
            stay.id,
            hour,
            *own[:3],
            assessed.tiers[row],
            () if declined else tuple(ranked[row][: useful[row]]),
            tuple([order.key for order in orders]),
            *(own[3:6] if question is Question.WITHIN_4_HOURS else _NO_NUMBERS[3:6]),
            *own[6:],
            declined,
            tuple(compress(rules.flags, flags[row])),
            status,
            tuple(screens.get(row, ())),
            case.at if stay.dated else None,
            stay.patient,
            units[row],
            question,
            excused and tuple(dict.fromkeys(each.key for each in excused)),
        )
        yield Score._make(cells)
