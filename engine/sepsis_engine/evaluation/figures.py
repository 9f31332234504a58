"""Every figure of an evaluation, as plain data. The HTML report shows these and no others."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.assessor import Assessor
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import alerts_at, threshold_for
from sepsis_engine.evaluation.baselines import BASELINES, latest_values
from sepsis_engine.evaluation.calibration import require_both_outcomes
from sepsis_engine.evaluation.draws import Draws
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.orders import order_figures
from sepsis_engine.evaluation.policy import Policy, Replay, budget_curve
from sepsis_engine.evaluation.rivals import PresentScore, before_treatment, beside_present
from sepsis_engine.evaluation.robustness import robustness
from sepsis_engine.evaluation.scored import Scored, score
from sepsis_engine.evaluation.shortcuts import shortcut_odds
from sepsis_engine.evaluation.sparse_charting import with_less_data
from sepsis_engine.evaluation.whole_stays import calibration_of, whole_stays
from sepsis_engine.evaluation.worse_values import worse_values
from sepsis_engine.hours import EARLY_HOURS, Hours
from sepsis_engine.manifest import HORIZONS, Manifest
from sepsis_engine.model import Model
from sepsis_engine.mortality.manifest import MortalityManifest
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import StaySet
from sepsis_engine.uncertainty import DECIMALS
from sepsis_engine.variables import VARIABLES

MODEL = "Model"
CHALLENGE_HORIZON = 6
"""The 2019 challenge's label, against which others report AUROC."""

_WARNING = "The high tier or a red flag"
_UNCERTAINTY_GROUPS = 6
_MOST_DRAWS = 4000

Figures = dict[str, Any]


@dataclass(frozen=True, eq=False)
class _Contest:
    """The model and the baselines, on the same hours."""

    scored: Scored
    scores: Mapping[str, Doubles]
    flagged: Flags
    screened: Flags

    @property
    def hours(self) -> Hours:
        return self.scored.hours

    @property
    def judged(self) -> Flags:
        return self.scored.assessed & self.hours.early

    @property
    def label(self) -> Flags:
        return self.hours.begun_within(CHALLENGE_HORIZON)

    def aurocs(self, rows: np.ndarray) -> dict[str, float | None]:
        return {name: metrics.auroc(self.label[rows], s[rows]) for name, s in self.scores.items()}


def evaluate(
    model: Model,
    data: StaySet,
    policy: Policy,
    present: PresentScore | None = None,
    progress: Progress = silently,
) -> Figures:
    hours = Hours.of(data.stays)
    require_both_outcomes(hours, data.name)
    scored, latest = score(model, hours, progress), latest_values(hours)
    baselines = {name: baseline.score(latest) for name, baseline in BASELINES.items()}
    assessor = Assessor(model, policy.rules_of(None))
    replay = Replay(scored, model.manifest.tiers, policy)
    contest = _Contest(scored, {MODEL: scored.risk} | baselines, *replay.rules_met)
    groups = {name: members[hours.stay] for name, members in groups_of(data.stays).items()}
    judged, label = contest.judged, contest.label
    require_both_scored(label[judged], data.name)
    return {
        "model": provenance(model.manifest),
        "data": {
            "name": data.name,
            "stays": len(data.stays),
            "septic": len(np.unique(hours.stay[np.isfinite(hours.to_onset)])),
            "hours": len(hours),
            "declined": 1 - scored.assessed.mean(),
            "never_measured": [v.label for n, v in VARIABLES.items() if np.isnan(latest[n]).all()],
        },
        "discrimination": {name: _discrimination(contest, s) for name, s in contest.scores.items()},
        "curves": {n: metrics.curves(label[judged], s[judged]) for n, s in contest.scores.items()},
        "alerts": dict(_alerts(model, contest)),
        "statuses": _statuses(model, contest, np.ones(len(hours), np.bool_)),
        "orders": order_figures(assessor, hours[hours.early]),
        "worse_values": worse_values(model, hours[judged]),
        "calibration": _calibration(contest),
        "whole_stays": whole_stays(scored, model.manifest.tiers),
        "groups": {name: _group(model, contest, rows) for name, rows in groups.items()},
        "policy": {
            "budget": model.manifest.tiers.high_budget,
            "snooze_hours": policy.snooze_hours,
            "overall": replay.figures(replay.now),
            "on_arrival": replay.figures(replay.now, hours.to_onset + hours.hour == 0),
            "units": {name: _met(replay, contest, rows) for name, rows in replay.units().items()},
            "groups": {name: _met(replay, contest, rows) for name, rows in groups.items()},
            "if_wards_screened": _with_ward_screen(replay),
            "curve": budget_curve(replay),
        },
        "present_score": present and beside_present(replay, present, label),
        "before_treatment": before_treatment(replay, contest.scores, label),
        "uncertainty": _uncertainty(model, contest),
        "robustness": robustness(model, scored, progress),
        "shortcuts": shortcut_odds(model, hours[judged]),
        **with_less_data(assessor.model, hours, progress),
    }


