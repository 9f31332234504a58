"""Plots each variable over time, with this hour's imputed value apart from the measured ones."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sepsis_cds.dashboard.charts import AxisTick, TimeAxis, path
from sepsis_engine import CHARTED, Reading
from sepsis_engine.assessment import Imputed
from sepsis_engine.variables import Variable

# Beyond this many, dots would only thicken the line.
_MOST_DOTS = 80
_TICK_ROOM = 20


@dataclass(frozen=True)
class Series:
    variable: Variable
    readings: list[Reading]
    """The variable's readings, oldest first."""
    imputed: Imputed | None
    x: TimeAxis
    least: float
    most: float

    def y(self, value: float) -> float:
        within = min(max(value, self.least), self.most)
        return round(100 * (self.most - within) / (self.most - self.least), 1)

    @property
    def line(self) -> str:
        return path((self.x(r.time), self.y(r.value)) for r in self.readings)

    @property
    def dots(self) -> str:
        dotted = self.readings if len(self.readings) <= _MOST_DOTS else self.readings[-1:]
        return "".join(path([(self.x(r.time), self.y(r.value))]) for r in dotted)

    @property
    def ticks(self) -> list[AxisTick]:
        """Returns ticks for the highest and lowest value, or only the highest if they overlap."""
        values = [r.value for r in self.readings]
        top, bottom = (
            AxisTick(self.y(v), f"{v:.{self.variable.decimals}f}")
            for v in (max(values), min(values))
        )
        return [top, bottom] if bottom.place - top.place >= _TICK_ROOM else [top]

    @property
    def abnormal(self) -> str | None:
        """Returns "Low" or "High" if the latest value, rounded as shown, is not normal."""
        if self.variable.normal is None:
            return None
        low, high = self.variable.normal
        value = round(self.readings[-1].value, self.variable.decimals)
        return "Low" if value < low else "High" if value > high else None


def all_series(
    readings: Iterable[Reading], imputed: Iterable[Imputed], x: TimeAxis, *, adult: bool
) -> list[Series]:
    """Returns a series for every variable, measured or not.

    Normal ranges are shown only if `adult` is true, since they do not hold for children.
    """
    by_variable = defaultdict(list)
    for reading in sorted(readings, key=lambda r: (r.time, not r.derived, r.value)):
        by_variable[reading.variable].append(reading)
    guesses = {guess.variable: guess for guess in imputed if _is_informative(guess)}
    variables = (v if adult else v.model_copy(update={"normal": None}) for v in CHARTED.values())
    return [_series(v, by_variable[v.name], guesses.get(v.name), x) for v in variables]


def _is_informative(guess: Imputed) -> bool:
    """Returns whether an imputed range is narrow enough to show.

    A range that covers every normal value and more tells a clinician nothing.
    """
    variable = CHARTED[guess.variable]
    low, high = variable.normal or variable.plausible
    is_wide = guess.high - guess.low > (variable.plausible[1] - variable.plausible[0]) / 2
    least, most = (round(edge, variable.decimals) for edge in (guess.low, guess.high))
    return not (is_wide or (least <= low and high <= most and (least, most) != (low, high)))


def _series(
    variable: Variable, readings: list[Reading], guess: Imputed | None, x: TimeAxis
) -> Series:
    values = [*(r.value for r in readings), *(variable.normal or ())]
    values += (guess.low, guess.high) if guess else ()
    least, most = min(values, default=0), max(values, default=0)
    margin = 0.08 * (most - least) or 1
    return Series(variable, readings, guess, x, least - margin, most + margin)
