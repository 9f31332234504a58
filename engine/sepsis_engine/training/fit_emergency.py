"""This module gives a model its emergency risk, and leaves its 4-hour risk as it is."""

from dataclasses import replace

import numpy as np
import torch

from sepsis_engine.evaluation.calibration import changed
from sepsis_engine.evaluation.emergency_calibration import (
    HIGH_BUDGET,
    MEDIUM_BUDGET,
    calibrated_on_visits,
    first_scored,
    require_enough_visits,
)
from sepsis_engine.evaluation.scored import score
from sepsis_engine.graph import GraphInputs, GraphOutputs
from sepsis_engine.grid import batches
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import FORMAT, Calibration, DataSet, EmergencyRisk, Term, sealed
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import IN_EMERGENCY, StaySet
from sepsis_engine.tables import shipped
from sepsis_engine.training.emergency_terms import AGE, EmergencyTerms
from sepsis_engine.training.inheriting import inherit
from sepsis_engine.training.network import Network
from sepsis_engine.training.terms import fitted_weights
from sepsis_engine.training.train import NO_TIERS, graph_of

_TERMS = [Term(**row, weight=0) for row in shipped(__package__, "emergency.toml")["terms"]]
_FRESH_PRECISION, _LOCAL_PRECISION = 1, 25
"""These set how firmly a weight is held to zero in a first fit, and to its old value in a refit."""
_FIRST_HOURS = 3


def with_emergency_risk(
    model: Model, visits: StaySet, start: EmergencyRisk | None, progress: Progress = silently
) -> Model:
    """Fit the terms to each visit's first vital signs, starting from those of `start` if given."""
    require_enough_visits(visits)
    torch.set_num_threads(1)
    readable = (term for term in _TERMS if term.variable in (AGE, *model.scales.names))
    was = start or EmergencyRisk(forecast_weight=1, terms=tuple(readable), male=0, tiers=NO_TIERS)
    weight, terms = model.manifest.calibration.slope, EmergencyTerms(was, model.manifest.variables)

    scored = score(model, Hours.of(visits.stays), progress)
    hours = scored.hours[first_scored(scored.hours, scored.assessed)]
    steps, offsets = [], []
    for windows in batches(hours.moments(), model.manifest.window_hours):
        inputs = GraphInputs.of(windows, model.scales)
        raw = GraphOutputs(*model.graph.run(inputs, GraphOutputs._fields))
        z, mask, age, male, _ = map(torch.from_numpy, inputs)
        own = terms.steps(terms.latest(z, mask, torch.from_numpy(raw.completed)), age)
        # No weight may be negative, so each sex has a term.
        steps.append(torch.column_stack([own, male, 1 - male]))
        offsets.append(torch.from_numpy(weight * raw.logits[:, :, 0].mean(axis=1)))
    prior = [*(term.weight for term in terms.order), max(was.male, 0), max(-was.male, 0)]
    septic = torch.from_numpy(np.isfinite(hours.to_onset))
    fitted, _ = fitted_weights(
        torch.cat(steps),
        torch.cat(offsets),
        septic,
        torch.ones(len(septic)),
        torch.tensor(prior),
        _LOCAL_PRECISION if start else _FRESH_PRECISION,
    )

    *weights, of_men, of_women = fitted.tolist()
    pairs = zip(terms.order, weights, strict=True)
    risk = was.changed(
        forecast_weight=weight,
        terms=tuple(term.model_copy(update={"weight": round(own, 3)}) for term, own in pairs),
        male=round(of_men - of_women, 3),
        calibration=Calibration(),
        data=(*was.data, DataSet.of(visits, "risk")),
    )
    budgets = (was.tiers.high_budget or HIGH_BUDGET, was.tiers.medium_budget or MEDIUM_BUDGET)
    return calibrated_on_visits(_exported(model, risk), visits, budgets, progress)


def carried_over(base: Model, tuned: Model, stays: StaySet) -> Model:
    """Give networks that were tuned without emergency visits the emergency risk of their base.

    Tuning has moved the logit that the terms are added to. So the risk is set to have the same
    mean and spread as before, over the first hours of these stays.
    """
    if (was := base.manifest.emergency) is None:
        return tuned
    model = _exported(tuned, was.changed(forecast_weight=tuned.manifest.calibration.slope))
    arrivals = (
        replace(stay, hours=min(stay.hours, _FIRST_HOURS), units=((None, IN_EMERGENCY),))
        for stay in stays.stays
    )
    hours = Hours.of(list(arrivals))
    old, new = (s.logits[s.assessed, 0] for s in (score(base, hours), score(model, hours)))
    slope = float(old.std() / new.std())
    line = Calibration(slope=slope, intercept=float(old.mean() - slope * new.mean()))
    assert model.manifest.emergency
    risk = model.manifest.emergency.changed(calibration=was.calibration.then(line))
    return changed(model, {"emergency": risk})


def _exported(model: Model, risk: EmergencyRisk) -> Model:
    was = model.manifest
    network = Network(was.variables, was.window_hours, int(was.recipe["members"]), was.terms, risk)
    inherit(network, was.variables, model)
    graph, self_test = graph_of(network)
    changes = {"format": FORMAT, "emergency": risk, "self_test": tuple(self_test)}
    return Model(sealed(was.model_copy(update=changes), graph))
