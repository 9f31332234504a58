"""Computes the geometry of the risk charts.

Coordinates are percentages of the plot, so that a chart can stretch without stretching its text.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import NamedTuple, Self

from sepsis_cds.store.assessments import OVERDUE
from sepsis_cds.store.overview import RiskPoint
from sepsis_engine import HOUR
from sepsis_engine.assessment import Forecast
from sepsis_engine.manifest import Tiers

_LEAST_RISK = 0.0001
_RISK_TICKS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_TICK_HOURS = (1, 2, 3, 6, 12, 24, 48, 96, 168)
_MOST_TICKS = 6

_Scored = tuple[datetime, float, float, float]


class AxisTick(NamedTuple):
    place: float
    label: str


@dataclass(frozen=True)
class TimeAxis:
    start: datetime
    end: datetime
    width: float = 100

    def __call__(self, time: datetime) -> float:
        return round(self.width * ((time - self.start) / (self.end - self.start)), 2)

    def ticks(self, zone: tzinfo) -> Iterator[AxisTick]:
        hours = (self.end - self.start) / HOUR
        step = next((h for h in _TICK_HOURS if hours / h <= _MOST_TICKS), _TICK_HOURS[-1])
        # Adding to a local time keeps to the wall clock, across a change of daylight saving too.
        local = self.start.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0)
        while local < self.end:
            if 0 <= self(local) <= 0.86 * self.width:
                label = f"{local:%H:%M}" if local.hour else f"{local:%b} {local.day}"
                yield AxisTick(self(local), label)
            local += step * HOUR


@dataclass(frozen=True)
class RiskAxis:
    """An axis for risk, which is logarithmic because the tiers lie within the first few percent."""

    least: float
    most: float

    @classmethod
    def around(cls, risks: Iterable[float | None]) -> Self:
        values = list(filter(None, risks))
        return cls(max(min(values) / 1.25, _LEAST_RISK), min(max(values) * 1.25, 1))

    def across(self, risk: float) -> float:
        within = min(max(risk, self.least), self.most)
        return round(100 * math.log(within / self.least) / math.log(self.most / self.least), 2)

    def __call__(self, risk: float) -> float:
        return round(100 - self.across(risk), 2)

    def ticks(self) -> list[AxisTick]:
        return [
            AxisTick(self(r), f"{100 * r:g}%") for r in _RISK_TICKS if self.least <= r <= self.most
        ]


class Curve(NamedTuple):
    """The SVG path data of a risk's line and of the band around it."""

    line: str
    band: str


def path(points: Iterable[tuple[float, float]]) -> str:
    """Returns SVG path data through the points.

    It ends in `h0`, so that a lone point shows as a dot.
    """
    return "M" + "L".join(f"{x:g} {y:g}" for x, y in points) + "h0"


def _runs(points: Iterable[RiskPoint]) -> list[list[_Scored]]:
    """Splits risks into runs that are each drawn as one unbroken curve.

    A run ends wherever no risk was given, an hour was missed, or the model changed.
    """
    runs: list[list[_Scored]] = []
    last = None
    for point in points:
        if point.risk is None or point.low is None or point.high is None:
            last = None
            continue
        if last is None or last.model != point.model or point.at - last.at > OVERDUE:
            runs.append([])
        runs[-1].append((point.at, point.risk, point.low, point.high))
        last = point
    return runs


def trend(points: Iterable[RiskPoint], x: TimeAxis, y: RiskAxis) -> str:
    return "".join(path((x(at), y(risk)) for at, risk, _, _ in run) for run in _runs(points))


def curve(points: Iterable[RiskPoint], x: TimeAxis, y: RiskAxis) -> Curve:
    curves = [
        _banded([(x(at), y(risk), y(low), y(high)) for at, risk, low, high in run])
        for run in _runs(points)
    ]
    return Curve("".join(c.line for c in curves), "".join(c.band for c in curves))


def _banded(run: Sequence[tuple[float, float, float, float]]) -> Curve:
    outline = [*((x, high) for x, _, _, high in run), *((x, low) for x, _, low, _ in run[::-1])]
    return Curve(path((x, y) for x, y, _, _ in run), path(outline) + "Z")


@dataclass(frozen=True)
class RiskChart:
    """A chart of the risk so far and, if there is a forecast, of the risk at each later horizon."""

    x: TimeAxis
    y: RiskAxis
    history: Curve
    forecast: Curve | None
    horizons: list[tuple[float, Forecast]]

    @classmethod
    def of(
        cls,
        points: Sequence[RiskPoint],
        forecast: Sequence[Forecast],
        start: datetime,
        end: datetime,
        tiers: Tiers,
    ) -> Self:
        edges = [edge for p in points for edge in (p.low, p.high)]
        edges += (edge for f in forecast for edge in f.band)
        y = RiskAxis.around([*edges, tiers.medium / 2, tiers.high * 2])
        x = TimeAxis(start, end, 68 if forecast else 96)
        # The horizons are evenly spaced, since the first ones are too close together to label.
        horizons = [(76 + 21 * n / (len(forecast) - 1), f) for n, f in enumerate(forecast)]
        ahead = [(at, y(f.risk), y(f.band.low), y(f.band.high)) for at, f in horizons]
        return cls(x, y, curve(points, x, y), _banded(ahead) if ahead else None, horizons)
