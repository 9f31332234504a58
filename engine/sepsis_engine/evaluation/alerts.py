"""What a threshold would mean at the bedside, stay by stay, over each stay's early hours."""

from dataclasses import dataclass

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.hours import Hours
from sepsis_engine.uncertainty import DECIMALS

QUIET_HOURS = 8
"""An hour over the threshold is a new alert only if none of this many before it was."""


@dataclass(frozen=True)
class AlertFigures:
    """Stays whose sepsis began after the early hours are left out. None means no such stays."""

    threshold: float
    caught: float | None
    """The share of septic stays that reached the threshold by the end of the hour of onset."""
    false_alarms: float | None
    """The share of stays without sepsis that reached it, among those that were ever scored."""
    ppv: float | None
    median_lead_hours: float | None
    per_100_patient_days: float


def threshold_for(hours: Hours, assessed: Flags, score: Doubles, budget: float) -> float:
    """The lowest threshold that at most this share of the scored stays without sepsis reach."""
    rows = _without_sepsis(hours, assessed)
    peaks = np.full(len(hours.stays), -np.inf)
    np.maximum.at(peaks, hours.stay[rows], score[rows].round(DECIMALS))
    ranked = np.sort(peaks[np.unique(hours.stay[rows])])[::-1]
    return round(float(ranked[int(budget * len(ranked))]) + 0.1**DECIMALS, DECIMALS)


def alerts_at(hours: Hours, assessed: Flags, score: Doubles, threshold: float) -> AlertFigures:
    """A septic stay that was never scored counts as missed."""
    septic = hours.septic_early
    watched = _without_sepsis(hours, assessed) | (hours.early & septic & (hours.to_onset >= 0))
    over = watched & (score.round(DECIMALS) >= threshold)
    stay, hour = hours.stay[over], hours.hour[over]
    first = np.diff(stay, prepend=-1) != 0
    fresh = first | (np.diff(hour, prepend=0) > QUIET_HOURS)
    leads = hours.to_onset[over][first & septic[over]]
    return AlertFigures(
        threshold=threshold,
        caught=_share(len(leads), len(np.unique(hours.stay[watched & septic]))),
        false_alarms=_share(
            first.sum() - len(leads), len(np.unique(hours.stay[watched & ~septic]))
        ),
        ppv=_share(len(leads), first.sum()),
        median_lead_hours=float(np.median(leads)) if len(leads) else None,
        per_100_patient_days=float(100 * 24 * fresh.sum() / max((watched & assessed).sum(), 1)),
    )


def _without_sepsis(hours: Hours, assessed: Flags) -> Flags:
    """Their early hours. A stay that was never scored could not alarm, so it earns no budget."""
    rows = hours.early & np.isinf(hours.to_onset)
    return rows & np.isin(hours.stay, hours.stay[rows & assessed])


def _share(part: int | np.integer, whole: int | np.integer) -> float | None:
    return float(part / whole) if whole else None
