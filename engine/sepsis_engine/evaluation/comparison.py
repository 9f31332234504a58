"""A model before and after calibration or tuning, on held-out stays."""

from dataclasses import asdict
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import alerts_at
from sepsis_engine.evaluation.calibration import AMPLE_SEPTIC, require_both_outcomes
from sepsis_engine.evaluation.emergency import JudgedVisits
from sepsis_engine.evaluation.figures import Figures, provenance, require_both_scored
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.plots import picture
from sepsis_engine.evaluation.policy import Policy
from sepsis_engine.evaluation.report import page
from sepsis_engine.evaluation.scored import Scored, score
from sepsis_engine.evaluation.whole_stays import calibration_of, whole_stays
from sepsis_engine.hours import EARLY_HOURS, Hours
from sepsis_engine.manifest import GRAPH_FILE, HORIZONS, Manifest
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import StaySet

LEAST_SEPTIC = 30
"""With fewer septic stays to fit on, chance alone often moves every risk by over a fifth."""


def has_enough(fit: StaySet) -> bool:
    return bool(fit.stays) and _size(fit)["early_septic"] >= LEAST_SEPTIC


def require_enough(fit: StaySet, test: StaySet) -> None:
    if (septic := _size(fit)["early_septic"]) < LEAST_SEPTIC:
        raise InputError(
            f"only {septic} of the stays to fit on have sepsis in their first {EARLY_HOURS} hours. "
            f"Calibration needs {LEAST_SEPTIC}, and is steadier with {AMPLE_SEPTIC}: "
            "give stays from a longer period"
        )
    require_both_outcomes(Hours.of(test.stays), test.name)


def before_and_after(
    before: Model, after: Model, fit: StaySet, test: StaySet, progress: Progress = silently
) -> Figures:
    hours = Hours.of(test.stays)
    old, new = (score(model, hours, progress) for model in (before, after))
    judged = new.assessed & hours.early
    label = hours.begun_within(HORIZONS[0])[judged]
    require_both_scored(label, test.name)
    was, auroc = (
        metrics.with_intervals(label, s.risk[judged], hours.stay[judged])[0] for s in (old, new)
    )
    return {
        "model": provenance(before.manifest),
        "fitted_on": _size(fit),
        "tested_on": _size(test),
        "declined": 1 - float(new.assessed[hours.early].mean()),
        "auroc": auroc and asdict(auroc),
        "auroc_before": was and asdict(was),
        "tuned": before.files[GRAPH_FILE] != after.files[GRAPH_FILE],
        "before": _figures(before.manifest, old),
        "after": _figures(after.manifest, new),
    }


def _size(data: StaySet) -> Figures:
    hours = Hours.of(data.stays)
    return {
        "name": data.name,
        "stays": len(data.stays),
        "septic": len(np.unique(hours.stay[np.isfinite(hours.to_onset)])),
        "early_septic": len(np.unique(hours.stay[hours.early & hours.septic_early])),
    }


def _figures(manifest: Manifest, scored: Scored) -> Figures:
    hours, assessed, risk, tiers = scored.hours, scored.assessed, scored.risk, manifest.tiers
    judged = assessed & hours.early
    expected, observed = risk[judged], hours.begun_within(HORIZONS[0])[judged]
    groups = {name: members[hours.stay] for name, members in groups_of(hours.stays).items()}
    return {
        "hash": manifest.content_hash,
        "budgets": {"high": tiers.high_budget, "medium": tiers.medium_budget},
        "calibration": {str(h): calibration_of(scored, judged, h) for h in HORIZONS},
        "deciles": metrics.deciles(observed, expected),
        "high": asdict(alerts_at(hours, assessed, risk, tiers.high)),
        "medium": asdict(alerts_at(hours, assessed, risk, tiers.medium)),
        "whole_stays": whole_stays(scored, tiers),
        "groups": {
            name: {
                "stays": len(np.unique(hours.stay[rows])),
                "calibration": calibration_of(scored, rows & judged),
                "high": asdict(alerts_at(hours[rows], assessed[rows], risk[rows], tiers.high)),
            }
            for name, rows in groups.items()
        },
    }


def emergency_change(before: Model, after: Model, policy: Policy, visits: StaySet) -> Figures:
    """The emergency figures of both models on held-out visits, if there are any."""
    everyone, models = np.ones(len(visits.stays), np.bool_), {"before": before, "after": after}
    if not visits.stays:
        return {}
    judged = {n: JudgedVisits.of(model, policy, visits.stays) for n, model in models.items()}
    return {
        "name": visits.name,
        "model": provenance(before.manifest),
        "emergency_change": {name: each.among(everyone) for name, each in judged.items()},
    }


def as_html(figures: Figures) -> str:
    if "after" not in figures:
        return page("emergency_only.html", figures)
    return page(
        "comparison.html",
        figures,
        plot=picture(partial(_draw, figures=figures)),
    )


def _draw(axes: Axes, figures: Figures) -> None:
    top = 0.0
    for side, colour in (("before", "#e69f00"), ("after", "#0072b2")):
        deciles = figures[side]["deciles"]
        expected, observed = ([each[key] for each in deciles] for key in ("expected", "observed"))
        axes.plot(expected, observed, marker="o", color=colour, label=side.title())
        top = max(top, *expected, *observed)
    axes.plot([0, top], [0, top], linestyle="--", color="#999999", label="Perfect")
    axes.set(title="Each tenth of the hours", xlabel="Predicted risk", ylabel="Observed rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
