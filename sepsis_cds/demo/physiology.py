"""Simulates invented patients' bodies, where every variable follows from one changing severity."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from sepsis_engine import HOUR, VARIABLES

Curve = tuple[tuple[float, float], ...]
"""Pairs of an hour and the severity at that hour: 0 is well, 0.5 is sepsis and 1 is shock."""


class _Trait(NamedTuple):
    well: float
    septic: float
    shocked: float
    spread: float
    """The standard deviation of the variable between patients."""
    noise: float
    """The standard deviation between one measurement and the next."""


_TRAITS = {
    "heart_rate": _Trait(76, 114, 132, 5, 2.5),
    "resp_rate": _Trait(16, 25, 31, 1, 1),
    "temperature": _Trait(36.8, 38.8, 39.3, 0.12, 0.1),
    "spo2": _Trait(97.5, 94, 91, 0.6, 0.7),
    "sys_bp": _Trait(126, 106, 80, 4, 3),
    "dias_bp": _Trait(72, 58, 42, 2, 2),
    "fio2": _Trait(21, 36, 60, 0, 0),
    "gcs": _Trait(15, 14.6, 12, 0, 0),
    "urine_output": _Trait(70, 38, 12, 4, 3),
    "glucose": _Trait(108, 152, 188, 9, 6),
    "bicarbonate": _Trait(25, 21, 15, 0.8, 0.5),
    "sodium": _Trait(139, 136, 134, 1.2, 0.6),
    "chloride": _Trait(104, 102, 100, 0.8, 0.5),
    "potassium": _Trait(4.1, 4.3, 5.0, 0.2, 0.1),
    "bun": _Trait(14, 30, 52, 2.5, 1),
    "creatinine": _Trait(0.88, 1.5, 2.7, 0.1, 0.03),
    "magnesium": _Trait(2.0, 1.8, 1.6, 0.1, 0.05),
    "phosphate": _Trait(3.4, 3.2, 4.9, 0.3, 0.1),
    "wbc": _Trait(7.6, 16.5, 23, 1.0, 0.4),
    "bands": _Trait(3, 12, 24, 0.5, 0.4),
    "hemoglobin": _Trait(12.8, 11.2, 10, 0.9, 0.15),
    "platelets": _Trait(245, 165, 90, 14, 5),
    "crp": _Trait(7, 140, 270, 1, 0.5),
    "lactate": _Trait(1.1, 2.5, 5.6, 0.12, 0.08),
    "inr": _Trait(1.05, 1.3, 1.7, 0.03, 0.02),
    "aptt": _Trait(29, 35, 46, 1.5, 0.8),
    "bilirubin_total": _Trait(0.6, 1.2, 2.4, 0.1, 0.04),
    "paco2": _Trait(40, 34, 30, 1, 0.8),
}
_CHILD = {"heart_rate": 20.0, "resp_rate": 5.0, "sys_bp": -22.0, "dias_bp": -9.0}


@dataclass(frozen=True)
class Body:
    origin: datetime
    curve: Curve
    offsets: Mapping[str, float]
    """How far each of this patient's variables lies from the typical value."""
    seed: int

    @classmethod
    def draw(cls, origin: datetime, curve: Curve, child: bool, rng: random.Random) -> "Body":
        offsets = {name: t.spread * rng.uniform(-1.7, 1.7) for name, t in _TRAITS.items()}
        if child:
            offsets |= _CHILD
        return cls(origin, curve, offsets, rng.getrandbits(32))

    def severity(self, time: datetime) -> float:
        hour = (time - self.origin) / HOUR
        for (start, before), (end, after) in pairwise(self.curve):
            if start <= hour <= end:
                return before + (after - before) * (hour - start) / (end - start)
        return self.curve[0][1] if hour < self.curve[0][0] else self.curve[-1][1]

    def measure(self, variables: tuple[str, ...], time: datetime) -> dict[str, float]:
        """Returns the values of these variables at a time.

        The same call always gives the same values, and related values agree, such as a mean
        pressure with its parts.
        """
        severity = self.severity(time)
        rng = random.Random(self.seed + int(time.timestamp()))
        drawn: dict[str, float] = {}

        def value(name: str) -> float:
            if name not in drawn:
                exact = self._own(name, severity, rng) if name in _TRAITS else follows(name)
                drawn[name] = float(round(exact, VARIABLES[name].decimals))
            return drawn[name]

        def follows(name: str) -> float:
            match name:
                case "mean_bp":
                    return (value("sys_bp") + 2 * value("dias_bp")) / 3
                case "anion_gap":
                    return value("sodium") - value("chloride") - value("bicarbonate")
                case "hematocrit":
                    return 3 * value("hemoglobin")
                case "pt":
                    return 11.8 * value("inr")
                case _:  # What remains is the pH, by the Henderson-Hasselbalch equation.
                    return 6.1 + math.log10(value("bicarbonate") / (0.03 * value("paco2")))

        return {name: value(name) for name in variables}

    def _own(self, name: str, severity: float, rng: random.Random) -> float:
        trait = _TRAITS[name]
        far = trait.well if severity < 0.5 else trait.shocked
        typical = trait.septic + (far - trait.septic) * abs(2 * severity - 1)
        measured = typical + self.offsets[name] + trait.noise * rng.uniform(-1.7, 1.7)
        return min(measured, VARIABLES[name].plausible[1])
