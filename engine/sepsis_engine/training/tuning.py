"""This module tunes a trained model on a hospital's own stays."""

from collections.abc import Mapping, Sequence

import numpy as np

from sepsis_engine.evaluation.calibration import calibrated
from sepsis_engine.manifest import DataSet, Term, VariableFacts, VariableRole
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import StaySet
from sepsis_engine.training.fit_imputer import fit_imputer, positive_definite
from sepsis_engine.training.fit_risk import fit_risk, prepare
from sepsis_engine.training.inheriting import direct_names, inherit
from sepsis_engine.training.network import Network
from sepsis_engine.training.recipe import Recipe
from sepsis_engine.training.terms import terms_for
from sepsis_engine.training.train import exported, labelled_hours, seeded, sources_of
from sepsis_engine.training.variables import ENOUGH_STAYS, describe_variables


def tune(
    base: Model,
    data: Sequence[StaySet],
    valid: StaySet,
    recipe: Recipe,
    credit: str = "",
    progress: Progress = silently,
) -> Model:
    """Tune `base` on `data`. Then set probabilities and tiers on `valid`, with the old budgets."""
    stays, was = [stay for source in data for stay in source.stays], base.manifest
    hours, local = labelled_hours(stays, valid), describe_variables(stays)
    variables = {name: _merged(was.variables[name], local[name]) for name in local}
    recipe = recipe.tuning(
        int(was.recipe["members"]), len(np.unique(hours.stay[np.isfinite(hours.to_onset)]))
    )

    random = seeded(recipe.seed)
    network = Network(variables, was.window_hours, recipe.members, _terms(was.terms, variables))
    inherit(network, variables, base)
    new = [name for name in direct_names(variables) if name not in direct_names(was.variables)]
    rare = [name for name in network.scales.names if variables[name].stays < ENOUGH_STAYS]
    correlation = fit_imputer(
        network.imputer, stays, network.scales, rare, recipe, random, progress
    )
    # Where these stays lack a variable, they say nothing of how its errors go with the others'.
    if network.scales.names == base.scales.names:
        seen = np.array([local[name].mean is not None for name in network.scales.names])
        correlation = positive_definite(
            np.where(np.outer(seen, seen), correlation, was.correlation)
        )
    training_set = prepare(network, correlation, hours, recipe, random, progress, tuning=True)
    fit_risk(
        network, training_set, recipe, progress, [direct_names(variables).index(n) for n in new]
    )

    sources: list[DataSet] = [*(d for d in was.data if d.role != "calibration"), *sources_of(data)]
    credit = " ".join(filter(None, (was.credit, credit)))
    model = exported(network, variables, correlation, recipe, sources, credit, was.results)
    return calibrated(model, valid, was.tiers.high_budget, was.tiers.medium_budget, progress)


def _merged(was: VariableFacts, local: VariableFacts) -> VariableFacts:
    """Merge a variable's old facts with the local ones.

    The old scale is kept, because the weights were learned on it. The local statistics replace the
    old ones, so that drift is judged against this hospital's values.
    """
    if local.mean is None:
        return was
    reach = VariableRole.DIRECT if was.reach is VariableRole.DIRECT else local.reach
    changes = {"reach": reach, "scale": was.scale or local.scale, "stays": was.stays + local.stays}
    return local.model_copy(update=changes)


def _terms(had: Sequence[Term], variables: Mapping[str, VariableFacts]) -> list[Term]:
    places = {(term.variable, term.start) for term in had}
    return [*had, *(t for t in terms_for(variables) if (t.variable, t.start) not in places)]
