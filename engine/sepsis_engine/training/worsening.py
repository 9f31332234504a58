"""This module makes pairs of charts that differ only in that one variable is worse in the second.

The labels alone would let a worse value lower the risk, through a trend or through what the
imputer then expects of other variables. Training penalises every pair in which it does.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.grid import COLUMN, Windows
from sepsis_engine.scales import Scales
from sepsis_engine.variables import VARIABLES

_PRESSURES = ("sys_bp", "dias_bp", "mean_bp")
_AT_THE_BEDSIDE = (
    *("heart_rate", "resp_rate", "temperature", "spo2", *_PRESSURES),
    *("lactate", "wbc", "platelets", "creatinine", "bilirubin_total"),
)
"""Clinicians judge sepsis by these key variables, so they get more pairs and stricter margins."""
_MIDDLES = {"temperature": 36.8, "wbc": 7.0}
_HOURS = np.array([1, 2, 3, 3, 3, 3, 6, 12, 48])
_RECENT_HOURS = 6
_MARGIN = 0.09
_LESSER_WEIGHT = 0.15
"""Older changes and other variables get this weight. At full weight they cost too much AUROC."""


def worse_pairs(
    windows: Windows, scales: Scales, random: np.random.Generator
) -> tuple[Windows, Windows, NDArray[np.float32]]:
    """Return the better charts, the worse ones, and a row of two numbers for each pair.

    The numbers are the least by which the logit should rise, and the weight of falling short.
    """
    ways = [
        (name, side)
        for name in scales.names
        for side, edge in zip((-1, 1), VARIABLES[name].harmless, strict=True)
        if np.isfinite(edge)
    ]
    chances = np.array([6.0 if name in _AT_THE_BEDSIDE else 1.0 for name, _ in ways])
    better, worse, carried = windows.values.copy(), windows.values.copy(), windows.carried_forward()
    demands = np.zeros((len(windows), 2), np.float32)
    for row, way in enumerate(random.choice(len(ways), len(windows), p=chances / chances.sum())):
        name, side = ways[way]
        others = [n for n in _PRESSURES if name in _PRESSURES and n != name and n in scales.names]
        together = [name, *(other for other in others if random.random() < 0.8)]
        plan = _Worsening(random, scales, side)
        for each in together:
            column = COLUMN[each]
            cells = (better[row, :, column], worse[row, :, column], carried[row, :, column])
            demands[row, 0] = max(demands[row, 0], plan.apply(each, *cells))
        demands[row, 1] = 1 if plan.is_strict(name) else _LESSER_WEIGHT
    return replace(windows, values=better), replace(windows, values=worse), demands


class _Worsening:
    """One random way to worsen a variable says when, for how long, from what and by how much."""

    def __init__(self, random: np.random.Generator, scales: Scales, side: int) -> None:
        self._scales, self._side = scales, side
        hours = random.choice(_HOURS)
        ago = 0 if random.random() < 0.7 else random.integers(1, 12)
        self._span = slice(-(hours + ago), -ago or None)
        self._recent = hours + ago <= _RECENT_HOURS
        self._kind = random.choice(
            ("steady", "further", "as_charted", "clipped"), p=(0.35, 0.35, 0.15, 0.15)
        )
        self._start = random.uniform(-1.5, 2.5)
        self._step = np.exp(random.uniform(np.log(0.15), np.log(6)))

    def is_strict(self, name: str) -> bool:
        """Say whether the risk must not fall even for a change within the normal range.

        That holds only for a recent change of a key variable.
        """
        return bool(self._recent) and name in _AT_THE_BEDSIDE

    def apply(
        self,
        name: str,
        better: NDArray[np.float32],
        worse: NDArray[np.float32],
        carried: NDArray[np.float32],
    ) -> float:
        """Change one variable's hours in place, and return the least rise of the logit."""
        variable, side, span = VARIABLES[name], self._side, self._span
        edge = variable.harmless[side > 0]
        if self._kind == "clipped":
            beyond = side * (better - edge) > 0
            better[beyond] = edge
            return 0
        if self._kind == "steady":
            better[span] = carried[span] = self._moved(name, np.array([edge]), self._start)
        start = better[span] if self._kind == "as_charted" else carried[span]
        if self._kind == "further":
            start = np.where(np.isnan(start), self._moved(name, np.array([edge]), 1.0), start)
        strict = self.is_strict(name)
        limit = _MIDDLES.get(name, -side * np.inf) if strict else edge
        assert variable.normal
        if (side * (start - variable.normal[side < 0]) < 0).any() and np.isfinite(limit):
            worse[span] = better[span]
            return 0
        start = np.where(side * (start - limit) < 0, edge, start)
        worse[span] = self._moved(name, start, self._step)
        abnormal = (side * (worse[span] - edge) > 0).any() and (worse != better)[span].any()
        return float(_MARGIN * min(self._step, 1) * (strict and abnormal))

    def _moved(
        self, name: str, values: NDArray[np.floating], spreads: float
    ) -> NDArray[np.float32]:
        """Return the values made `spreads` standard deviations worse, but still plausible."""
        moved = self._scales.shifted(name, values, self._side * spreads)
        return moved.clip(*VARIABLES[name].plausible).astype(np.float32)
