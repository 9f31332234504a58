"""This module fits the chances and narrowings that cards state to what real lab results did."""

from collections import defaultdict

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.assessor import AssessedBatch, Assessor
from sepsis_engine.chances import edge_logit, tail_name
from sepsis_engine.evaluation.metrics import fitted_line
from sepsis_engine.evaluation.revealed import Revealed, outcomes
from sepsis_engine.grid import COLUMN
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import Results
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules
from sepsis_engine.variables import VARIABLES

_MOST_DRAWS = 5000
_LEAST_EVENTS = 30
_PRIOR_NARROWING = 10
"""Each order's realised share is shrunk towards that of all orders.

It is shrunk halfway when its foreseen narrowing, summed over its draws, is this much.
"""


def fitted_results(model: Model, hours: Hours) -> Results:
    """Refit the manifest's `results`. An entry with too few draws here keeps its old value."""
    was = model.manifest.results
    draws = Revealed.find(Assessor(model, Rules.load()), hours, _MOST_DRAWS)
    if draws is None:
        return was
    return Results(
        tails=was.tails | _tails(draws),
        crossing=_crossing(draws) or was.crossing,
        narrowing=was.narrowing | _narrowing(draws),
    )


def _tails(draws: Revealed) -> dict[str, tuple[float, float]]:
    foresight, conditions = draws.assessor.foresight, draws.assessor.rules.conditions
    distances = draws.joined(lambda batch: foresight.distances(batch.prediction, batch.checked))
    is_moved = draws.joined(_moved_limits) > 0
    rules, pooled = draws.assessor.rules, defaultdict(list)
    usual = set(conditions) - {c for f in rules.flags.values() for g in f.one_of_each for c in g}
    usual -= {condition for condition in conditions if condition.only_with}
    for column, condition in enumerate(conditions):
        name, (least, most) = condition.variable, condition.limits
        is_lab = name in draws.assessor.model.scales.names and not VARIABLES[name].bedside
        # The limits of pregnancy and of neutropenia share the lines fitted at the usual ones.
        if is_lab and condition in usual:
            values = draws.values[:, COLUMN[name]]
            met = (least <= values) & (values <= most)
            # Where a baseline has moved the limit, the distance is not to the limit that is tried.
            kept = ~np.isnan(values) & ~is_moved[:, column]
            pooled[tail_name(condition)].append(np.stack([distances[:, column], met])[:, kept])
    lines = {name: _line(*np.hstack(parts)) for name, parts in pooled.items()}
    return {name: line for name, line in lines.items() if line}


def _moved_limits(batch: AssessedBatch) -> Doubles:
    """Returns [case, condition]: 1 where the patient's baseline has moved the limit."""
    moved = np.zeros(batch.checked.met.shape)
    for cell in batch.checked.moved:
        moved[cell] = 1
    return moved


def _crossing(draws: Revealed) -> tuple[float, float] | None:
    tiers, before = draws.assessor.model.manifest.tiers, outcomes(draws.before)[1][:, None]
    spread = np.sqrt(draws.joined(lambda batch: batch.foreseen.removed).clip(1e-12))
    edges = np.array([edge_logit(tiers.medium), edge_logit(tiers.high)])[:, None, None]
    distances, crossed = (
        np.abs(before - edges) / spread,
        (before >= edges) != (draws.logit >= edges),
    )
    near = draws.drawn & (distances < 3)
    return _line(-distances[near], crossed[near])


def _line(distances: Doubles, happened: Doubles | Flags) -> tuple[float, float] | None:
    if min(happened.sum(), len(happened) - happened.sum()) < _LEAST_EVENTS:
        return None
    slope, intercept = fitted_line(distances, happened > 0)
    return (round(slope, 3), round(intercept, 3)) if slope > 0 else None


def _narrowing(draws: Revealed) -> dict[str, float]:
    foreseen, came = draws.promised({}).sum(axis=0), (draws.narrowed * draws.drawn).sum(axis=0)
    if foreseen.sum() < _PRIOR_NARROWING:
        return {}
    usual = came.sum() / foreseen.sum()
    shares = ((came + _PRIOR_NARROWING * usual) / (foreseen + _PRIOR_NARROWING)).clip(0, 1.5)
    # A variable that several orders yield takes the share of the first of them.
    pairs = reversed(list(zip(draws.assessor.orders, shares.round(3).tolist(), strict=True)))
    return {name: share for order, share in pairs for name in order.yields}
