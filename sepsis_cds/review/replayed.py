"""Replays recorded stays hour by hour, to find what a model and a policy would have said."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain, compress, groupby, islice

from cds_hooks.replay import ReplayedPolicy
from sepsis_cds.review.cases import ReviewCase, ScoredMoment
from sepsis_engine.arrays import probability
from sepsis_engine.assessor import Assessor, in_batches
from sepsis_engine.evaluation.policy import WarnedHour
from sepsis_engine.parallel import in_slices
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Case, Stay

_STAYS_PER_TASK = 32

AssessorOf = Callable[[str | None], Assessor]
_Replayed = tuple[list[ScoredMoment], list[datetime]]
"""A stay's assessments, and the times at which a warning interrupted a clinician."""


def replayed(
    stays: Sequence[Stay], assessor_of: AssessorOf, policy: ReplayedPolicy
) -> Iterator[ReviewCase]:
    """Yields each stay's case, as if every warning had been dismissed.

    Each hour uses only what was known by its end.
    """

    def replay(together: Sequence[Stay]) -> list[_Replayed]:
        hours = [[stay.case(hour) for hour in range(stay.hours)] for stay in together]
        placed = [(s.unit_at(h.at), h) for s, own in zip(together, hours, strict=True) for h in own]
        found = _assessed(placed, assessor_of, policy)
        return [_under_policy(own, list(islice(found, len(own))), policy) for own in hours]

    outcomes = chain.from_iterable(in_slices(replay, stays, _STAYS_PER_TASK))
    for stay, (moments, told) in zip(stays, outcomes, strict=True):
        yield ReviewCase(stay, moments, told, len(told))


def _assessed(
    placed: Sequence[tuple[str | None, Case]], assessor_of: AssessorOf, policy: ReplayedPolicy
) -> Iterator[tuple[ScoredMoment, WarnedHour | None]]:
    of_unit = {unit: assessor_of(unit) for unit, _ in dict(placed).items()}
    units = (unit for unit, _ in placed)
    for assessor, run in groupby(placed, lambda each: of_unit[each[0]]):
        for batch in in_batches([hour for _, hour in run]):
            assessed, rules = assessor.assess(batch), assessor.rules
            made, holding = assessed.prediction, assessed.holding
            risks = probability(made.logits[:, 0]).tolist()
            for row, (hour, unit) in enumerate(zip(batch, units, strict=False)):
                status, declined = assessed.statuses[row], made.declined[row]
                risk, state = None if declined else risks[row], None
                if warns := status.warns(policy.screen_warns(unit, hour.unit.area)):
                    evidence = assessed.checked.evidence[row]
                    state = WarnedHour(
                        *(hour.at, unit, assessed.tiers[row], risk),
                        flags=tuple(compress(rules.flags, holding.flags[row])),
                        organs=rules.organ_values(hour, evidence) if holding.screen[row] else (),
                        area=hour.unit.area,
                        history=hour.history,
                    )
                yield (
                    ScoredMoment(hour.at, unit, status, risk, made.questions[row], declined, warns),
                    state,
                )


def _under_policy(
    hours: Sequence[Case],
    found: Sequence[tuple[ScoredMoment, WarnedHour | None]],
    policy: ReplayedPolicy,
) -> _Replayed:
    rows = [row for row, (_, state) in enumerate(found) if state]
    states = [
        state._replace(
            has_cleared=partial(
                _has_cleared, policy.rules_of(state.unit), hours[before + 1 : row + 1]
            )
        )
        for before, row in zip([0, *rows], rows, strict=False)
        if (state := found[row][1])
    ]
    told = [state.at for state in compress(states, policy.interrupts(states))]
    # Before the first warning nothing has been dismissed, so only the history can hold one back.
    moments = [
        each._replace(is_held=True) if each.warns and not (told and told[0] <= each.at) else each
        for each, _ in found
    ]
    return moments, told


def _has_cleared(rules: Rules, hours: Sequence[Case], variable: str) -> bool:
    return any(rules.has_cleared(hour, variable) for hour in hours)
