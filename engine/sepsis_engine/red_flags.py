"""Red flags: fixed rules on measured values, which warn whatever the model says."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, RootModel, model_validator

from sepsis_engine import tables
from sepsis_engine.chart import NAMES, Chart
from sepsis_engine.readings import Reading
from sepsis_engine.stays import Case
from sepsis_engine.sufficiency import ADULT_AGE
from sepsis_engine.tables import Section
from sepsis_engine.variables import VariableName


class Condition(Section, frozen=True):
    variable: VariableName
    below: float | None = None
    at_least: float | None = None
    within_hours: PositiveFloat
    sustained_minutes: NonNegativeFloat = 0

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        if (self.below is None) == (self.at_least is None):
            raise ValueError("give either below or at_least")
        return self

    def evidence(self, chart: Chart, at: datetime) -> Reading | None:
        """The latest reading, if the condition holds."""
        run = list(takewhile(lambda r: self._meets(r.value), chart.newest_first(self.variable, at)))
        if not run or at - run[0].time > timedelta(hours=self.within_hours):
            return None
        lasted = run[0].time - run[-1].time
        return run[0] if lasted >= timedelta(minutes=self.sustained_minutes) else None

    def is_ever_met(self, chart: Chart) -> bool:
        values = chart.value[chart.variable == NAMES.index(self.variable)]
        return any(map(self._meets, values.tolist()))

    def _meets(self, value: float) -> bool:
        if self.below is not None:
            return value < self.below
        return self.at_least is not None and value >= self.at_least


class FlagRule(Section, frozen=True):
    label: str = Field(min_length=1, max_length=80)
    when: tuple[Condition, ...] = Field(min_length=1)
    enabled: bool = True


@dataclass(frozen=True)
class RedFlag:
    key: str
    label: str
    evidence: tuple[Reading, ...]


class RedFlags(RootModel[dict[str, FlagRule]], frozen=True):
    @classmethod
    def load(cls, site_file: Path | None = None) -> Self:
        return tables.load(cls, tables.shipped("sepsis_engine", "red_flags.toml"), site_file)

    def possible_in(self, chart: Chart) -> Self:
        """The few rules worth asking about at every hour of a recorded stay."""
        rules = self.root.items()
        return type(self)({k: r for k, r in rules if all(c.is_ever_met(chart) for c in r.when)})

    def raised(self, case: Case) -> tuple[RedFlag, ...]:
        """None for a child: a mean pressure of 48 is normal in a newborn."""
        if case.age is not None and case.age < ADULT_AGE:
            return ()
        flags = []
        for key, rule in self.root.items():
            evidence = [condition.evidence(case.chart, case.at) for condition in rule.when]
            if rule.enabled and all(evidence):
                flags.append(RedFlag(key, rule.label, tuple(filter(None, evidence))))
        return tuple(flags)
