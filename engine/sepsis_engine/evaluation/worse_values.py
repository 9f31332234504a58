"""This check charts a worse value for real patients' last three hours, and watches their risk."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from sepsis_engine.arrays import Doubles
from sepsis_engine.grid import COLUMN, Windows
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model

_HOURS = 3
_CUT = np.log(0.99)
_STEPS: dict[str, dict[str, tuple[float, ...]]] = {
    "Lactate up": {"lactate": (1.2, 2.5, 4, 8, 15)},
    "White cells up": {"wbc": (8, 12, 18, 30, 50)},
    "White cells down": {"wbc": (7, 4, 2, 1, 0.5)},
    "Temperature up": {"temperature": (37, 38, 38.6, 39.5, 41)},
    "Temperature down": {"temperature": (36.7, 36, 35, 34, 33.5)},
    "Breathing up": {"resp_rate": (16, 22, 28, 35, 45)},
    "Pulse up": {"heart_rate": (75, 95, 115, 135, 165)},
    "Pressure down": {
        "sys_bp": (120, 100, 88, 75, 60),
        "dias_bp": (70, 58, 50, 42, 32),
        "mean_bp": (87, 72, 63, 53, 41),
    },
    "SpO2 down": {"spo2": (97, 93, 90, 85, 75)},
    "Platelets down": {"platelets": (220, 140, 90, 45, 12)},
    "Creatinine up": {"creatinine": (0.9, 1.5, 2.5, 4, 7)},
    "Bilirubin up": {"bilirubin_total": (0.6, 1.5, 3, 8, 20)},
}
"""Each variable's five steps run from normal to grave. Any two steps make a pair to compare."""


@dataclass(frozen=True)
class WorseValue:
    from_: float
    to: float
    odds: float
    """The odds are multiplied by this when the value goes from `from_` to `to`."""
    lowered: float
    """This is the share of pairs in which the worse value lowers the odds by over 1%."""


def worse_values(model: Model, hours: Hours, most: int = 400) -> dict[str, WorseValue]:
    cases = [stay.case(hour) for stay, hour in hours[:: len(hours) // most + 1].moments()]
    windows = Windows.of(cases, model.manifest.window_hours)
    figures = {}
    for name, steps in _STEPS.items():
        logits = np.array([_logits(model, windows, steps, step) for step in range(5)])
        moves = np.array([later - earlier for earlier, later in combinations(logits, 2)])
        course = next(iter(steps.values()))
        figures[name] = WorseValue(
            from_=course[1],
            to=course[-1],
            odds=float(np.exp((logits[-1] - logits[1]).mean())),
            lowered=float((moves < _CUT).mean()),
        )
    return figures


def _logits(
    model: Model, windows: Windows, steps: dict[str, tuple[float, ...]], step: int
) -> Doubles:
    values = windows.values.copy()
    for name, course in steps.items():
        values[:, -_HOURS:, COLUMN[name]] = course[step]
    return model.predict(replace(windows, values=values)).logits[:, 0]
