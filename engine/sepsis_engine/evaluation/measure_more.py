"""The sepsis model with less data, and whether "measure more often" picks those who gain."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.evaluation.less_data import Scores, Trial, at_each_share, less_data
from sepsis_engine.evaluation.metrics import Ranking
from sepsis_engine.evaluation.scored import sampled_rows, score
from sepsis_engine.grid import Windows
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import HORIZONS, Manifest
from sepsis_engine.measure_more import is_middling, measure_more
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently

_MOST_UNSURE = 0.25
_DRAWS = 200


def with_less_data(model: Model, hours: Hours, progress: Progress = silently) -> dict[str, Any]:
    """On every positive early hour and an even sample of the others."""
    positive = hours.begun_within(HORIZONS[1])
    rows = sampled_rows(hours.early, positive)
    label, sample = positive[rows], hours[rows]

    def say(recharted: Callable[[Windows], Windows]) -> Scores:
        scored = score(model, sample, recharted=lambda windows, _: recharted(windows))
        kinds = {kind: getattr(scored, kind) for kind in ("propagated", "epistemic", "aleatoric")}
        return Scores(scored.assessed, scored.risk, kinds)

    said = at_each_share(say, progress)
    trial = Trial.of(label, said)
    watching = _watching(trial, sample.stay[trial.rows], model.manifest)
    return {"less_data": less_data(label, said), "watching": watching}


def _watching(trial: Trial, stay: np.ndarray, manifest: Manifest) -> dict[str, Any] | None:
    half, full = trial.half, trial.full
    middling = is_middling(half.risk, manifest)
    if not middling.any() or len(np.unique(trial.label)) < 2:
        return None
    groups = {
        kind: middling & (values >= np.quantile(values[middling], 1 - _MOST_UNSURE))
        for kind, values in half.variances.items()
    }
    marked = measure_more(half.risk, half.variances["epistemic"], manifest)
    as_charted = measure_more(full.risk, full.variances["epistemic"], manifest)
    return {
        "by_kind": {kind: _against_chance(trial, stay, group) for kind, group in groups.items()},
        "marked": _against_chance(trial, stay, marked),
        "marked_as_charted": as_charted[~trial.label].mean(),
    }


def _against_chance(trial: Trial, stay: np.ndarray, group: Flags) -> dict[str, float | None]:
    """Each draw takes a new random group of the same size, and resamples the stays."""
    random = np.random.default_rng(0)
    before, after = (Ranking(trial.label, risk) for risk in (trial.half.risk, trial.risk(group)))
    stays, owner = np.unique(stay, return_inverse=True)
    chance, leads = [], []
    for _ in range(_DRAWS):
        rival = Ranking(trial.label, trial.risk(random.permutation(group)))
        copies = random.multinomial(len(stays), np.full(len(stays), 1 / len(stays)))
        weight = copies.astype(np.float64)[owner]
        chance.append(rival.areas()[0])
        leads.append(after.areas(weight)[0] - rival.areas(weight)[0])
    low, high = np.nanquantile(leads, (0.025, 0.975)).tolist()
    return {
        "share": float(group.mean()),
        "gain": trial.gain(group),
        "random_gain": float(np.mean(chance)) - before.areas()[0],
        "lead_low": low,
        "lead_high": high,
    }
