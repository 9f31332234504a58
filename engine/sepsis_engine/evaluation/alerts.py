"""This module counts whom a threshold on a score would warn of, in each stay's early hours."""

from dataclasses import dataclass

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.evaluation.counting import in_stays_with, stay_count
from sepsis_engine.hours import Hours
from sepsis_engine.uncertainty import DECIMALS

QUIET_HOURS = 8
"""An hour over the threshold is a new alert only if none of this many before it was."""


@dataclass(frozen=True)
class AlertFigures:
    """These figures say how one threshold did. A figure is None if it has no stays to count.

    Stays whose sepsis began after the early hours are left out.
    """

    threshold: float
    caught: float | None
    """This share of septic stays reached the threshold by the end of the hour of onset."""
    false_alarms: float | None
    """This is the share of the scored stays without sepsis that reached the threshold."""
    ppv: float | None
    median_lead_hours: float | None
    per_100_patient_days: float
    """This counts alerts, and only scored hours count as patient-days."""


def threshold_for(hours: Hours, assessed: Flags, score: Doubles, budget: float) -> float:
    """Return the lowest threshold that at most `budget` of scored stays without sepsis reach."""
    rows = _without_sepsis(hours, assessed)
    peaks = np.full(len(hours.stays), -np.inf)
    np.maximum.at(peaks, hours.stay[rows], score[rows].round(DECIMALS))
    ranked = np.sort(peaks[np.flatnonzero(np.bincount(hours.stay[rows]))])[::-1]
    return round(float(ranked[int(budget * len(ranked))]) + 0.1**DECIMALS, DECIMALS)


def alerts_at(hours: Hours, assessed: Flags, score: Doubles, threshold: float) -> AlertFigures:
    """Count the alerts at this threshold. A septic stay that was never scored counts as missed."""
    septic = hours.septic_early
    watched = _without_sepsis(hours, assessed) | (hours.early & septic & (hours.to_onset >= 0))
    over = watched & (score.round(DECIMALS) >= threshold)
    stay, hour = hours.stay[over], hours.hour[over]
    first = np.diff(stay, prepend=-1) != 0
    fresh = first | (np.diff(hour, prepend=0) > QUIET_HOURS)
    leads = hours.to_onset[over][first & septic[over]]
    return AlertFigures(
        threshold=threshold,
        caught=_share(len(leads), stay_count(hours, watched & septic)),
        false_alarms=_share(first.sum() - len(leads), stay_count(hours, watched & ~septic)),
        ppv=_share(len(leads), first.sum()),
        median_lead_hours=float(np.median(leads)) if len(leads) else None,
        per_100_patient_days=float(100 * 24 * fresh.sum() / max((watched & assessed).sum(), 1)),
    )


def _without_sepsis(hours: Hours, assessed: Flags) -> Flags:
    """Mark the early hours of the stays without sepsis.

    A stay that was never scored is left out: it could not alert, so it must not widen the budget.
    """
    rows = hours.early & np.isinf(hours.to_onset)
    return rows & in_stays_with(hours, rows & assessed)


def _share(part: int | np.integer, whole: int | np.integer) -> float | None:
    return float(part / whole) if whole else None
