"""The clinical variables, as `variables.toml` defines them."""

from collections.abc import Mapping
from math import inf
from typing import Annotated, Literal

from pydantic import AfterValidator

from sepsis_engine.tables import Section, shipped


class Variable(Section, frozen=True):
    name: str
    label: str
    unit: str
    shown_unit: str | None = None
    bedside: bool = False
    plausible: tuple[float, float]
    normal: tuple[float, float] | None = None
    worse: Literal["high", "low", "either"] | None = None
    decimals: int = 0
    part_of: str | None = None
    rules_only: bool = False
    labels_only: bool = False

    @property
    def harmless(self) -> tuple[float, float]:
        """The normal range, left open on any side that is no sign of sepsis."""
        low, high = self.normal or (-inf, inf)
        return (
            low if self.worse in ("low", "either") else -inf,
            high if self.worse in ("high", "either") else inf,
        )

    def is_plausible(self, value: float) -> bool:
        return self.plausible[0] <= value <= self.plausible[1]

    def show(self, value: float) -> str:
        """The value as a clinician writes it, such as `38.9 °C`."""
        return self.with_unit(f"{value:.{self.decimals}f}")

    def with_unit(self, number: str) -> str:
        unit = self.unit if self.shown_unit is None else self.shown_unit
        gap = "" if unit[:1] in ("", "%", "/") else " "
        return f"{number}{gap}{unit}"


_TABLE = shipped("sepsis_engine", "variables.toml")

READABLE: Mapping[str, Variable] = {n: Variable(name=n, **row) for n, row in _TABLE.items()}
"""Everything a Reading can be of: the model's variables, their parts, and what labels need."""

VARIABLES: Mapping[str, Variable] = {
    n: v for n, v in READABLE.items() if not (v.part_of or v.rules_only or v.labels_only)
}
"""The variables that a model can read."""

CHARTED: Mapping[str, Variable] = {
    **VARIABLES,
    **{n: v for n, v in READABLE.items() if v.rules_only},
}
"""The variables that a chart holds, and so that rules can read. The model's come first."""


def _known_variable(name: str) -> str:
    if name not in CHARTED:
        raise ValueError(f"{name!r} is not a variable; use one of {', '.join(CHARTED)}")
    return name


VariableName = Annotated[str, AfterValidator(_known_variable)]
