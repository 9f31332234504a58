"""This module fits the risk network to the labels and to its teachers."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sepsis_engine.grid import Windows
from sepsis_engine.hours import Hours
from sepsis_engine.progress import Progress
from sepsis_engine.training.augmenting import as_charted_elsewhere
from sepsis_engine.training.examples import (
    BATCH,
    Targets,
    View,
    joined,
    sample,
    view_of,
    view_of_windows,
)
from sepsis_engine.training.losses import WrongWay, noisy_cross_entropy, nonlinearity
from sepsis_engine.training.network import Network
from sepsis_engine.training.optimising import minimise
from sepsis_engine.training.recipe import Recipe
from sepsis_engine.training.synthetic_draws import KINDS, DrawEffect, with_synthetic_draws
from sepsis_engine.training.teachers import TAUGHT_HORIZON, features_of, teach
from sepsis_engine.training.worsening import worse_pairs

_STEP_BATCH = 256
_ADVERSARIAL_BATCH = 32
_DRAW_BATCH = 48
_DRAW_EVERY = 3
_HORIZON_WEIGHTS = (1.0, 1.0, 0.25, 0.25)
_NOISE_WEIGHT = 0.2


class WorsePairs(NamedTuple):
    better: View
    worse: View
    margins: Tensor
    weights: Tensor


class TrainingSet(NamedTuple):
    """This holds everything that the risk network learns from."""

    views: View
    """This has every example as it was charted, then again as another site might chart it."""
    targets: Targets
    bags: Tensor
    """This [member, example] matrix marks the examples whose labels each member sees."""
    teacher_logits: Tensor
    """These [member, example] logits are the teachers', for each example as it was charted."""
    drawn: View
    """This has every `_DRAW_EVERY`th example again, with a synthetic blood draw added."""
    kinds: Tensor
    pairs: WorsePairs


def prepare(
    network: Network,
    correlation: NDArray[np.float64],
    hours: Hours,
    recipe: Recipe,
    random: np.random.Generator,
    progress: Progress,
    tuning: bool = False,
) -> TrainingSet:
    """Build the training set. With `tuning`, the teachers learn only the network's errors."""
    hours, targets = sample(hours, recipe.quiet_hours, random)
    charted = view_of(network, hours, progress)
    elsewhere = view_of(network, hours, progress, lambda w, _: as_charted_elsewhere(w, random))
    some = hours[::_DRAW_EVERY]
    kinds = random.integers(KINDS, size=len(some))
    drawn = view_of(
        network,
        some,
        progress,
        lambda w, rows: with_synthetic_draws(w, kinds[rows], network, correlation, random),
    )

    in_bag = random.random((recipe.members, len(hours.stays))) < recipe.bagging
    bags = in_bag[:, hours.stay] & charted.scored.numpy()
    teach_on = _corrected_logits if tuning else taught_logits
    teacher_logits = teach_on(network, charted, targets, bags, recipe, progress)
    return TrainingSet(
        joined(charted, elsewhere),
        targets,
        torch.tensor(bags),
        torch.tensor(teacher_logits),
        drawn,
        torch.tensor(kinds),
        _worse_pairs(network, hours, recipe.pairs, random, progress),
    )


def taught_logits(
    network: Network,
    charted: View,
    targets: Targets,
    bags: NDArray[np.bool_],
    recipe: Recipe,
    progress: Progress,
) -> NDArray[np.float32]:
    """Fit the tail terms, then fit teachers to what they leave, and return the summed logits."""
    labels, weights, clock = (torch.from_numpy(column[:, TAUGHT_HORIZON]) for column in targets[:3])
    network.terms.fit_tails(charted.steps, clock, labels, weights * charted.scored)
    known: NDArray[np.float32] = (charted.steps @ network.terms.weights).numpy()
    rest = targets._replace(clock=targets.clock + known[:, None])
    return known + teach(
        features_of(network, charted), rest, bags, recipe.trees, recipe.seed, progress
    )


