"""The sepsis model with less data, and whether a mark to "measure more often" would pick well."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from sepsis_engine.arrays import Flags, probability
from sepsis_engine.assessor import Assessor, in_batches
from sepsis_engine.evaluation.less_data import ALL, HALF, Scores, Trial, at_each_share, less_data
from sepsis_engine.evaluation.metrics import Ranking
from sepsis_engine.evaluation.scored import sampled_rows, score
from sepsis_engine.grid import Windows
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import HORIZONS
from sepsis_engine.orders import Order
from sepsis_engine.progress import Progress, silently
from sepsis_engine.sufficiency import SIGNS

_LEAST_CHANCE = 0.15
"""That fresh vital signs change the status, from which an hour is marked."""
_DRAWS = 200


def with_less_data(
    assessor: Assessor, hours: Hours, progress: Progress = silently
) -> dict[str, Any]:
    """On every positive early hour and an even sample of the others."""
    positive = hours.begun_within(HORIZONS[1])
    rows = sampled_rows(hours.early, positive)
    label, sample = positive[rows], hours[rows]

    def scores(recharted: Callable[[Windows], Windows]) -> Scores:
        scored = score(assessor.model, sample, recharted=lambda windows, _: recharted(windows))
        kinds = {kind: getattr(scored, kind) for kind in ("propagated", "epistemic", "aleatoric")}
        return Scores(scored.assessed, scored.risk, kinds)

    by_share = at_each_share(scores, progress)
    watching = _measure_more(assessor, sample, label, by_share[ALL])
    return {"less_data": less_data(label, by_share), "watching": watching}


def _measure_more(
    assessor: Assessor, hours: Hours, label: Flags, full: Scores
) -> dict[str, Any] | None:
    """Every hour is scored on half its values, and the marked hours get the rest back."""
    random = np.random.default_rng(0)
    halved = [
        replace(s, chart=s.chart.without(random.random(len(s.chart.time)) < HALF))
        for s in hours.stays
    ]
    cases = [stay.case(hour) for stay, hour in replace(hours, stays=halved).moments()]
    vitals = Order(key="vitals", label="", loinc="", yields=tuple(chain(*SIGNS.values())))
    batches = map(Assessor(assessor.model, assessor.rules, [vitals]).assess, in_batches(cases))
    parts = [(b.prediction.scored, b.prediction.logits[:, 0], b.change[:, 0]) for b in batches]
    assessed, logit, chance = map(np.concatenate, zip(*parts, strict=True))
    trial = Trial.of(label, {HALF: Scores(assessed, probability(logit), {}), ALL: full})
    if len(np.unique(trial.label)) < 2:
        return None
    marked = chance[trial.rows] >= _LEAST_CHANCE
    return {"marked": _against_chance(trial, hours.stay[trial.rows], marked)}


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
