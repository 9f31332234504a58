"""This module summarises each variable's course, and gives the slopes in this hour's value.

Every summary is a weighted average over the hours since the first reading. So a patient who never
changes has the same summaries on any day, and none of them counts hours or measurements.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_MEAN_HOURS = (3.0, 8.0, 24.0)
_EXTREME_HOURS = (6.0, 24.0)
_TILT = 3.0
"""Highs and lows are log-mean-exp of this sharpness. A true maximum would have no useful slope."""

_PARTS = ("now", "mean_3", "mean_8", "mean_24", "high_6", "high_24", "low_6", "low_24")
_DIFFERENCES = (
    ("now", "mean_3"),
    ("mean_3", "mean_8"),
    ("mean_3", "mean_24"),
    ("high_6", "low_6"),
    ("high_24", "low_24"),
)
SUMMARIES = len(_PARTS) + len(_DIFFERENCES)
LEVELS = [_PARTS.index(name) for name in ("now", "mean_8", "mean_24")]


class PastSummaries(NamedTuple):
    """This holds what earlier hours add to each average, and the share left for this hour."""

    sums: Tensor
    """[case, summary, variable]"""
    shares: Tensor
    """[case, summary, 1]"""


class Summaries(nn.Module):
    fades: Tensor
    mixing: Tensor
    tilts: Tensor

    def __init__(self, hours: int) -> None:
        super().__init__()
        memories = torch.tensor([*_MEAN_HOURS, *_EXTREME_HOURS, *_EXTREME_HOURS])
        fades = torch.exp(-torch.arange(hours - 1, 0, -1) / memories[:, None])
        part = dict(zip(_PARTS, torch.eye(len(_PARTS)), strict=True))
        mixing = torch.stack([*part.values(), *(part[a] - part[b] for a, b in _DIFFERENCES)])
        tilts = torch.tensor([_TILT, -_TILT]).repeat_interleave(len(_EXTREME_HOURS))[:, None]
        for name, buffer in (("fades", fades), ("mixing", mixing), ("tilts", tilts)):
            self.register_buffer(name, buffer, persistent=False)

    def past(self, earlier: Tensor, begun: Tensor) -> PastSummaries:
        """Sum the earlier hours' part of each average.

        `earlier` is [case, hour, variable] without this hour. `begun` is [case, hour], and is 1
        from the first reading on.
        """
        weights = self.fades * begun[:, None, :]
        shares = 1 / (weights.sum(dim=2, keepdim=True) + 1)
        sizes = (len(_MEAN_HOURS), len(_EXTREME_HOURS), len(_EXTREME_HOURS))
        for_means, for_highs, for_lows = torch.split(weights * shares, list(sizes), dim=1)
        tilted = torch.exp(_TILT * earlier)
        sums = [for_means @ earlier, for_highs @ tilted, for_lows @ tilted.reciprocal()]
        return PastSummaries(torch.cat(sums, 1), shares)

    def forward(self, past: PastSummaries, now: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summaries and their slopes, both [case, summary, variable]."""
        split, now = len(_MEAN_HOURS), now[:, None, :]
        means = past.sums[:, :split] + past.shares[:, :split] * now
        own = past.shares[:, split:] * torch.exp(self.tilts * now)
        total = past.sums[:, split:] + own
        parts = torch.cat([now, means, total.log() / self.tilts], 1)
        one = torch.ones_like(now)
        slopes = torch.cat([one, past.shares[:, :split] * one, own / total], 1)
        return self.mixing @ parts, self.mixing @ slopes
