"""This module compares a model before and after calibration or tuning, on held-out stays."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import AlertFigures, alerts_at
from sepsis_engine.evaluation.calibration import (
    AMPLE_SEPTIC,
    require_both_outcomes,
    require_both_scored,
)
from sepsis_engine.evaluation.counting import stay_count
from sepsis_engine.evaluation.emergency import JudgedVisits, VisitFigures
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.metrics import Decile, Interval
from sepsis_engine.evaluation.naming import INLINE, OPTIONAL, named
from sepsis_engine.evaluation.plots import picture
from sepsis_engine.evaluation.policy import Policy
from sepsis_engine.evaluation.provenance import Provenance
from sepsis_engine.evaluation.report import page
from sepsis_engine.evaluation.scored import Scored, score
from sepsis_engine.evaluation.whole_stays import WholeStays, calibration_of, whole_stays
from sepsis_engine.hours import EARLY_HOURS, Hours
from sepsis_engine.manifest import GRAPH_FILE, HORIZONS, Manifest
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import StaySet

LEAST_SEPTIC = 30
"""With fewer septic stays to fit on, chance alone often moves every risk by over a fifth."""


@dataclass(frozen=True)
class StayCounts:
    name: str
    stays: int
    septic: int
    early_septic: int
    """This counts the stays whose sepsis began in their early hours."""


@dataclass(frozen=True)
class Budgets:
    high: float
    medium: float


@dataclass(frozen=True)
class HeldOutGroup:
    stays: int
    calibration: Interval | None
    high: AlertFigures


@dataclass(frozen=True)
class HeldOutFigures:
    """These are one model's figures on the held-out stays."""

    hash: str
    budgets: Budgets
    calibration: dict[int, Interval]
    """This is observed over expected sepsis, by the horizon in hours."""
    deciles: list[Decile]
    high: AlertFigures
    medium: AlertFigures
    whole_stays: WholeStays
    groups: dict[str, HeldOutGroup]


@dataclass(frozen=True)
class StayChange:
    """These figures say how the 4-hour risk changed."""

    fitted_on: StayCounts
    tested_on: StayCounts
    declined: float
    auroc: Interval
    auroc_before: Interval
    tuned: bool
    """This is true if the networks changed, and false if only their calibration did."""
    before: HeldOutFigures
    after: HeldOutFigures


@dataclass(frozen=True)
class EmergencyChange:
    """These figures say how the emergency risk changed."""

    before: VisitFigures
    after: VisitFigures


@dataclass(frozen=True)
class Comparison:
    """This is the report that `calibrate` and `train --from` write into a model's folder."""

    name: str
    """This names the held-out stays."""
    model: Provenance
    """This describes the model before the change."""
    stays: StayChange | None = field(metadata=INLINE)
    emergency_change: EmergencyChange | None = field(metadata=OPTIONAL)
    notes: list[str]

    def as_html(self) -> str:
        if self.stays is None:
            return page("emergency_only.html", named(self))
        return page("comparison.html", named(self), plot=picture(partial(_draw, change=self.stays)))


def has_enough(fit: StaySet) -> bool:
    return bool(fit.stays) and _counts(fit).early_septic >= LEAST_SEPTIC


def require_enough(fit: StaySet, test: StaySet) -> None:
    if (septic := _counts(fit).early_septic) < LEAST_SEPTIC:
        raise InputError(
            f"only {septic} of the stays to fit on have sepsis in their first {EARLY_HOURS} hours. "
            f"Calibration needs {LEAST_SEPTIC}, and is steadier with {AMPLE_SEPTIC}: "
            "give stays from a longer period"
        )
    require_both_outcomes(Hours.of(test.stays), test.name)


def before_and_after(
    before: Model, after: Model, fit: StaySet, test: StaySet, progress: Progress = silently
) -> StayChange:
    hours = Hours.of(test.stays)
    old, new = (score(model, hours, progress) for model in (before, after))
    judged = new.assessed & hours.early
    label = hours.begun_within(HORIZONS[0])[judged]
    require_both_scored(label, test.name)
    was, auroc = (
        metrics.with_intervals(label, s.risk[judged], hours.stay[judged])[0] for s in (old, new)
    )
    return StayChange(
        fitted_on=_counts(fit),
        tested_on=_counts(test),
        declined=1 - float(new.assessed[hours.early].mean()),
        auroc=auroc,
        auroc_before=was,
        tuned=before.files[GRAPH_FILE] != after.files[GRAPH_FILE],
        before=_held_out(before.manifest, old),
        after=_held_out(after.manifest, new),
    )


def _counts(data: StaySet) -> StayCounts:
    hours = Hours.of(data.stays)
    return StayCounts(
        name=data.name,
        stays=len(data.stays),
        septic=stay_count(hours, np.isfinite(hours.to_onset)),
        early_septic=stay_count(hours, hours.early & hours.septic_early),
    )


def _held_out(manifest: Manifest, scored: Scored) -> HeldOutFigures:
    hours, assessed, risk, tiers = scored.hours, scored.assessed, scored.risk, manifest.tiers
    judged = assessed & hours.early
    groups = {name: members[hours.stay] for name, members in groups_of(hours.stays).items()}
    return HeldOutFigures(
        hash=manifest.content_hash,
        budgets=Budgets(tiers.high_budget, tiers.medium_budget),
        calibration={horizon: calibration_of(scored, judged, horizon) for horizon in HORIZONS},
        deciles=metrics.deciles(hours.begun_within(HORIZONS[0])[judged], risk[judged]),
        high=alerts_at(hours, assessed, risk, tiers.high),
        medium=alerts_at(hours, assessed, risk, tiers.medium),
        whole_stays=whole_stays(scored, tiers),
        groups={
            name: HeldOutGroup(
                stays=stay_count(hours, rows),
                calibration=calibration_of(scored, rows & judged) if judged[rows].any() else None,
                high=alerts_at(hours[rows], assessed[rows], risk[rows], tiers.high),
            )
            for name, rows in groups.items()
        },
    )


def emergency_change(
    before: Model, after: Model, policy: Policy, visits: StaySet
) -> EmergencyChange | None:
    """Judge both models on held-out emergency visits. Return None if there are none."""
    if not visits.stays:
        return None
    everyone = np.ones(len(visits.stays), np.bool_)
    old, new = (JudgedVisits.of(m, policy, visits.stays).among(everyone) for m in (before, after))
    return EmergencyChange(old, new)


def _draw(axes: Axes, change: StayChange) -> None:
    top = 0.0
    sides = (("Before", change.before, "#e69f00"), ("After", change.after, "#0072b2"))
    for title, side, colour in sides:
        expected, observed = [d.expected for d in side.deciles], [d.observed for d in side.deciles]
        axes.plot(expected, observed, marker="o", color=colour, label=title)
        top = max(top, *expected, *observed)
    axes.plot([0, top], [0, top], linestyle="--", color="#999999", label="Perfect")
    axes.set(title="Each tenth of the hours", xlabel="Predicted risk", ylabel="Observed rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
