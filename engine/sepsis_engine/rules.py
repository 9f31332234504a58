"""Red flags and the sepsis screen: rules on measured values, which hold whatever the model says.

The rules are worked out on chances. A measured fact has a chance of 0 or 1, so the same code says
what holds now and how likely a new result is to change that.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, groupby
from math import prod
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from sepsis_engine import tables
from sepsis_engine.arrays import Doubles, Flags, Indices
from sepsis_engine.chart import Chart, Point
from sepsis_engine.conditions import Condition, Excuse, Sieve
from sepsis_engine.errors import InputError
from sepsis_engine.medical_history import MedicalHistory
from sepsis_engine.ranking import members_of
from sepsis_engine.readings import Reading
from sepsis_engine.rule_results import Excused, Met, OrganValue, ScreenResult
from sepsis_engine.rule_tables import Criterion, FlagRule, RedFlags, Screen
from sepsis_engine.stays import Case, by_chart
from sepsis_engine.sufficiency import ADULT_AGE
from sepsis_engine.uncertainty import DECIMALS
from sepsis_engine.variables import CHARTED

_BETWEEN_CHARTINGS = 15 * 60
"""The seconds within which vital signs count as one charting."""


class _Applied(NamedTuple):
    """The conditions as they apply to one history."""

    conditions: list[Condition | None]
    excuses: list[Excuse | None]
    counts: Flags
    signs: list[list[Condition]]
    """The conditions of each sign of infection."""


class Checked(NamedTuple):
    """The results of trying every condition on a batch of cases."""

    evidence: list[list[Point | None]]
    """[case, condition]: the value that meets the condition, or None."""
    met: Doubles
    """[case, condition]: 1 if the condition is met, and otherwise 0."""
    signs_before: Doubles
    """[case]: the signs at the charting before the latest, where a flag could turn on them."""
    counts: Flags
    """[case, condition]: whether the condition can be met. None can in a child."""
    signs: Doubles
    """[case]: how many signs of infection are met."""
    moved: dict[tuple[int, int], Condition]
    """The conditions whose limit the patient's baseline has moved, by case and condition."""
    excused: dict[int, dict[int, tuple[Point, Excuse]]]
    """The values that would have met a condition but for the history, by case and condition."""


class Holding(NamedTuple):
    """The chances that each red flag, the screen and any organ dysfunction hold.

    The arrays keep whatever axes the conditions' chances had before the axis of conditions.
    """

    flags: Doubles
    """[..., flag]: the chance that each red flag holds."""
    screen: Doubles
    organ: Doubles


