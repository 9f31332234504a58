"""What a model and a site's policy would have said of recorded stays, hour by hour."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, groupby, islice

from cds_hooks.replay import ReplayedPolicy
from sepsis_cds.review.cases import Case, Moment
from sepsis_engine.arrays import probability
from sepsis_engine.assessor import Assessor, in_batches
from sepsis_engine.evaluation.policy import WarnedHour
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Case as Hour
from sepsis_engine.stays import Stay

_TOGETHER = 16

AssessorOf = Callable[[str | None], Assessor]


def replayed(
    stays: Iterable[Stay], assessor_of: AssessorOf, policy: ReplayedPolicy
) -> Iterator[Case]:
    """Each hour uses only what was known by its end. Every warning is taken to be dismissed."""
    remaining = iter(stays)
    while together := list(islice(remaining, _TOGETHER)):
        hours = [[stay.case(hour) for hour in range(stay.hours)] for stay in together]
        placed = [(s.unit_at(h.at), h) for s, own in zip(together, hours, strict=True) for h in own]
        found = _assessed(placed, assessor_of, policy)
        for stay, own in zip(together, hours, strict=True):
            yield _case(stay, own, list(islice(found, len(own))), policy)


def _assessed(
    placed: Sequence[tuple[str | None, Hour]], assessor_of: AssessorOf, policy: ReplayedPolicy
) -> Iterator[tuple[Moment, WarnedHour | None]]:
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
                    Moment(hour.at, unit, status, risk, made.questions[row], declined, warns),
                    state,
                )


def _case(
    stay: Stay,
    hours: Sequence[Hour],
    found: Sequence[tuple[Moment, WarnedHour | None]],
    policy: ReplayedPolicy,
) -> Case:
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
    return Case(stay, moments, told, len(told))


def _has_cleared(rules: Rules, hours: Sequence[Hour], variable: str) -> bool:
    return any(rules.has_cleared(hour, variable) for hour in hours)