def require_both_scored(label: Flags, name: str) -> None:
    if label.all() or not label.any():
        raise InputError(
            f"The model declined all septic hours of {name}, or all others. "
            "Check that the stays have ages and vital signs; `sepsis-cds score` gives the reasons."
        )


def provenance(manifest: Manifest | MortalityManifest) -> Figures:
    """A manifest names no stay, so only the reader can tell whether the model has seen these."""
    data = [{"name": each.name, "stays": each.stays} for each in manifest.data]
    return {"hash": manifest.content_hash, "credit": manifest.credit, "data": data}


def _discrimination(contest: _Contest, scores: Doubles) -> Figures:
    hours, rows, label = contest.hours, contest.judged, contest.label
    auroc, auprc = metrics.with_intervals(label[rows], scores[rows], hours.stay[rows])
    assessed = contest.scored.assessed
    return {
        "auroc": auroc and asdict(auroc),
        "auprc": auprc and asdict(auprc),
        "auroc_4h_label": metrics.auroc(hours.begun_within(HORIZONS[0])[rows], scores[rows]),
        "auroc_with_declined_hours": metrics.auroc(label[hours.early], scores[hours.early]),
        "auroc_all_hours": metrics.auroc(label[assessed], scores[assessed]),
    }


def _alerts(model: Model, contest: _Contest) -> Iterator[tuple[str, Figures]]:
    hours, assessed, tiers = contest.hours, contest.scored.assessed, model.manifest.tiers
    rules = {"High tier": (MODEL, tiers.high), "Medium tier or above": (MODEL, tiers.medium)}
    for name, baseline in BASELINES.items():
        rules[f"{name} ≥ {baseline.threshold:g}"] = (name, baseline.threshold)
    # At its customary threshold NEWS warns of most ICU patients, so it also gets the same budget.
    strict = np.ceil(threshold_for(hours, assessed, contest.scores["NEWS"], tiers.high_budget))
    rules[f"NEWS ≥ {strict:g}"] = ("NEWS", float(strict))
    for rule, (name, threshold) in rules.items():
        scores = contest.scores[name]
        utility = metrics.utility(hours.to_onset, scores >= threshold)
        yield rule, asdict(alerts_at(hours, assessed, scores, threshold)) | {"utility": utility}


def _statuses(model: Model, contest: _Contest, members: Flags) -> Figures:
    high = contest.scores[MODEL].round(DECIMALS) >= model.manifest.tiers.high
    rules = {
        "A red flag": contest.flagged,
        _WARNING: high | contest.flagged,
        "A positive screen": contest.screened,
        "Any of the three": high | contest.flagged | contest.screened,
    }
    hours, assessed = contest.hours[members], contest.scored.assessed[members]
    return {
        name: asdict(alerts_at(hours, assessed, met[members].astype(np.float64), 1))
        | {"hours": met[members & contest.hours.early].mean()}
        for name, met in rules.items()
    }


