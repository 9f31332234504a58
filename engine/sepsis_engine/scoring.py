"""Every hour of a recorded stay, as the rows of a table."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import compress, groupby
from typing import Any, NamedTuple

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
    said = (
        row
        for own, run in groupby(zip(units, cases, strict=True), lambda each: of_unit[each[0]])
        for batch in in_batches([case for _, case in run])
        for row in _said(own, batch)
    )
    for (stay, hour), case, unit, (*own, question, excused) in zip(
        hours, cases, units, said, strict=True
    ):
        where = (case.at if stay.dated else None, stay.patient, unit)
        yield Score._make((stay.id, hour, *own, *where, question, excused))


def _said(assessor: Assessor, cases: Sequence[Case]) -> Iterator[tuple[Any, ...]]:
    """The columns from `risk` to `screen`, and then the last two."""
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
    positive, criteria = holding.screen.tolist(), rules.criteria_met(assessed.checked.met)

    for case, (status, declined) in enumerate(zip(assessed.statuses, made.declined, strict=True)):
        measured = made.measured_names(case) if status.needs_attention else ()
        orders = assessor.suggest(cases[case], status, changes[case], measured)
        own, question = _NO_NUMBERS if declined else numbers[case], made.questions[case]
        yield (
            *own[:3],
            assessed.tiers[case],
            () if declined else tuple(ranked[case][: useful[case]]),
            tuple([order.key for order in orders]),
            *(own[3:6] if question is Question.WITHIN_4_HOURS else _NO_NUMBERS[3:6]),
            *own[6:],
            declined,
            tuple(compress(rules.flags, flags[case])),
            status,
            tuple(criteria[case]) if positive[case] else (),
            question,
            tuple(dict.fromkeys(each.key for each in rules.excused(assessed.checked, case))),
        )
