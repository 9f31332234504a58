"""When the engine declines to score, and which vital signs it scores without."""

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.assessment import Declined
from sepsis_engine.grid import NAMES, Windows

ADULT_AGE = 18
AGE_BANDS = {"18 to 44": ADULT_AGE, "45 to 64": 45, "65 to 79": 65, "80 and over": 80}
SIGNS = {
    "heart_rate": ("heart_rate",),
    "resp_rate": ("resp_rate",),
    "temperature": ("temperature",),
    "spo2": ("spo2",),
    "blood_pressure": ("sys_bp", "dias_bp", "mean_bp"),
}
LEAST_VITALS = 2
"""How many of the five vital signs must be charted for a patient to be scored."""
FRESH_HOURS = 12
"""The hours for which a vital sign counts as recent.

A ward that charts every eight hours may run half a round late.
"""

_SHOWS = np.array([np.isin(NAMES, variables) for variables in SIGNS.values()]).T
_LEADING = 1 + max(NAMES.index(name) for names in SIGNS.values() for name in names)
"""All the vital signs are among this many of the grid's first columns."""


def signs_charted(windows: Windows, hours: int = FRESH_HOURS) -> NDArray[np.bool_]:
    """Returns [case, sign]: whether each vital sign was charted within this many hours."""
    recent = windows.values[:, -hours:]
    # A matrix product counts the gaps several times as fast as `all` finds them.
    gaps = np.ones(recent.shape[1], np.float32) @ np.isnan(recent[:, :, :_LEADING])
    charted: NDArray[np.bool_] = (gaps < recent.shape[1]) @ _SHOWS[:_LEADING]
    return charted


def reasons_to_decline(windows: Windows) -> list[Declined | None]:
    ever, lately = signs_charted(windows, windows.values.shape[1]), signs_charted(windows)
    failed = {
        Declined.AGE_UNKNOWN: np.isnan(windows.age),
        Declined.UNDER_18: windows.age < ADULT_AGE,
        Declined.TOO_LITTLE_DATA: ever.sum(axis=1) < LEAST_VITALS,
        Declined.STALE_VITALS: lately.sum(axis=1) < LEAST_VITALS,
    }
    reasons = [*failed, None]
    first = np.argmax([*failed.values(), np.ones(len(windows), np.bool_)], axis=0)
    return [reasons[index] for index in first.tolist()]


def age_band(age: float | None) -> str | None:
    """Returns the age group in which reports count an adult, or None for anyone else."""
    return next((name for name, least in reversed(AGE_BANDS.items()) if (age or 0) >= least), None)