def _corrected_logits(
    network: Network,
    charted: View,
    targets: Targets,
    bags: NDArray[np.bool_],
    recipe: Recipe,
    progress: Progress,
) -> NDArray[np.float32]:
    labels, weights, clock = (torch.from_numpy(column[:, TAUGHT_HORIZON]) for column in targets[:3])
    with torch.no_grad():
        parts = (
            charted.rows(slice(start, start + BATCH)) for start in range(0, len(labels), BATCH)
        )
        said = torch.cat(
            [network.risk(p.evidence, p.now).logits[:, :, TAUGHT_HORIZON] for p in parts], 1
        )
    shift = network.terms.refit(
        charted.steps, said.mean(dim=0) + clock, labels, weights * charted.scored
    )
    with torch.no_grad():
        network.risk.head_bias[0] += shift
    known = (said + shift + charted.steps @ network.terms.weights).numpy() - targets.base[
        TAUGHT_HORIZON
    ]
    rest = targets._replace(clock=targets.clock + known.mean(axis=0)[:, None])
    corrected: NDArray[np.float32] = known + teach(
        features_of(network, charted), rest, bags, recipe.trees, recipe.seed, progress
    )
    return corrected


def _worse_pairs(
    network: Network, hours: Hours, count: int, random: np.random.Generator, progress: Progress
) -> WorsePairs:
    better, worse, demands = [], [], []
    for batch in progress(range(0, count, BATCH), "Worse values"):
        moments = hours[random.integers(len(hours), size=BATCH)].moments()
        windows = Windows.of([stay.case(hour) for stay, hour in moments])
        if batch // BATCH % 4 == 3:
            windows = as_charted_elsewhere(windows, random)
        before, after, demand = worse_pairs(windows, network.scales, random)
        differ = (np.nan_to_num(before.values) != np.nan_to_num(after.values)).any(axis=(1, 2))
        better.append(view_of_windows(network, before[differ]))
        worse.append(view_of_windows(network, after[differ]))
        demands.append(torch.from_numpy(demand[differ]))
    return WorsePairs(joined(*better), joined(*worse), *torch.cat(demands).T)


def fit_risk(
    network: Network,
    training_set: TrainingSet,
    recipe: Recipe,
    progress: Progress,
    new_inputs: list[int] | None = None,
) -> None:
    """Train the risk network in place.

    `new_inputs` is given when tuning. It lists the variables that the network has not read before.
    """
    risk, terms = network.risk, network.terms
    labels, weights, clock, base = map(torch.from_numpy, training_set.targets)
    weights = weights * torch.tensor(_HORIZON_WEIGHTS)
    count = len(labels)
    shares = torch.tensor([1 - recipe.elsewhere, recipe.elsewhere]).repeat_interleave(count)
    draws = torch.multinomial(
        shares * training_set.views.scored, recipe.risk_steps * _STEP_BATCH, True
    )
    batches = iter(draws.reshape(-1, _STEP_BATCH))

    usual = training_set.views.rows(draws[:20_000])
    risk.standardise_on(
        usual.evidence, usual.now, slice(None) if new_inputs is None else new_inputs
    )
    if new_inputs is None:
        with torch.no_grad():
            risk.head_bias[0] = base[0]
            risk.head_bias[1:-1] = base.diff().clamp(min=0.01).expm1().log()
    draw_effect, wrong_way = DrawEffect(risk.members), WrongWay(network, *training_set.pairs)

    def loss() -> Tensor:
        rows = next(batches)
        view, example = training_set.views.rows(rows), rows % count
        logits, noise = risk(view.evidence, view.now, dropout=True)
        logits = logits + clock[example] + (view.steps @ terms.weights)[:, None]

        taught = torch.sigmoid(
            training_set.teacher_logits[:, example, None] + base + clock[example]
        )
        target = torch.lerp(labels[example], taught, recipe.teaching)
        # For a stay outside its bag, a member sees only its teacher's logit and never the label.
        target = target.where(training_set.bags[:, example, None], taught)
        total = functional.binary_cross_entropy_with_logits(logits, target, weights[example])

        noisy = noisy_cross_entropy(logits[:, :, 0].detach(), noise, labels[example, 0])
        total = total + _NOISE_WEIGHT * (noisy * weights[example, 0]).mean()

        pairs = torch.randint(len(training_set.kinds), (_DRAW_BATCH,))
        before, after = training_set.views.rows(pairs * _DRAW_EVERY), training_set.drawn.rows(pairs)
        total = total + recipe.neutrality * draw_effect(
            risk, before, after, training_set.kinds[pairs]
        )
        total = total + recipe.monotony * wrong_way()
        if recipe.linearity:
            some = view.rows(slice(_ADVERSARIAL_BATCH))
            total = total + recipe.linearity * nonlinearity(risk, some).square().mean()
        return total

    steps = progress(range(recipe.risk_steps), "Risk network")
    minimise(risk, loss, steps, recipe.risk_steps, recipe.rate, recipe.decay)
