"""From cases to findings, with one model and one site's rules and orders."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, repeat

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, Indices
from sepsis_engine.assessment import Driver, Tier
from sepsis_engine.chances import OUTCOMES, Foreseen, Foresight
from sepsis_engine.finding import Finding, Gap, Prospect
from sepsis_engine.grid import Windows
from sepsis_engine.medical_history import COMFORT_MEASURES
from sepsis_engine.model import Model
from sepsis_engine.orders import LEAST_CHANCE, ORDERS, Order, rank_by_chance
from sepsis_engine.prediction import Prediction
from sepsis_engine.rule_results import ScreenResult
from sepsis_engine.rules import Checked, Holding, Rules
from sepsis_engine.status import Status, status_of, tier_despite_gap
from sepsis_engine.stays import Area, Case
from sepsis_engine.uncertainty import DECIMALS

_BATCH = 192
_EXPLAINED_TOGETHER = 8
"""The most cases that are explained in one run of the model.

Each case takes about ten windows, and ONNX Runtime keeps the memory of its largest batch.
"""
_PLACES = {status: place for place, status in enumerate(Status)}
_ATTENTION = np.array([status.needs_attention for status in OUTCOMES])

_Explainer = Callable[[], tuple[Driver, ...]]


@dataclass(frozen=True, eq=False)
class AssessedBatch:
    """What the model and the rules say of a batch of cases, as arrays and lists by case."""

    prediction: Prediction
    checked: Checked
    holding: Holding
    foresight: Foresight
    tiers: list[Tier]
    statuses: list[Status]
    testable: Flags
    """[case]: whether tests may be ranked for the patient at all."""

    @cached_property
    def foreseen(self) -> Foreseen:
        """What each order could change. It is worked out only if a caller ranks orders."""
        return self.foresight(self.prediction, self.checked)

    @cached_property
    def _places(self) -> Indices:
        places = [_PLACES[status] for status in self.statuses]
        return np.array(places)[:, None, None]

    @cached_property
    def others(self) -> Doubles:
        """[case, group, outcome]: the chance that an order's results lead to each other status.

        It is zero for the present status, and for a case that is not `testable`.
        """
        other = np.arange(len(OUTCOMES)) != self._places
        chances: Doubles = self.foreseen.statuses * other * self.testable[:, None, None]
        return chances

    @cached_property
    def change(self) -> Doubles:
        change: Doubles = self.others.sum(axis=2).round(DECIMALS)
        return change

    @cached_property
    def rise(self) -> Doubles:
        graver = _ATTENTION & (np.arange(len(OUTCOMES)) < self._places)
        rise: Doubles = (self.others * graver).sum(axis=2).round(DECIMALS)
        return rise


def in_batches(cases: Sequence[Case]) -> Iterator[Sequence[Case]]:
    """Splits the cases into batches that are small enough to stay in the processor's cache."""
    return (cases[start : start + _BATCH] for start in range(0, len(cases), _BATCH))


