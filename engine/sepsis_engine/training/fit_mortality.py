"""This module trains a mortality model, and calibrates it by cross-validation."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation.metrics import RankedScores, fitted_line
from sepsis_engine.evaluation.mortality import deaths, require_both_outcomes
from sepsis_engine.graph import GraphInputs, fingerprint, probe
from sepsis_engine.grid import WINDOW_HOURS, Windows
from sepsis_engine.manifest import VariableFacts, VariableRole, scales_of, sealed
from sepsis_engine.mortality.manifest import MortalityManifest, TrainingSource
from sepsis_engine.mortality.model import (
    MortalityModel,
    MortalityOutputs,
    declined,
    stay_windows,
)
from sepsis_engine.progress import Progress, silently
from sepsis_engine.scales import Scales
from sepsis_engine.stays import Stay, StaySet
from sepsis_engine.training.losses import noisy_cross_entropy
from sepsis_engine.training.mortality_network import Describer, Ensemble, Features, Member
from sepsis_engine.training.optimising import minimise
from sepsis_engine.training.train import seeded, to_onnx
from sepsis_engine.training.variables import ENOUGH_STAYS, describe_variables

FOLDS = 5

_BATCH = 128
_THINNED_VIEWS = 4
_LEAST_KEPT = 0.1
_VARIABLES_DROPPED = 0.08


_READ = 4
"""The mortality graph takes only this many of `GraphInputs`, which leaves out the ICU's context."""


@dataclass(frozen=True)
class MortalityRecipe:
    """These are the settings of a training run. The defaults made the shipped model."""

    seed: int = 0
    repeats: int = 2
    """Each repeat of the cross-validation trains one member for each fold."""
    twins: int = 3
    """This many members are trained again without the noise, for a benchmark to compare."""
    epochs: float = 18
    noise_weight: float = 0.2
    """This weighs the Monte-Carlo loss, which is added to plain cross-entropy."""
    thinning: float = 0.5
    """Values are removed from this share of the batches."""
    convolutions: bool = True
    summaries: bool = True
    resp_rate: bool = False
    """This lets the model read the respiratory rate.

    PhysioNet 2012 has it only for patients off the ventilator, so a model that reads it takes any
    rate as good news. Hospitals chart it for everyone.
    """
    rate: float = 3e-3
    decay: float = 1.0

    def scaled(self, effort: float) -> Self:
        return replace(self, epochs=self.epochs * effort)


@dataclass(frozen=True, eq=False)
class _Course:
    charted: Features
    thinned: Sequence[Features]
    died: Tensor


def train_mortality(
    data: Sequence[StaySet],
    recipe: MortalityRecipe,
    credit: str = "",
    progress: Progress = silently,
) -> MortalityModel:
    labels = [deaths(source.stays, source.name) for source in data]
    stays = [stay for source in data for stay in source.stays]
    if twice := len(stays) - len({stay.id for stay in stays}):
        raise InputError(
            f"{twice} stays are given twice, which would flatter the model. Drop them."
        )
    variables = _variables(stays, recipe)
    scales, windows = scales_of(variables), stay_windows(stays)
    usable = np.array([reason is None for reason in declined(windows, scales)])
    windows, died = windows[usable], np.concatenate(labels)[usable]
    require_both_outcomes(died, "The training data")

    random = seeded(recipe.seed)
    thinned = [_features(_thinned(windows, random), scales) for _ in range(_THINNED_VIEWS)]
    course = _Course(_features(windows, scales), thinned, torch.tensor(died, dtype=torch.float32))
    ensemble, held_out = _cross_validated(course, _folds(died, recipe, random), recipe, progress)

    line = fitted_line(held_out, died)
    if line.slope <= 0:
        raise InputError(
            "The model did not learn to rank deaths above survivors. "
            "Check the outcomes, or give more stays or more --effort."
        )
    auroc, auprc = RankedScores(died, held_out).areas()
    example = tuple(map(torch.from_numpy, probe(WINDOW_HOURS, len(scales.names))[:_READ]))
    with torch.no_grad():
        answer = MortalityOutputs(*(output.numpy() for output in ensemble(*example)))
    manifest = MortalityManifest(
        window_hours=WINDOW_HOURS,
        usual_risk=round(float(died.mean()), 5),
        slope=line.slope,
        intercept=line.intercept,
        metrics={"auroc": round(auroc, 4), "auprc": round(auprc, 4)},
        data=tuple(
            TrainingSource(name=source.name, stays=len(label), deaths=label.sum())
            for source, label in zip(data, labels, strict=True)
        ),
        credit=credit,
        recipe=asdict(recipe),
        variables=variables,
        self_test=fingerprint(answer).round(6).tolist(),
    )
    graph = to_onnx(ensemble, example, GraphInputs._fields[:_READ], MortalityOutputs._fields)
    return MortalityModel(sealed(manifest, graph))