def _calibration(contest: _Contest) -> Figures:
    scored, rows = contest.scored, contest.judged
    risks = probability(scored.logits[rows]).T
    labels = [contest.hours.begun_within(horizon)[rows] for horizon in HORIZONS]
    ever = contest.hours.begun_within(HORIZONS[0])[scored.assessed]
    return {
        "overall": calibration_of(scored, rows),
        "observed_over_expected": {
            str(horizon): metrics.observed_over_expected(label, risk)
            for horizon, label, risk in zip(HORIZONS, labels, risks, strict=True)
        },
        "observed_over_expected_all_hours": metrics.observed_over_expected(
            ever, scored.risk[scored.assessed]
        ),
        "deciles": metrics.deciles(labels[0], risks[0]),
    }


def _with_ward_screen(replay: Replay) -> Figures | None:
    """The figures if the screen warned on every ward, unless that would change nothing."""
    wider = replay.with_screen_on_wards()
    return wider.figures(wider.now) if (wider.now.warned != replay.now.warned).any() else None


def _met(replay: Replay, contest: _Contest, rows: Flags) -> Figures:
    judged, risk = rows & contest.judged, contest.scores[MODEL]
    begun = contest.hours.begun_within(HORIZONS[0])
    met, stay = replay.figures(replay.now, rows), contest.hours.stay[judged]
    by_stay = (np.bincount(stay, own[judged]).astype(np.float64) for own in (begun, risk))
    met["intervals"]["observed_over_expected"] = metrics.ratio_interval(*by_stay)
    return met | {
        "auroc": metrics.auroc(contest.label[judged], risk[judged]),
        "observed_over_expected": metrics.observed_over_expected(begun[judged], risk[judged]),
    }


def _group(model: Model, contest: _Contest, members: Flags) -> Figures:
    hours, risk, rows = contest.hours, contest.scores[MODEL], members & contest.judged
    auroc, _ = metrics.with_intervals(contest.label[rows], risk[rows], hours.stay[rows])
    begun, assessed = hours.begun_within(HORIZONS[0]), contest.scored.assessed
    high = alerts_at(hours[members], assessed[members], risk[members], model.manifest.tiers.high)
    return {
        "stays": len(np.unique(hours.stay[members])),
        "auroc": auroc and asdict(auroc),
        "aurocs": contest.aurocs(rows),
        "observed_over_expected": metrics.observed_over_expected(begun[rows], risk[rows]),
        "high_tier": asdict(high),
        "warning": _statuses(model, contest, members)[_WARNING],
    }


def _uncertainty(model: Model, contest: _Contest) -> Figures:
    scored, rows = contest.scored, np.flatnonzero(contest.judged)
    kinds = {kind: getattr(scored, kind) for kind in ("propagated", "epistemic", "aleatoric")}
    width, hour = scored.band_width, contest.hours.hour[rows]
    draws = Draws.find(model, contest.hours, _MOST_DRAWS)
    return {
        "variances": {
            kind: {"mean": values[rows].mean(), "sd": values[rows].std()}
            for kind, values in kinds.items()
        },
        "auroc_by_band_width": [
            {"band_width": width[rows[part]].mean(), "aurocs": contest.aurocs(rows[part])}
            for part in metrics.by_quantile(width[rows], _UNCERTAINTY_GROUPS)
        ],
        "by_hour": [
            {"hour": at} | {kind: values[rows[hour == at]].mean() for kind, values in kinds.items()}
            for at in range(EARLY_HOURS)
            if (hour == at).any()
        ],
        "draws": draws
        and {
            "count": len(draws.moves),
            "propagated_coverage": draws.coverage(draws.before.propagated),
            "band_coverage": draws.coverage(draws.before.propagated + draws.before.epistemic),
        },
    }
