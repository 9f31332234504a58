"""These figures say what clinicians would meet under a site's policy, over whole stays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import alerts_at, threshold_for
from sepsis_engine.evaluation.counting import in_stays_with, stay_count
from sepsis_engine.evaluation.metrics import Intervals, ratio_interval, share_interval
from sepsis_engine.evaluation.model_alone import HourlyScores
from sepsis_engine.evaluation.naming import INLINE
from sepsis_engine.evaluation.policy import Replay, Warnings
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.manifest import HORIZONS

BUDGETS = (0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)


@dataclass(frozen=True)
class WarningFigures:
    """These are the figures of `AlertFigures` for whole stays, with alerts that can be snoozed."""

    caught: float | None
    false_alarms: float | None
    ppv: float | None
    median_lead_hours: float | None
    per_100_patient_days: float | None
    stays: int
    septic: int
    intervals: Intervals


@dataclass(frozen=True)
class SubsetFigures:
    """These are the figures of one unit, or of one group of patients."""

    warnings: WarningFigures = field(metadata=INLINE)
    auroc: float | None
    observed_over_expected: float | None


@dataclass(frozen=True)
class BudgetPoint:
    """These are the figures that the site would get by setting the high tier to this budget."""

    budget: float
    threshold: float
    warnings: WarningFigures = field(metadata=INLINE)


@dataclass(frozen=True)
class PolicyFigures:
    budget: float
    snooze_hours: float
    overall: WarningFigures
    on_arrival: WarningFigures
    """These cover only the stays that were septic by the end of their first hour."""
    units: dict[str, SubsetFigures]
    groups: dict[str, SubsetFigures]
    if_wards_screened: WarningFigures | None
    """These assume that the screen warns on every ward. They are None if that adds no warning."""
    curve: list[BudgetPoint]


def policy_figures(
    replay: Replay, hourly: HourlyScores, groups: Mapping[str, Flags]
) -> PolicyFigures:
    scored, hours, wider = replay.scored, replay.scored.hours, replay.with_screen_on_wards()
    adds_warnings = (wider.warned(replay.tiers.high) != replay.now.warned).any()
    return PolicyFigures(
        budget=replay.tiers.high_budget,
        snooze_hours=replay.policy.snooze_hours,
        overall=warning_figures(scored, replay.now),
        on_arrival=warning_figures(scored, replay.now, hours.to_onset + hours.hour == 0),
        units={name: _subset(hourly, replay.now, rows) for name, rows in replay.units().items()},
        groups={name: _subset(hourly, replay.now, rows) for name, rows in groups.items()},
        if_wards_screened=warning_figures(scored, wider.now) if adds_warnings else None,
        curve=[budget_point(replay, budget) for budget in BUDGETS],
    )


def budget_point(replay: Replay, budget: float) -> BudgetPoint:
    scored = replay.scored
    threshold = threshold_for(scored.hours, scored.assessed, scored.risk, budget)
    return BudgetPoint(budget, threshold, warning_figures(scored, replay.warnings(threshold)))


def warning_figures(
    scored: Scored, warnings: Warnings, rows: Flags | None = None
) -> WarningFigures:
    """Count the warnings in these rows, or in all rows.

    A septic stay is counted as caught or missed only if its hour of onset is among the rows.
    """
    hours, assessed = scored.hours.whole(), scored.assessed
    rows = np.ones(len(hours), np.bool_) if rows is None else rows
    septic, until_onset = np.isfinite(hours.to_onset), hours.to_onset >= 0
    last = np.zeros(len(hours.stays), np.intp)
    np.maximum.at(last, hours.stay, np.where(until_onset, np.arange(len(hours)), 0))
    judged = rows & (~septic | rows[last[hours.stay]])
    found = alerts_at(hours[judged], assessed[judged], warnings.warned[judged].astype(float), 1)

    in_time = judged & until_onset & septic
    others = judged & ~septic & in_stays_with(hours, judged & assessed)
    caught, false = (stay_count(hours, own & warnings.warned) for own in (in_time, others))
    alerts = np.bincount(hours.stay, rows & until_onset & warnings.interrupted).astype(np.float64)
    # Only scored hours count as time. The others bring few alerts, so they would dilute the rate.
    hundred_days = np.bincount(hours.stay, rows & until_onset & assessed) / 2400
    return WarningFigures(
        caught=found.caught,
        false_alarms=found.false_alarms,
        ppv=found.ppv,
        median_lead_hours=found.median_lead_hours,
        per_100_patient_days=alerts.sum() / hundred_days.sum() if hundred_days.any() else None,
        stays=stay_count(hours, rows),
        septic=stay_count(hours, judged & septic),
        intervals={
            "caught": share_interval(caught, stay_count(hours, in_time)),
            "false_alarms": share_interval(false, stay_count(hours, others)),
            "ppv": share_interval(caught, caught + false),
            "per_100_patient_days": ratio_interval(alerts, hundred_days),
        },
    )


def _subset(hourly: HourlyScores, warnings: Warnings, rows: Flags) -> SubsetFigures:
    judged = rows & hourly.judged
    begun, risk = hourly.hours.begun_within(HORIZONS[0])[judged], hourly.scored.risk[judged]
    by_stay = (np.bincount(hourly.hours.stay[judged], own).astype(float) for own in (begun, risk))
    found = warning_figures(hourly.scored, warnings, rows)
    intervals = {**found.intervals, "observed_over_expected": ratio_interval(*by_stay)}
    return SubsetFigures(
        warnings=replace(found, intervals=intervals),
        auroc=metrics.auroc(hourly.label[judged], risk),
        observed_over_expected=metrics.observed_over_expected(begun, risk),
    )