class Rules:
    def __init__(self, red_flags: RedFlags, screen: Screen) -> None:
        self.red_flags, self.screen = red_flags, screen
        self.flags = {key: rule for key, rule in red_flags.root.items() if rule.enabled}
        self._signs = {key: each for key, each in screen.signs.items() if each.enabled}
        self._organs = {key: each for key, each in screen.organs.items() if each.enabled}
        for key, rule in self.flags.items():
            if unknown := set(rule.organs) - screen.organs.keys():
                raise InputError(f"the red flag {key} names {min(unknown)!r}, which is no organ")
        criteria = [each.any for each in (*self._signs.values(), *self._organs.values())]
        groups = list(dict.fromkeys(g for rule in self.flags.values() for g in rule.groups))
        self.conditions = list(dict.fromkeys(c for group in (*criteria, *groups) for c in group))
        self._applied = lru_cache(maxsize=4096)(self._apply)
        # This is cached because a result stands for hours, and a report holds every hour's.
        self._organ_value = lru_cache(maxsize=4096)(self._new_organ_value)
        self._sieve = Sieve(self.conditions)
        # Conditions are looked up by identity, since comparing two costs more than trying one.
        every = (*criteria, *(group for rule in self.flags.values() for group in rule.groups))
        self._places = {id(c): self.conditions.index(c) for group in every for c in group}
        self._criteria, self._groups = (members_of(g, self.conditions) for g in (criteria, groups))
        self._flag_groups = members_of([rule.groups for rule in self.flags.values()], groups)
        self._flag_organs = members_of([r.organs for r in self.flags.values()], list(self._organs))
        self._asks_organ = np.array([bool(rule.organs) for rule in self.flags.values()], np.bool_)
        needed = np.array(
            [
                screen.signs_needed if o.signs_needed is None else o.signs_needed
                for o in self._organs.values()
            ],
            np.intp,
        )
        self._levels = np.unique(needed)
        self._enough = needed <= self._levels[:, None]
        self._twice = np.array([rule.signs_twice for rule in self.flags.values()], np.intp)
        self.flag_variables = frozenset(
            condition.variable for rule in self.flags.values() for condition in self._read_by(rule)
        )
        """The variables that a red flag reads, with the pressures that a mean is made from."""
        if "mean_bp" in self.flag_variables:
            self.flag_variables |= {"sys_bp", "dias_bp"}
        self._of_organs = [c for each in self._organs.values() for c in each.any]
        bedside = (c.variable for sign in self._signs.values() for c in sign.any)
        self._charted = {name for name in bedside if CHARTED[name].bedside}

    @classmethod
    def load(cls, red_flags_file: Path | None = None, screen_file: Path | None = None) -> Self:
        """Loads the shipped rules, as a site's files amend them."""
        flags = tables.load(RedFlags, tables.shipped(__package__, "red_flags.toml"), red_flags_file)
        screen = tables.load(Screen, tables.shipped(__package__, "screen.toml"), screen_file)
        return cls(flags, screen)

    def amended(self, red_flags_file: Path | None, screen_file: Path | None) -> Self:
        """Returns these rules as a unit's own files amend them."""
        flags = tables.load(RedFlags, self.red_flags.model_dump(), red_flags_file)
        return type(self)(flags, tables.load(Screen, self.screen.model_dump(), screen_file))

    @property
    def circumstances(self) -> set[str]:
        """The keys of the circumstances that the rules name."""
        return {key for c in self.conditions for key in (*c.unless, c.only_with) if key}

    def flags_fed_by(self, variable: str, value: float) -> list[str]:
        """Returns the keys of the red flags with a condition of their own that this value meets."""
        own = ((key, chain(*rule.groups)) for key, rule in self.flags.items())
        return [key for key, conditions in own if _meets_any(conditions, variable, value)]

    def suggests_organ(self, variable: str, value: float) -> bool:
        return _meets_any(self._of_organs, variable, value)

    def check(self, cases: Sequence[Case]) -> Checked:
        """Tries every condition on each case, as the patient's history has set it.

        Nothing is met in a child, since the limits are for adults: a mean pressure of 48 is normal
        in a newborn.
        """
        adult = [case.age is None or case.age >= ADULT_AGE for case in cases]
        applied: list[_Applied] = []
        for history, run in groupby(cases, attrgetter("history")):
            applied += [self._applied(history)] * len(list(run))
        evidence: list[list[Point | None]] = [[None] * len(self.conditions) for _ in cases]
        met = np.zeros((len(cases), len(self.conditions)))
        excused: dict[int, dict[int, tuple[Point, Excuse]]] = {}
        for chart, own, moments in by_chart(cases):
            times = moments.tolist()
            for moment, column in self._sieve.worth_trying(chart, moments):
                if not adult[row := own.start + moment]:
                    continue
                condition, excuse = applied[row].conditions[column], applied[row].excuses[column]
                if condition and (point := condition.evidence(chart, times[moment])):
                    evidence[row][column], met[row, column] = point, 1
                elif excuse and (point := self.conditions[column].evidence(chart, times[moment])):
                    excused.setdefault(row, {})[column] = point, excuse
        signs = self._criteria_met(met)[:, : len(self._signs)].sum(axis=1)
        # Earlier signs are counted for a case that is one sign short too, since one new result can
        # add a sign.
        near = signs + 1 >= min(self._twice[self._twice > 0], default=np.inf)
        before = np.zeros(len(cases))
        for row in near.nonzero()[0].tolist():
            before[row] = self._signs_before(cases[row], applied[row])
        counts = np.array([each.counts for each in applied]) & np.array(adult)[:, None]
        moved = {
            (row, column): condition
            for row, case in enumerate(cases)
            if case.history.baselines
            for column, condition in enumerate(applied[row].conditions)
            if condition and condition is not self.conditions[column]
        }
        return Checked(evidence, met, before, counts, signs, moved, excused)

    def holding(self, met: Doubles, signs_before: Doubles) -> Holding:
        """Works out the rules from `met`, [..., condition], whose chances are independent."""
        # With the conditions on the first axis, each step works on long, contiguous rows.
        shape = met.shape[:-1]
        unmet = 1 - met.reshape(prod(shape), met.shape[-1]).T
        before = np.broadcast_to(signs_before, shape).ravel()
        criteria = 1 - _all_of(unmet, self._criteria)
        signs, organs = criteria[: len(self._signs)], criteria[len(self._signs) :]
        at_least = _at_least(signs, max([0, *self._levels, *self._twice]))
        organ = 1 - (1 - organs).prod(axis=0)
        named = 1 - _all_of(1 - organs, self._flag_organs)
        flags = (
            _all_of(1 - _all_of(unmet, self._groups), self._flag_groups)
            * at_least[self._twice]
            * (before >= self._twice[:, None])
            * np.where(self._asks_organ[:, None], named, 1)
        )
        # Each further sign lets more organs count, and adds the chance that only those are met.
        counting = 1 - (1 - organs * self._enough[:, :, None]).prod(axis=1)
        counting[1:] -= counting[:-1].copy()
        screen = (at_least[self._levels] * counting).sum(axis=0)
        flags = flags.T.reshape(*shape, len(flags))
        return Holding(flags, screen.reshape(shape), organ.reshape(shape))

    def raised(
        self, case: Case, flags: Iterable[float], evidence: Sequence[Point | None]
    ) -> tuple[Met, ...]:
        """Returns one case's red flags, from its rows of `Holding.flags` and `Checked.evidence`."""
        raised = []
        for (key, rule), holds in zip(self.flags.items(), flags, strict=True):
            if holds:
                signs, organs, _ = self.screen_result(case, evidence)
                named = [met for met in organs if met.key in rule.organs]
                criteria = (*(signs if rule.signs_twice else ()), *named)
                own = self._found(chain(*rule.groups), case, evidence)
                raised.append(Met.of(key, rule.label, chain(own, *(m.found for m in criteria))))
        return tuple(raised)

    def screen_result(self, case: Case, evidence: Sequence[Point | None]) -> ScreenResult:
        def met(criteria: Mapping[str, Criterion]) -> tuple[Met, ...]:
            tried = ((key, c, self._found(c.any, case, evidence)) for key, c in criteria.items())
            return tuple(Met.of(key, c.label, found) for key, c, found in tried if found)

        return ScreenResult(met(self._signs), met(self._organs))

    def organ_values(self, case: Case, evidence: Sequence[Point | None]) -> tuple[OrganValue, ...]:
        """Returns the latest value of each variable that a met organ criterion reads."""
        at, applied, values = case.at.timestamp(), self._applied(case.history).conditions, []
        for key, organ in self._organs.items():
            columns = [self._places[id(condition)] for condition in organ.any]
            for column in columns if any(evidence[column] for column in columns) else ():
                own = applied[column]
                point = own and (evidence[column] or own.latest(case.chart, at))
                if point:
                    value, is_met = round(point.value, DECIMALS), bool(evidence[column])
                    values.append(self._organ_value(key, column, value, is_met))
        return tuple(values)

    def has_cleared(self, case: Case, variable: str) -> bool:
        """Whether that variable has been measured to be within every organ's limits again."""
        applied, at = self._applied(case.history).conditions, case.at.timestamp()
        own = (applied[self._places[id(c)]] for c in self._of_organs if c.variable == variable)
        return all(condition.has_cleared(case.chart, at) for condition in own if condition)

    def excused(self, checked: Checked, row: int) -> tuple[Excused, ...]:
        """Returns the criteria that only the patient's history keeps one case from meeting."""
        if not (own := checked.excused.get(row)):
            return ()
        return tuple(
            Excused(key, criterion.label, found[0].reading(condition.variable), found[1])
            for key, criterion in chain(self._signs.items(), self._organs.items())
            if not any(checked.evidence[row][self._places[id(c)]] for c in criterion.any)
            for condition in criterion.any
            if (found := own.get(self._places[id(condition)]))
        )

    def criteria_met(self, met: Doubles) -> list[list[str]]:
        """Returns the keys of the criteria that are met, for each row of `Checked.met`."""
        keys = [*self._signs, *self._organs]
        return [list(compress(keys, row)) for row in self._criteria_met(met).tolist()]

    def _read_by(self, rule: FlagRule) -> list[Condition]:
        organs = [each for key, each in self._organs.items() if key in rule.organs]
        criteria = [*organs, *(self._signs.values() if rule.signs_twice else ())]
        return list(chain(*rule.groups, *(each.any for each in criteria)))

    def _new_organ_value(self, key: str, column: int, value: float, is_met: bool) -> OrganValue:
        condition = self.conditions[column]
        worse_at = condition.clearly_worse_than(value)
        return OrganValue(
            key=key, variable=condition.variable, value=value, worse_at=worse_at, is_met=is_met
        )

    def _apply(self, history: MedicalHistory) -> _Applied:
        given = [condition.given(history) for condition in self.conditions]
        counts = np.array([condition is not None for condition, _ in given], np.bool_)
        conditions = [condition for condition, _ in given]
        signs = [
            [own for c in sign.any if (own := conditions[self._places[id(c)]])]
            for sign in self._signs.values()
        ]
        return _Applied(conditions, [excuse for _, excuse in given], counts, signs)

    def _criteria_met(self, met: Doubles) -> Doubles:
        return 1 - _all_of(1 - met.T, self._criteria).T

    def _found(
        self, conditions: Iterable[Condition], case: Case, evidence: Sequence[Point | None]
    ) -> list[tuple[Reading, Condition]]:
        applied = self._applied(case.history).conditions
        return [
            (point.reading(own.variable), own)
            for column in (self._places[id(condition)] for condition in conditions)
            if (point := evidence[column]) and (own := applied[column])
        ]

    def _signs_before(self, case: Case, applied: _Applied) -> int:
        at = case.at.timestamp()
        latest = self._last_charting(case.chart, at, at)
        before = latest and self._last_charting(case.chart, at, latest - _BETWEEN_CHARTINGS)
        if before is None:
            return 0
        signs = 0
        for conditions in applied.signs:
            for condition in conditions:
                if condition.evidence(case.chart, at, before):
                    signs += 1
                    break
        return signs

    def _last_charting(self, chart: Chart, at: float, until: float) -> float | None:
        times = [point.time for name in self._charted if (point := chart.last(name, at, until))]
        return max(times) if times else None


def _meets_any(conditions: Iterable[Condition], variable: str, value: float) -> bool:
    return any(c.variable == variable and c.meets(value) for c in conditions)


def _all_of(chances: Doubles, groups: Indices) -> Doubles:
    """Returns [group, case]: the chance that all of a group's independent events happen.

    `chances` is [event, case]. The padding of a group, -1, stands for an event that is certain.
    """
    padded = np.empty((len(chances) + 1, chances.shape[1]))
    padded[:-1], padded[-1] = chances, 1
    product: Doubles = padded[groups.T].prod(axis=0)
    return product


def _at_least(chances: Doubles, most: int) -> Doubles:
    """Returns [count, case]: the chance that at least so many independent events happen."""
    at_least = np.zeros((most + 1, chances.shape[1]))
    at_least[0] = 1
    for chance in chances:
        at_least[1:] += chance * (at_least[:-1] - at_least[1:])
    return at_least