class Assessor:
    """Turns cases into findings, with one model, one set of rules and the orders on offer.

    One Assessor is safe to share between threads.
    """

    def __init__(
        self, model: Model, rules: Rules, orders: Iterable[Order] = ORDERS.values()
    ) -> None:
        self.model, self.rules, self.orders = model, rules, list(orders)
        self.foresight = Foresight(model.manifest, rules, [order.yields for order in self.orders])

    def assess(self, cases: Sequence[Case], repeatable: bool = False) -> AssessedBatch:
        manifest = self.model.manifest
        prediction = self.model.predict(Windows.of(cases, manifest.window_hours), repeatable)
        checked = self.rules.check(cases)
        holding = self.rules.holding(checked.met, checked.signs_before)
        tiers = prediction.tiers()
        flagged, positive = holding.flags.sum(axis=1).tolist(), holding.screen.tolist()
        statuses = list(map(status_of, tiers, flagged, positive))
        testable = list(map(self._is_testable, cases, statuses, checked.signs.tolist()))
        may_test = prediction.scored & testable
        return AssessedBatch(
            prediction, checked, holding, self.foresight, tiers, statuses, may_test
        )

    def _is_testable(self, case: Case, status: Status, signs: float) -> bool:
        """Returns whether lab tests may be ranked for this patient.

        They may not under comfort measures. Outside intensive care, a patient who needs no
        attention and has too few signs of infection is also left out: the imputer learned from ICU
        patients, and would expect their abnormal results of anyone.
        """
        is_worth_it = (
            case.unit.area is Area.ICU
            or status.needs_attention
            or signs >= self.rules.screen.signs_needed
        )
        return is_worth_it and not case.history.find(COMFORT_MEASURES)

    def suggest(
        self, case: Case, status: Status, change: Sequence[float], measured: Collection[str]
    ) -> list[Order]:
        """Returns the orders to suggest, ranked by their chance of changing the status.

        With a warning, the protocol's orders come first, except those for a variable that was
        `measured` this hour.
        """
        if case.history.find(COMFORT_MEASURES):
            return []
        if not status.warns(screen_warns=case.unit.area is Area.EMERGENCY):
            return (
                rank_by_chance(self.orders, change)
                if max(change, default=0) >= LEAST_CHANCE
                else []
            )
        chances = (
            0 if o.protocol else chance for o, chance in zip(self.orders, change, strict=True)
        )
        due = [o for o in self.orders if o.protocol and not any(n in measured for n in o.yields)]
        return due + rank_by_chance(self.orders, chances)

    def find(self, case: Case, gap: Gap | None = None) -> Finding:
        return next(self.find_many([case], [gap]))

    def find_many(
        self, cases: Sequence[Case], gaps: Iterable[Gap | None] = ()
    ) -> Iterator[Finding]:
        """Yields a finding for each case, in order.

        Each finding is exactly what its case would get alone, so that it can be replayed. Only the
        last digit of a driver's effect may differ.
        """
        gap = chain(gaps, repeat(None))
        for batch in in_batches(cases):
            assessed = self.assess(batch, repeatable=True)
            explainers = self._explainers(batch, assessed.statuses)
            for row, case in enumerate(batch):
                yield self._finding(case, next(gap), assessed, row, explainers[row])

    def _explainers(self, cases: Sequence[Case], statuses: Sequence[Status]) -> list[_Explainer]:
        """Returns, for each case, a function that works out the drivers of its risk.

        A caller that asks why one risk is high asks it of all, so high-risk cases share runs of the
        model.
        """
        high = [row for row, status in enumerate(statuses) if status is Status.HIGH]
        explainers: list[_Explainer] = [partial(self.model.explain, case) for case in cases]
        for start in range(0, len(high), _EXPLAINED_TOGETHER):
            rows = high[start : start + _EXPLAINED_TOGETHER]
            together = cache(partial(self.model.explain_many, [cases[row] for row in rows]))
            for place, row in enumerate(rows):
                explainers[row] = partial(lambda of, place: of()[place], together, place)
        return explainers

    def _finding(
        self, case: Case, gap: Gap | None, assessed: AssessedBatch, row: int, explain: _Explainer
    ) -> Finding:
        assessment = self.model.assessment(case, assessed.prediction, row)
        if gap and tier_despite_gap(assessment.tier) is Tier.UNKNOWN:
            assessment = replace(assessment, tier=Tier.UNKNOWN, estimate=None)
        evidence, holding = assessed.checked.evidence[row], assessed.holding
        flags = self.rules.raised(case, holding.flags[row], evidence)
        screen = ScreenResult()
        if holding.screen[row]:
            values = self.rules.organ_values(case, evidence)
            screen = self.rules.screen_result(case, evidence)._replace(values=values)
        prospects = self._prospects(assessed, row) if assessment.estimate else {}
        change = [prospects[o.key].change if prospects else 0 for o in self.orders]
        status = status_of(assessment.tier, flags, screen.keys)
        orders = self.suggest(case, status, change, assessed.prediction.measured_names(row))
        return Finding(
            assessment=assessment,
            latest=case.chart.latest(case.at),
            flags=flags,
            screen=screen,
            gap=gap,
            prospects=prospects,
            orders=tuple(order.key for order in orders),
            explain=explain,
            area=case.unit.area,
            age=case.age,
            history=case.history,
            excused=self.rules.excused(assessed.checked, row),
            has_cleared=partial(self.rules.has_cleared, case),
        )

    def _prospects(self, assessed: AssessedBatch, row: int) -> dict[str, Prospect]:
        others, has_organ = assessed.others[row], bool(assessed.holding.organ[row])
        columns = (
            assessed.change[row],
            assessed.rise[row],
            others.argmax(axis=1),
            others.max(axis=1),
        )
        return {
            order.key: Prospect(change, rise, OUTCOMES[likeliest], chance, not has_organ)
            for order, change, rise, likeliest, chance in zip(
                self.orders, *(column.tolist() for column in columns), strict=True
            )
        }
