"""This check measures whether the risk moves with changes that say nothing new of the patient."""

from dataclasses import dataclass, replace

import numpy as np

from sepsis_engine.evaluation.draws import predicted
from sepsis_engine.grid import COLUMN, NAMES, VITALS, Windows, thinned
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.variables import VARIABLES

ORDINARY_LACTATE = 1.2
FOLLOWING_HOURS = 6
_WARD_ROUND_HOURS = 4
_NORMAL_LOW, _NORMAL_HIGH = np.array([VARIABLES[name].normal or (0, 0) for name in NAMES]).T


@dataclass(frozen=True)
class ShortcutOdds:
    """Each figure is the ratio of the mean odds after a change to those before it.

    All should be near 1. A figure is None if no hour suits its change.
    """

    hour_120_over_hour_24: float | None
    ordinary_lactate: float | None
    normal_vitals_retaken: float | None
    normal_vitals_retaken_on_a_ward: float | None


def shortcut_odds(model: Model, hours: Hours, most: int = 2000) -> ShortcutOdds:
    hours = hours[hours.hour >= FOLLOWING_HOURS]
    hours = hours[:: len(hours) // most + 1]
    cases = [stay.case(hour) for stay, hour in hours.moments()]
    windows = Windows.of(cases, model.manifest.window_hours)
    ward = thinned(windows, hours.hour, _WARD_ROUND_HOURS)
    return ShortcutOdds(
        hour_120_over_hour_24=_odds_ratio(model, *_unchanging(windows)),
        ordinary_lactate=_odds_ratio(model, *_with_ordinary_lactate(windows)),
        normal_vitals_retaken=_odds_ratio(model, *_with_vitals_retaken(windows)),
        normal_vitals_retaken_on_a_ward=_odds_ratio(model, *_with_vitals_retaken(ward)),
    )


def _odds_ratio(model: Model, before: Windows, after: Windows) -> float | None:
    if not len(before):
        return None
    first, second = predicted(model, before), predicted(model, after)
    scored = first.scored & second.scored
    odds = [np.exp(said.logits[scored, 0]).sum() for said in (first, second)]
    return float(odds[1] / odds[0]) if scored.any() else None


def _unchanging(windows: Windows) -> tuple[Windows, Windows]:
    """Chart each patient's latest values again every hour, for 24 hours and for 120."""
    length = windows.values.shape[1]
    steady = replace(windows, values=windows.carried_forward()[:, -1:].repeat(length, axis=1))
    return steady.without(np.arange(length)[:, None] < length - 24), steady


def _with_ordinary_lactate(windows: Windows) -> tuple[Windows, Windows]:
    """Add an ordinary lactate to the windows that have none.

    Windows with a lactate are left out, because there it could be the good news of a fall.
    """
    before = windows[np.isnan(windows.latest()[:, COLUMN["lactate"]])]
    values = before.values.copy()
    values[*_recently(before), COLUMN["lactate"]] = ORDINARY_LACTATE
    return before, replace(before, values=values)


def _with_vitals_retaken(windows: Windows) -> tuple[Windows, Windows]:
    """Chart again, with the same result, the vital signs that were normal when last taken."""
    cells = _recently(windows)
    last = windows.carried_forward()[cells]
    retaken = VITALS & (last >= _NORMAL_LOW) & (last <= _NORMAL_HIGH)
    retaken &= np.isnan(windows.values[cells])
    values = windows.values.copy()
    values[cells] = np.where(retaken, last, values[cells])
    changed = retaken.any(axis=1)
    return windows[changed], replace(windows, values=values)[changed]


def _recently(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Pick one hour of each window, spread evenly over the last six."""
    each = np.arange(len(windows))
    return each, -1 - each % FOLLOWING_HOURS
