"""When the engine declines to score."""

import numpy as np

from engine.assessment import Declined
from engine.grid import COLUMN, Windows

ADULT_AGE = 18
LEAST_VITALS = 2
"""Of heart rate, breathing, temperature, SpO2 and blood pressure."""
FRESH_HOURS = 12
"""A ward that charts every eight hours may run half a round late."""

_SIGNS = [COLUMN[name] for name in ("heart_rate", "resp_rate", "temperature", "spo2")]
_PRESSURES = [COLUMN[name] for name in ("sys_bp", "dias_bp", "mean_bp")]


def reasons_to_decline(windows: Windows) -> list[Declined | None]:
    failed = {
        Declined.AGE_UNKNOWN: np.isnan(windows.age),
        Declined.UNDER_18: windows.age < ADULT_AGE,
        Declined.TOO_LITTLE_DATA: _vitals(windows.values) < LEAST_VITALS,
        Declined.STALE_VITALS: _vitals(windows.values[:, -FRESH_HOURS:]) < LEAST_VITALS,
    }
    reasons = [*failed, None]
    first = np.argmax([*failed.values(), np.ones(len(windows), np.bool_)], axis=0)
    return [reasons[index] for index in first.tolist()]


def _vitals(values: np.ndarray) -> np.ndarray:
    """How many kinds of vital sign each window holds."""
    seen = ~np.isnan(values).all(axis=1)
    kinds: np.ndarray = seen[:, _SIGNS].sum(axis=1) + seen[:, _PRESSURES].any(axis=1)
    return kinds