def _variables(stays: Sequence[Stay], recipe: MortalityRecipe) -> dict[str, VariableFacts]:
    """Describe the variables. With no imputer, each reaches the risk directly or not at all."""
    variables = {
        name: facts.model_copy(update={"reach": VariableRole.DIRECT})
        if facts.scale and (recipe.resp_rate or name != "resp_rate")
        else VariableFacts(reach=VariableRole.NONE, stays=facts.stays)
        for name, facts in describe_variables(stays).items()
    }
    if not any(facts.scale for facts in variables.values()):
        raise InputError(f"No variable is in {ENOUGH_STAYS} of the stays. Give more stays.")
    return variables


def _features(windows: Windows, scales: Scales) -> Features:
    features: Features = Describer(WINDOW_HOURS)(
        *map(torch.from_numpy, GraphInputs.of(windows, scales)[:_READ])
    )
    return features


def _thinned(windows: Windows, random: np.random.Generator) -> Windows:
    """Remove values as a site would that charts less, or never sends some variables."""
    cases, _, variables = shape = windows.values.shape
    skipped = random.random(shape, np.float32) > random.uniform(_LEAST_KEPT, 1, (cases, 1, 1))
    return windows.without(skipped | (random.random((cases, 1, variables)) < _VARIABLES_DROPPED))


def _folds(died: Flags, recipe: MortalityRecipe, random: np.random.Generator) -> NDArray[np.bool_]:
    """Mark the stays that each member leaves out, as [member, stay]. Deaths are spread evenly."""
    places = (np.argsort(died + random.random(len(died))).argsort() for _ in range(recipe.repeats))
    return np.array([place % FOLDS == fold for place in places for fold in range(FOLDS)])


def _cross_validated(
    course: _Course, left_out: NDArray[np.bool_], recipe: MortalityRecipe, progress: Progress
) -> tuple[Ensemble, Doubles]:
    """Return the ensemble, and each stay's mean logit from the members that never saw it."""
    plain = replace(recipe, noise_weight=0)
    plans = [(i, recipe) for i in range(len(left_out))] + [(i, plain) for i in range(recipe.twins)]
    networks = []
    for step in progress(range(len(plans)), "Training"):
        index, settings = plans[step]
        torch.manual_seed(recipe.seed * len(plans) + index)
        networks.append(_fitted(course, torch.tensor(np.flatnonzero(~left_out[index])), settings))
    members, twins = networks[: len(left_out)], networks[len(left_out) :]
    with torch.no_grad():
        logits = np.array([member(course.charted)[0].numpy() for member in members], np.float64)
    return Ensemble(WINDOW_HOURS, members, twins).eval(), logits.mean(axis=0, where=left_out)


def _fitted(course: _Course, stays: Tensor, recipe: MortalityRecipe) -> Member:
    """Train one network. A twin has its member's seed, so the two differ only in their loss."""
    member = Member(course.charted, recipe.convolutions, recipe.summaries)

    def loss() -> Tensor:
        rows = stays[torch.randint(len(stays), (_BATCH,))]
        sparse = course.thinned[int(torch.randint(len(course.thinned), ()))]
        view = sparse if torch.rand(()) < recipe.thinning else course.charted
        logit, noise = member(Features(*(part[rows] for part in view)))
        died = course.died[rows]
        sampled = noisy_cross_entropy(logit, noise, died).mean()
        plain = functional.binary_cross_entropy_with_logits(logit, died)
        return plain + recipe.noise_weight * sampled

    steps = max(round(recipe.epochs * len(stays) / _BATCH), 10)
    minimise(member, loss, range(steps), steps, recipe.rate, recipe.decay)
    return member
