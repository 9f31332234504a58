"""This module runs the imputer over labelled hours once, so that the risk network trains fast."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sepsis_engine.grid import Windows
from sepsis_engine.hours import EARLY_HOURS, Hours
from sepsis_engine.manifest import HORIZONS
from sepsis_engine.progress import Progress
from sepsis_engine.sufficiency import reasons_to_decline
from sepsis_engine.training.network import Network
from sepsis_engine.training.risk import RiskInputs

_NEAR_ONSET_HOURS = 12
_CLOCK_EDGES = (4, 6, 9, 12, 18, 24, 30, 36, 42, 48, 52, 56, 60, 72, 96, 144)
_PRIOR_HOURS = 100
_LATE_WEIGHT = 0.3
"""Late hours weigh less, because the few who stay that long are unlike a ward's patients."""
BATCH = 512


class Targets(NamedTuple):
    """These are what the risk is fitted to. Each but `base` is [example, horizon]."""

    labels: NDArray[np.float32]
    weights: NDArray[np.float32]
    clock: NDArray[np.float32]
    """These are the log odds that the hour of the stay alone gives, less those of the early hours.

    It is added to the logit in training and never in service. With the clock already explained,
    the network gains nothing by working it out from the data.
    """
    base: NDArray[np.float32]
    """These are the log odds of sepsis in the early hours, for each horizon."""


class View(NamedTuple):
    """The risk network's inputs, with a row for each example. The first four are `RiskInputs`.

    The same examples can have several views, such as one in which vital signs are charted seldom.
    """

    sums: Tensor
    shares: Tensor
    heeded: Tensor
    context: Tensor
    now: Tensor
    """These are this hour's values, measured or imputed."""
    sigma: Tensor
    """This is the imputer's standard deviation, or zero for a value that was measured."""
    scored: Tensor
    steps: Tensor
    """These are the heights of the steps in `Terms`, which are added to the networks' logit."""

    def rows(self, index: Tensor | slice) -> "View":
        return View(*(column[index] for column in self))

    @property
    def evidence(self) -> RiskInputs:
        return RiskInputs(self.sums, self.shares, self.heeded, self.context)


def sample(hours: Hours, quiet: float, random: np.random.Generator) -> tuple[Hours, Targets]:
    """Keep every hour near an onset, and the share `quiet` of the other hours."""
    chance = np.where(hours.begun_within(_NEAR_ONSET_HOURS), 1, quiet)
    kept = random.random(len(hours)) < chance
    hours, chance = hours[kept], chance[kept, None]
    labels = np.column_stack([hours.begun_within(horizon) for horizon in HORIZONS])
    # Every negative hour ends up with the same expected weight, which only moves the intercept.
    weights = np.where(labels, 1, quiet) / chance

    early = hours.clock <= EARLY_HOURS
    usual = ((labels * weights)[early].sum(axis=0) + 1) / (weights[early].sum(axis=0) + 2)
    period = np.digitize(hours.clock - 1, _CLOCK_EDGES)
    in_period = np.eye(len(_CLOCK_EDGES) + 1)[period]
    events = in_period.T @ (labels * weights) + _PRIOR_HOURS * usual
    rates = events / (in_period.T @ weights + _PRIOR_HOURS)
    weights = np.where(early[:, None], weights, _LATE_WEIGHT * weights)
    columns = (labels, weights, _logit(rates)[period] - _logit(usual), _logit(usual))
    return hours, Targets(*(column.astype(np.float32) for column in columns))


@torch.no_grad()
def view_of(
    network: Network,
    hours: Hours,
    progress: Progress,
    recharted: Callable[[Windows, slice], Windows] | None = None,
) -> View:
    """Run the imputer over these hours.

    `recharted` may first change each batch of windows, and is told which rows of `hours` they are.
    """
    moments, parts = hours.moments(), []
    for start in progress(range(0, len(moments), BATCH), "Examples"):
        rows = slice(start, start + BATCH)
        windows = Windows.of([stay.case(hour) for stay, hour in moments[rows]])
        parts.append(view_of_windows(network, recharted(windows, rows) if recharted else windows))
    return joined(*parts)


@torch.no_grad()
def view_of_windows(network: Network, windows: Windows) -> View:
    inputs = network.inputs(windows)
    evidence, completed, sigma = network.see(*inputs)
    now, unknown = completed @ network.direct, sigma * (1 - inputs[1][:, -1]) @ network.direct
    scored = torch.tensor([reason is None for reason in reasons_to_decline(windows)])
    return View(*evidence, now, unknown, scored, network.terms.steps(completed))


def joined(*views: View) -> View:
    return View(*(torch.cat(column) for column in zip(*views, strict=True)))


def _logit(rate: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log(rate / (1 - rate))
