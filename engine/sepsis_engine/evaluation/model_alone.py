"""These figures judge the model, the bedside scores and the rules, without a site's policy.

They cover each stay's early hours unless their names say otherwise.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import AlertFigures, alerts_at, threshold_for
from sepsis_engine.evaluation.baselines import BASELINES
from sepsis_engine.evaluation.counting import stay_count
from sepsis_engine.evaluation.metrics import Decile, Interval
from sepsis_engine.evaluation.naming import INLINE
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.evaluation.whole_stays import calibration_of
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import HORIZONS, Tiers
from sepsis_engine.uncertainty import DECIMALS

MODEL = "Model"
CHALLENGE_HORIZON = 6
"""The 2019 challenge labels an hour positive from this many hours before onset."""


@dataclass(frozen=True, eq=False)
class HourlyScores:
    """This holds what the model, each bedside score and the rules said in the same hours."""

    scored: Scored
    tiers: Tiers
    scores: Mapping[str, Doubles]
    flagged: Flags
    screened: Flags

    @property
    def hours(self) -> Hours:
        return self.scored.hours

    @cached_property
    def judged(self) -> Flags:
        """Mark the early hours that the model scored."""
        return self.scored.assessed & self.hours.early

    @cached_property
    def label(self) -> Flags:
        """Return the challenge's label. AUROC uses it so that it compares with published ones."""
        return self.hours.begun_within(CHALLENGE_HORIZON)

    @cached_property
    def high_or_flagged(self) -> Flags:
        return (self.scored.risk.round(DECIMALS) >= self.tiers.high) | self.flagged


@dataclass(frozen=True)
class Discrimination:
    auroc: Interval
    auprc: Interval
    auroc_4h_label: float | None
    auroc_with_declined_hours: float | None
    auroc_all_hours: float | None


def discrimination(hourly: HourlyScores, scores: Doubles) -> Discrimination:
    hours, rows, label, assessed = hourly.hours, hourly.judged, hourly.label, hourly.scored.assessed
    auroc, auprc = metrics.with_intervals(label[rows], scores[rows], hours.stay[rows])
    return Discrimination(
        auroc=auroc,
        auprc=auprc,
        auroc_4h_label=metrics.auroc(hours.begun_within(HORIZONS[0])[rows], scores[rows]),
        auroc_with_declined_hours=metrics.auroc(label[hours.early], scores[hours.early]),
        auroc_all_hours=metrics.auroc(label[assessed], scores[assessed]),
    )


def thresholds(
    scored: Scored, tiers: Tiers, scores: Mapping[str, Doubles]
) -> dict[str, tuple[Doubles, float]]:
    """Return the scores and the threshold of each tier and each bedside score, by its title."""
    rules = {"High tier": (MODEL, tiers.high), "Medium tier or above": (MODEL, tiers.medium)}
    for name, baseline in BASELINES.items():
        rules[f"{name} ≥ {baseline.threshold:g}"] = (name, baseline.threshold)
    # At its customary threshold NEWS warns of most ICU patients, so it also gets the same budget.
    strict = threshold_for(scored.hours, scored.assessed, scores["NEWS"], tiers.high_budget)
    rules[f"NEWS ≥ {np.ceil(strict):g}"] = ("NEWS", float(np.ceil(strict)))
    return {title: (scores[name], threshold) for title, (name, threshold) in rules.items()}


def threshold_alerts(hourly: HourlyScores) -> dict[str, AlertFigures]:
    rules = thresholds(hourly.scored, hourly.tiers, hourly.scores)
    return {
        title: alerts_at(hourly.hours, hourly.scored.assessed, *rule)
        for title, rule in rules.items()
    }


@dataclass(frozen=True)
class StatusFigures:
    alerts: AlertFigures = field(metadata=INLINE)
    hours: float
    """This is the share of the early hours in which the rule was met."""


def status_figures(hourly: HourlyScores) -> dict[str, StatusFigures]:
    rules = {
        "A red flag": hourly.flagged,
        "The high tier or a red flag": hourly.high_or_flagged,
        "A positive screen": hourly.screened,
        "Any of the three": hourly.high_or_flagged | hourly.screened,
    }
    everyone = np.ones(len(hourly.hours), np.bool_)
    return {title: _status(hourly, met, everyone) for title, met in rules.items()}


def _status(hourly: HourlyScores, met: Flags, members: Flags) -> StatusFigures:
    hours, assessed = hourly.hours[members], hourly.scored.assessed[members]
    alerts = alerts_at(hours, assessed, met[members].astype(np.float64), 1)
    return StatusFigures(alerts, float(met[members & hourly.hours.early].mean()))


@dataclass(frozen=True)
class CalibrationFigures:
    overall: Interval
    """This is observed over expected sepsis at four hours."""
    observed_over_expected: dict[int, float | None]
    """The keys are the horizons, in hours."""
    observed_over_expected_all_hours: float | None
    deciles: list[Decile]


def calibration_figures(hourly: HourlyScores) -> CalibrationFigures:
    scored, rows = hourly.scored, hourly.judged
    risks = probability(scored.logits[rows]).T
    labels = [hourly.hours.begun_within(horizon)[rows] for horizon in HORIZONS]
    ever = hourly.hours.begun_within(HORIZONS[0])[scored.assessed]
    return CalibrationFigures(
        overall=calibration_of(scored, rows),
        observed_over_expected={
            horizon: metrics.observed_over_expected(label, risk)
            for horizon, label, risk in zip(HORIZONS, labels, risks, strict=True)
        },
        observed_over_expected_all_hours=metrics.observed_over_expected(
            ever, scored.risk[scored.assessed]
        ),
        deciles=metrics.deciles(labels[0], risks[0]),
    )


@dataclass(frozen=True)
class GroupFigures:
    stays: int
    auroc: Interval | None
    aurocs: dict[str, float | None]
    """The keys name the model and each bedside score."""
    observed_over_expected: float | None
    high_tier: AlertFigures
    warning: StatusFigures
    """A warning here is the high tier or a red flag."""


def group_figures(hourly: HourlyScores, members: Flags) -> GroupFigures:
    """Judge one group of patients. `members` marks every hour of their stays."""
    hours, risk, rows = hourly.hours, hourly.scored.risk, members & hourly.judged
    begun, label = hours.begun_within(HORIZONS[0]), hourly.label[rows]
    assessed = hourly.scored.assessed[members]
    return GroupFigures(
        stays=stay_count(hours, members),
        auroc=metrics.auroc_interval(label, risk[rows], hours.stay[rows]),
        aurocs={name: metrics.auroc(label, own[rows]) for name, own in hourly.scores.items()},
        observed_over_expected=metrics.observed_over_expected(begun[rows], risk[rows]),
        high_tier=alerts_at(hours[members], assessed, risk[members], hourly.tiers.high),
        warning=_status(hourly, hourly.high_or_flagged, members),
    )
