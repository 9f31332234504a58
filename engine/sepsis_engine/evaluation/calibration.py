"""This module refits a model's probabilities and tiers to labelled stays, but not its graph."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation.alerts import alerts_at, threshold_for
from sepsis_engine.evaluation.counting import stay_count
from sepsis_engine.evaluation.metrics import RankedScores, fitted_line
from sepsis_engine.evaluation.results import fitted_results
from sepsis_engine.evaluation.scored import Scored, score
from sepsis_engine.grid import Windows, lacking
from sepsis_engine.hours import EARLY_HOURS, Hours
from sepsis_engine.manifest import FORMAT, GRAPH_FILE, HORIZONS, Calibration, DataSet, Tiers, sealed
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import SepsisLabel, StaySet
from sepsis_engine.sufficiency import SIGNS, signs_charted

HIGH_BUDGET = 0.165
MEDIUM_BUDGET = 0.35
LEAST_STAYS = 10
"""A data set needs this many stays with sepsis, and as many without, to be used at all."""
AMPLE_SEPTIC = 100
"""With fewer septic stays than this, reports warn that chance plays a large part."""
MOST_SHIFT = 4
"""Sepsis this many times commoner or rarer than expected suggests that the stays were picked."""
_MOST_WINDOWS = 1500


def calibrated(
    model: Model,
    data: StaySet,
    high_budget: float = HIGH_BUDGET,
    medium_budget: float = MEDIUM_BUDGET,
    progress: Progress = silently,
    *,
    any_rate: bool = True,
) -> Model:
    """Return the model with its probabilities and tiers refitted to these stays.

    A budget is the share of stays without sepsis that may reach the tier in the early hours.
    Without `any_rate`, stays whose rate of sepsis is far from what the model expects are refused.
    """
    if not 0 < high_budget < medium_budget < 1:
        raise InputError("The alert budgets must be shares, the high tier's below the medium's.")
    hours = Hours.of(data.stays)
    require_both_outcomes(hours, data.name)
    before = score(model, hours[hours.early], progress)
    correction = _fitted(before)
    if not any_rate:
        _require_plausible_rate(before, data.name)
    after = replace(before, logits=correction.apply(before.logits))

    kept = [entry for entry in model.manifest.data if entry.role != "calibration"]
    risk = after.risk[after.assessed]
    label = after.hours.begun_within(HORIZONS[0])[after.assessed]
    auroc, auprc = RankedScores(label, risk).areas()
    changes = {
        "calibration": model.manifest.calibration.then(correction),
        "missing_signs": model.manifest.missing_signs
        | missing_signs(model, before.hours[before.assessed], correction.slope),
        "tiers": _tiers(after, high_budget, medium_budget),
        "usual_risk": round(float(risk.mean()), 5),
        "metrics": {
            "auroc": round(auroc, 4),
            "auprc": round(auprc, 4),
            "declined": round(1 - float(after.assessed.mean()), 4),
        },
        "data": (*kept, DataSet.of(data, "calibration")),
    }
    refitted = changed(model, changes)
    return changed(refitted, {"format": FORMAT, "results": fitted_results(refitted, before.hours)})


def with_tails_from(model: Model, data: StaySet) -> Model:
    """Fit the chance of an abnormal result for tests that calibration lacked, such as INR.

    These stays need no sepsis labels.
    """
    results = model.manifest.results
    hours = Hours.of([replace(stay, sepsis=SepsisLabel(None)) for stay in data.stays])
    tails = fitted_results(model, hours[hours.early]).tails | results.tails
    return changed(model, {"results": results.model_copy(update={"tails": tails})})


def changed(model: Model, changes: Mapping[str, object]) -> Model:
    return Model(sealed(model.manifest.model_copy(update=changes), model.files[GRAPH_FILE]))


def has_both_outcomes(data: StaySet) -> bool:
    return bool(data.stays) and min(_outcomes(Hours.of(data.stays))) >= LEAST_STAYS


def _outcomes(hours: Hours) -> tuple[int, int]:
    septic = stay_count(hours, hours.early & hours.begun_within(HORIZONS[0]))
    return septic, stay_count(hours, np.isinf(hours.to_onset))


def require_both_outcomes(hours: Hours, name: str) -> None:
    septic, others = _outcomes(hours)
    if min(septic, others) < LEAST_STAYS:
        raise InputError(
            f"{name} has {septic} stays with sepsis in the first {EARLY_HOURS} hours and {others} "
            f"without sepsis. Give at least {LEAST_STAYS} of each, and hundreds if you can."
        )


def require_both_scored(label: Flags, name: str) -> None:
    if label.all() or not label.any():
        raise InputError(
            f"The model declined all septic hours of {name}, or all others. "
            "Check that the stays have ages and vital signs; `sepsis-cds score` gives the reasons."
        )


def require_unpicked(data: StaySet, progress: Progress = silently) -> None:
    """Refuse stays whose rate of sepsis suggests that they were picked by their outcome.

    The shipped model gives the expected rate, so that the refusal can come before training.
    """
    hours = Hours.of(data.stays)
    require_both_outcomes(hours, data.name)
    _require_plausible_rate(score(Model.load(), hours[hours.early], progress), data.name)


def _require_plausible_rate(scored: Scored, name: str) -> None:
    """Refuse stays with far more or far less sepsis than the model expects.

    Held-out stays cannot reveal such a bias, because they were picked in the same way.
    """
    observed = scored.hours.begun_within(HORIZONS[0])[scored.assessed].sum()
    require_plausible_ratio(observed / scored.risk.sum(), name)


def require_plausible_ratio(ratio: float, name: str) -> None:
    if 1 / MOST_SHIFT <= ratio <= MOST_SHIFT:
        return
    cause = (
        "Most likely the stays were picked for sepsis, or many without it are missing"
        if ratio > 1
        else "Most likely septic stays are missing, or the list of onsets covers only some stays"
    )
    raise InputError(
        f"Observed over expected sepsis in {name} is {ratio:.2f}, outside {1 / MOST_SHIFT} to "
        f"{MOST_SHIFT}. {cause}, which would make every risk wrong at the bedside. Give all the "
        "stays of a period, or a random sample; if these are that, add --whole-cohort."
    )


def _fitted(scored: Scored) -> Calibration:
    """Fit the slope to the 4-hour label, then make each horizon expect the events observed."""
    logits, hours = scored.logits[scored.assessed], scored.hours[scored.assessed]
    labels = np.column_stack([hours.begun_within(horizon) for horizon in HORIZONS])
    slope = 0.0
    if labels[:, 0].any() and not labels[:, 0].all():
        slope = fitted_line(logits[:, 0], labels[:, 0]).slope
    if slope <= 0:
        raise InputError(
            "The model does not rank these stays' septic hours above their others, so it cannot "
            "be calibrated on them. Check the labels, the ages and the vital signs."
        )
    factors: list[float] = []
    so_far = slope * logits[:, 0]
    steps = [np.ones(len(logits)), *np.diff(logits).T]
    for step, label in zip(steps, labels.T, strict=True):
        factors.append(_factor(so_far, step, label.sum(), least=0.001 if factors else -100))
        so_far = so_far + factors[-1] * step
    return Calibration(slope=slope, intercept=factors[0], stretches=tuple(factors[1:]))


def _factor(logits: Doubles, step: Doubles, events: int, least: float) -> float:
    """Find the multiple of the positive `step` to add to the logits to expect this many events."""
    low, high = least, 100.0
    for _ in range(40):
        middle = (low + high) / 2
        too_many = probability(logits + middle * step).sum() > events
        low, high = (low, middle) if too_many else (middle, high)
    return low


def missing_signs(model: Model, hours: Hours, slope: float) -> dict[str, float]:
    """Return, for each vital sign, the mean squared move of the logit when it is taken away."""
    moments = hours[:: len(hours) // _MOST_WINDOWS + 1].moments()
    windows = Windows.of([stay.case(hour) for stay, hour in moments], model.manifest.window_hours)
    whole, variances = model.predict(windows).logits[:, 0], {}
    for (sign, variables), charted in zip(SIGNS.items(), signs_charted(windows).T, strict=True):
        if charted.any():
            without = model.predict(lacking(windows[charted], variables)).logits[:, 0]
            variances[sign] = round(float(np.mean((slope * (without - whole[charted])) ** 2)), 4)
    return variances


def _tiers(scored: Scored, high_budget: float, medium_budget: float) -> Tiers:
    scores = scored.hours, scored.assessed, scored.risk
    high = alerts_at(*scores, threshold_for(*scores, high_budget))
    return Tiers(
        medium=threshold_for(*scores, medium_budget),
        high=high.threshold,
        medium_budget=medium_budget,
        high_budget=high_budget,
        high_ppv=round(high.ppv or 0, 3),
        high_sensitivity=round(high.caught or 0, 3),
    )
