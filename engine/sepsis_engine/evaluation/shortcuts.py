"""Whether the risk answers to things that say nothing new about the patient."""

from dataclasses import replace

import numpy as np

from sepsis_engine.grid import COLUMN, NAMES, VITALS, Windows, thinned
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.variables import VARIABLES

ORDINARY_LACTATE = 1.2
FOLLOWING_HOURS = 6
_WARD_ROUND_HOURS = 4
_NORMAL_LOW, _NORMAL_HIGH = np.array([VARIABLES[name].normal or (0, 0) for name in NAMES]).T


def shortcut_odds(model: Model, hours: Hours, most: int = 2000) -> dict[str, float | None]:
    """Ratios of mean odds, which should all be near 1. None if no hour suits the question."""
    hours = hours[hours.hour >= FOLLOWING_HOURS]
    hours = hours[:: len(hours) // most + 1]
    cases = [stay.case(hour) for stay, hour in hours.moments()]
    windows = Windows.of(cases, model.manifest.window_hours)
    ward = thinned(windows, hours.hour, _WARD_ROUND_HOURS)
    return {
        "hour_120_over_hour_24": _odds_ratio(model, *_unchanging(windows)),
        "ordinary_lactate": _odds_ratio(model, *_with_ordinary_lactate(windows)),
        "normal_vitals_retaken": _odds_ratio(model, *_with_vitals_retaken(windows)),
        "normal_vitals_retaken_on_a_ward": _odds_ratio(model, *_with_vitals_retaken(ward)),
    }


def _odds_ratio(model: Model, before: Windows, after: Windows) -> float | None:
    if not len(before):
        return None
    first, second = model.predict(before), model.predict(after)
    scored = first.scored & second.scored
    odds = [np.exp(said.logits[scored, 0]).sum() for said in (first, second)]
    return float(odds[1] / odds[0]) if scored.any() else None


def _unchanging(windows: Windows) -> tuple[Windows, Windows]:
    """Each patient's latest values, charted again every hour, for 24 hours and for 120."""
    length = windows.values.shape[1]
    steady = replace(windows, values=windows.carried_forward()[:, -1:].repeat(length, axis=1))
    return steady.without(np.arange(length)[:, None] < length - 24), steady


def _with_ordinary_lactate(windows: Windows) -> tuple[Windows, Windows]:
    """Among those with no lactate, for whom it cannot be the good news of a fall."""
    before = windows[np.isnan(windows.latest()[:, COLUMN["lactate"]])]
    values = before.values.copy()
    values[*_recently(before), COLUMN["lactate"]] = ORDINARY_LACTATE
    return before, replace(before, values=values)


def _with_vitals_retaken(windows: Windows) -> tuple[Windows, Windows]:
    """Vital signs that were normal when last taken are taken again, with the same result."""
    cells = _recently(windows)
    last = windows.carried_forward()[cells]
    retaken = VITALS & (last >= _NORMAL_LOW) & (last <= _NORMAL_HIGH)
    retaken &= np.isnan(windows.values[cells])
    values = windows.values.copy()
    values[cells] = np.where(retaken, last, values[cells])
    changed = retaken.any(axis=1)
    return windows[changed], replace(windows, values=values)[changed]


def _recently(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """One hour of each window, spread evenly over the last six."""
    each = np.arange(len(windows))
    return each, -1 - each % FOLLOWING_HOURS
