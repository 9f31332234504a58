"""The risk network is an ensemble of small smooth networks over soft bins of the summaries."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sepsis_engine.manifest import HORIZONS
from sepsis_engine.training.summaries import SUMMARIES, PastSummaries, Summaries

_KNOTS = (-1.5, -0.5, 0.5, 1.5)
_SHARPNESS = 2.5
_LEAST_SPREAD = 0.7
"""This floor keeps a steady summary's bins wide enough to be nearly linear within ±2σ."""
_WIDTHS = (32, 16)
_DROPOUT = 0.05


class RiskInputs(NamedTuple):
    """This is all that the risk depends on, apart from this hour's values."""

    sums: Tensor
    shares: Tensor
    heeded: Tensor
    """This [case, variable] mask is 0 where a variable does not apply, such as FiO2 on room air."""
    context: Tensor
    """[case, fact]"""

    @property
    def past(self) -> PastSummaries:
        return PastSummaries(self.sums, self.shares)


class Risk(NamedTuple):
    logits: Tensor
    """[member, case, horizon]"""
    noise: Tensor
    """[member, case]"""


class RiskNetwork(nn.Module):
    centre: Tensor
    spread: Tensor
    knots: Tensor
    accumulate: Tensor

    def __init__(self, variables: int, facts: int, hours: int, members: int) -> None:
        super().__init__()
        self.members = members
        self.summaries = Summaries(hours)
        self.register_buffer("centre", torch.zeros(variables, 1, SUMMARIES))
        self.register_buffer("spread", torch.ones(variables, 1, SUMMARIES))
        knots = torch.tensor(_KNOTS).repeat_interleave(SUMMARIES)
        self.register_buffer("knots", knots, persistent=False)
        later = torch.ones(len(HORIZONS), len(HORIZONS)).triu()[1:]
        self.register_buffer("accumulate", later, persistent=False)

        bins, (first, second) = SUMMARIES * (len(_KNOTS) + 1), _WIDTHS
        small = 0.3 / (variables * bins) ** 0.5
        self.from_bins = nn.Parameter(torch.randn(variables, bins, members * first) * small)
        self.from_context = nn.Parameter(torch.randn(facts, members * first) * small)
        self.first_bias = nn.Parameter(torch.zeros(members * first))
        self.middle = nn.Parameter(torch.randn(members, first, second) / first**0.5)
        # The heads give the 4-hour logit, the step up to each later horizon, and the noise.
        heads = len(HORIZONS) + 1
        self.heads = nn.Parameter(torch.randn(members, second, heads) / first**0.5)
        self.head_bias = nn.Parameter(torch.zeros(heads))

    @torch.no_grad()
    def standardise_on(self, evidence: RiskInputs, now: Tensor, inputs: slice | list[int]) -> None:
        summaries, _ = self.summaries(evidence.past, now)
        self.centre[inputs] = summaries.mean(dim=0).T[inputs, None]
        self.spread[inputs] = summaries.std(dim=0).T[inputs, None].clamp(min=_LEAST_SPREAD)

    def forward(self, evidence: RiskInputs, now: Tensor, dropout: bool = False) -> Risk:
        bins = self._bins(self._standardised(evidence, now)[0])
        first = self._first(_dropped(bins) if dropout else bins, evidence)
        hidden = functional.silu(first)
        second = (_dropped(hidden) if dropout else hidden) @ self.middle
        return self._risk(second)

    def with_gradient(self, evidence: RiskInputs, now: Tensor) -> tuple[Risk, Tensor]:
        """Return the risk, and the [member, case, variable] Jacobian of its logit over `now`.

        The chain rule is written out as ordinary operations, so that it can be exported.
        """
        values, slopes = self._standardised(evidence, now)
        bins = self._bins(values)
        first = self._first(bins, evidence)
        second = functional.silu(first) @ self.middle

        to_second = self.heads[:, None, :, 0] * _silu_slope(second)
        to_first = (to_second @ self.middle.transpose(1, 2)) * _silu_slope(first)
        soft = bins[:, :, SUMMARIES:]
        soft_slopes = _SHARPNESS * (1 - soft * soft) * torch.cat([slopes] * len(_KNOTS), 2)
        first_slopes = self._by_member(torch.cat([slopes, soft_slopes], 2) @ self.from_bins)
        gradient = (first_slopes * to_first.transpose(0, 1)).sum(dim=3)
        return self._risk(second), gradient.permute(2, 1, 0)

    def _standardised(self, evidence: RiskInputs, now: Tensor) -> tuple[Tensor, Tensor]:
        """Return the standardised summaries and their slopes, as [variable, case, summary]."""
        values, slopes = (x.permute(2, 0, 1) for x in self.summaries(evidence.past, now))
        weight = evidence.heeded.T[:, :, None] / self.spread
        return (values - self.centre) * weight, slopes * weight

    def _bins(self, values: Tensor) -> Tensor:
        repeated = torch.cat([values] * len(_KNOTS), 2)
        return torch.cat([values, torch.tanh(_SHARPNESS * (repeated - self.knots))], 2)

    def _first(self, bins: Tensor, evidence: RiskInputs) -> Tensor:
        """Return the first layer before its activation, as [member, case, unit]."""
        summed = bins.transpose(0, 1).flatten(1) @ self.from_bins.flatten(0, 1)
        first = summed + evidence.context @ self.from_context + self.first_bias
        return first.reshape(-1, self.members, _WIDTHS[0]).transpose(0, 1)

    def _by_member(self, units: Tensor) -> Tensor:
        """Split the last axis by member, which gives [variable, case, member, unit]."""
        return units.reshape(len(self.centre), -1, self.members, _WIDTHS[0])

    def _risk(self, second: Tensor) -> Risk:
        heads = functional.silu(second) @ self.heads + self.head_bias
        positive = functional.softplus(heads[:, :, 1:])
        return Risk(heads[:, :, :1] + positive[:, :, :-1] @ self.accumulate, positive[:, :, -1])


def _silu_slope(x: Tensor) -> Tensor:
    gate = torch.sigmoid(x)
    return gate * (1 + x * (1 - gate))


def _dropped(x: Tensor) -> Tensor:
    # This is three times as fast on a CPU as functional.dropout.
    return x * ((torch.rand_like(x) > _DROPOUT) / (1 - _DROPOUT))
