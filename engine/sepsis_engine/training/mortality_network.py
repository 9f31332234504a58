"""The mortality network has Qiu et al.'s convolutions, and summaries of the window beside them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_FILTERS = 50
_SERIES_WEIGHT = 0.15
"""The convolutions get this weight beside the summaries. At full weight they overfit."""
_HIDDEN = 24
_KNOTS = (-1.5, -0.5, 0.5, 1.5)
_SHARPNESS = 1.5
_DROPOUT = 0.3
_LEAST_NOISE = 0.01
_FAR = 100.0
_TINY = 1e-30
_MEMORY_HOURS = (1.0, 6.0, 18.0)
_EARLY_MEMORY_HOURS = (2.0, 12.0)


class Features(NamedTuple):
    """This is what the members read. Nothing in it is learned, so training computes it once."""

    series: Tensor
    """The shape is [case, channel, hour]. The values carried forward come before the masks."""
    summaries: Tensor
    """[case, summary]"""
    context: Tensor
    """This [case, fact] matrix encodes age and sex."""


class Describer(nn.Module):
    carrying: Tensor
    fades: Tensor
    knots: Tensor

    def __init__(self, hours: int) -> None:
        super().__init__()
        hour = torch.arange(float(hours))
        late = [torch.exp((hour - hour[-1]) / memory) for memory in _MEMORY_HOURS]
        early = [torch.exp(-hour / memory) for memory in _EARLY_MEMORY_HOURS]
        self.register_buffer("carrying", torch.exp(-(hour[:, None] - hour).abs()).triu())
        self.register_buffer("fades", torch.stack([*late, *early], dim=1))
        self.register_buffer("knots", torch.tensor(_KNOTS))

    def forward(self, z: Tensor, mask: Tensor, age: Tensor, male: Tensor) -> Features:
        z, mask = z.transpose(1, 2), mask.transpose(1, 2)
        carried = z @ self.carrying / (mask @ self.carrying + _TINY)
        weights = mask @ self.fades
        means = z @ self.fades / (weights + _TINY)
        seen = mask.amax(dim=2, keepdim=True)
        high = (z - _FAR * (1 - mask)).amax(dim=2, keepdim=True) * seen
        low = (z + _FAR * (1 - mask)).amin(dim=2, keepdim=True) * seen
        levels = torch.cat([means, high, low], 2)
        bins = torch.tanh(_SHARPNESS * (levels[..., None] - self.knots)).flatten(2) * seen
        change = torch.tanh(means[:, :, 1:2] - means[:, :, -1:])
        how_often = torch.log1p(weights[:, :, 1:])
        summaries = torch.cat([levels / 2, bins / 2, change, how_often / 2, seen], 2).flatten(1)
        years = ((age - 65) / 17).clamp(-3, 1.5)[:, None]
        context = torch.cat([years, torch.tanh(2 * years - self.knots), male[:, None] - 0.5], 1)
        return Features(torch.cat([carried, mask], 1), summaries, context)


class Member(nn.Module):
    """A member gives the logit of death, and the standard deviation of the noise on that logit."""

    centre: Tensor

    def __init__(self, example: Features, convolutions: bool, summaries: bool) -> None:
        super().__init__()
        self.register_buffer("centre", example.summaries.mean(dim=0))
        self.from_context = nn.Linear(example.context.shape[1], _HIDDEN)
        self.from_series = _convolutions(example.series.shape[1]) if convolutions else None
        self.from_summaries = (
            nn.Linear(len(self.centre), _HIDDEN, bias=False) if summaries else None
        )
        self.heads = nn.Linear(2 * _HIDDEN, 2)
        self.heads.bias.data = torch.tensor([-2.0, 0.0])

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        hidden = self.from_context(features.context)
        if self.from_series:
            weight = _SERIES_WEIGHT if self.from_summaries else 1
            hidden = hidden + weight * self.from_series(features.series)
        if self.from_summaries:
            hidden = hidden + self.from_summaries(features.summaries - self.centre)
        both = torch.cat([hidden, functional.silu(hidden)], 1)
        logit, noise = self.heads(functional.dropout(both, _DROPOUT, self.training)).unbind(1)
        return logit, functional.softplus(noise) + _LEAST_NOISE


def _convolutions(channels: int) -> nn.Sequential:
    """Build the convolutions, whose strides and pooling leave one step for each of the two days."""
    return nn.Sequential(
        nn.Conv1d(channels, _FILTERS, 3, stride=3),
        nn.ReLU(),
        nn.Conv1d(_FILTERS, _FILTERS, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AvgPool1d(4),
        nn.Flatten(),
        nn.Dropout(_DROPOUT),
        nn.Linear(2 * _FILTERS, _HIDDEN, bias=False),
    )


class Ensemble(nn.Module):
    """This is exported as the graph that `sepsis_engine.mortality.model` runs."""

    def __init__(self, hours: int, members: Sequence[Member], plain: Sequence[Member]) -> None:
        super().__init__()
        self.describer = Describer(hours)
        self.members, self.plain = nn.ModuleList(members), nn.ModuleList(plain)

    def forward(
        self, z: Tensor, mask: Tensor, age: Tensor, male: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        features = self.describer(z, mask, age, male)
        logits, noise = zip(*(member(features) for member in self.members), strict=True)
        plain = [twin(features)[0] for twin in self.plain]
        return torch.stack(logits, 1), torch.stack(noise, 1), torch.stack(plain, 1)
