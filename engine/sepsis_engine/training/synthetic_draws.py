"""This module makes up blood draws, to keep the risk from learning that a draw is bad news.

Clinicians draw blood when they are worried. The imputer hides the draw itself, but a network can
still tell a real result from a guess, since results scatter and guesses do not. So patients are
given made-up results that scatter just as the imputer expects, and on average these must leave the
risk where it was. Lactate, which every sepsis protocol orders, is held to more: a normal result
must not raise anyone's risk.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sepsis_engine.grid import COLUMN, Windows
from sepsis_engine.orders import ORDERS
from sepsis_engine.training.examples import View
from sepsis_engine.training.network import Network
from sepsis_engine.training.risk import RiskNetwork

_LAG_EDGES = np.array([0, 1, 6, 24])
"""These edges, in hours ago, make spans. In each, an order's mean effect is held to zero."""
_SPANS = len(_LAG_EDGES) - 1
_PANELS = (*(order.yields for order in ORDERS.values() if order.yields), ("lactate",))
_NORMAL_LACTATE = len(_PANELS) - 1
KINDS = len(_PANELS) * _SPANS
_NORMAL_RANGE = (0.7, 1.7)
_MEMORY = 0.97


@torch.no_grad()
def with_synthetic_draws(
    windows: Windows,
    kinds: NDArray[np.intp],
    network: Network,
    correlation: NDArray[np.float64],
    random: np.random.Generator,
) -> Windows:
    """Add one made-up order to each window. Its kind says which order, and how long ago."""
    panel, span = np.divmod(kinds, _SPANS)
    cells = np.arange(len(windows)), -1 - random.integers(_LAG_EDGES[span], _LAG_EDGES[span + 1])
    z, mask, *_ = network.inputs(windows)
    track = network.imputer(z, mask)
    mean, sigma = track.completed.numpy()[cells], network.imputer.sigma(track, mask).numpy()[cells]
    scatter = random.multivariate_normal(np.zeros(len(correlation)), correlation, len(windows))

    scales = network.scales
    yields = np.array([np.isin(scales.names, names) for names in _PANELS])
    values = windows.values.copy()
    hour = values[cells]
    recorded = hour[:, scales.columns]
    results = scales.restore(mean + sigma * scatter)
    # Where a lactate is on record, a normal one could be real news.
    first = np.isnan(windows.latest()[:, COLUMN["lactate"], None])
    normal = np.where(first, random.uniform(*_NORMAL_RANGE, first.shape), np.nan)
    results = np.where(panel[:, None] == _NORMAL_LACTATE, normal, results)
    hour[:, scales.columns] = np.where(yields[panel] & np.isnan(recorded), results, recorded)
    values[cells] = hour
    return replace(windows, values=values)


class DrawEffect:
    """This loss has the gradient of the squared mean move of the logit, for each kind of draw.

    A batch is too small to estimate those means, and squaring its own would punish every response
    to a result. So they are running means over the batches.
    """

    def __init__(self, members: int) -> None:
        self._sums = torch.zeros(members, KINDS)
        self._counts = torch.ones(KINDS)

    def __call__(self, risk: RiskNetwork, before: View, after: View, kinds: Tensor) -> Tensor:
        first, second = (risk(view.evidence, view.now).logits[:, :, 0] for view in (before, after))
        moves: Tensor = second - first
        means = (self._sums / self._counts)[:, kinds]
        means = means.where(kinds // _SPANS != _NORMAL_LACTATE, moves.detach().relu())
        penalty = 2 * (moves * means).mean()
        self._sums.mul_(_MEMORY).index_add_(1, kinds, moves.detach())
        self._counts.mul_(_MEMORY).index_add_(0, kinds, torch.ones(len(kinds)))
        return penalty
