"""The imputer is a causal, time-aware recurrent network that gives every variable a Gaussian.

Its means are driven by surprises alone: the gaps between results and what it had expected. A
result that comes back as expected changes nothing, so the fact that a clinician ordered it cannot
reach the risk. Time enters only as the weight of a variable's next surprise, and in σ.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_STATE = 32
_SIGMA_WIDTH = 64
_SIGMA_FLOOR = 0.03
_MEMORY_HOURS = (2.0, 8.0, 32.0)


class Track(NamedTuple):
    """These are the imputer's outputs, as [case, hour, variable] or [case, hour, unit]."""

    expected: Tensor
    """This is the mean that the imputer expects from earlier hours alone."""
    completed: Tensor
    """This is the measured value, or else the mean given this hour's other measurements too."""
    state: Tensor
    """This is the recurrent state at the start of each hour."""


def fading(hours: int, memory: float) -> Tensor:
    """Return [hour, earlier hour] weights that fade at a fixed rate, whatever the stay's length."""
    ago = torch.arange(hours)[:, None] - torch.arange(hours)
    return torch.exp(-(ago - 1).clamp(min=0) / memory) * (ago > 0)


class Imputer(nn.Module):
    fades: Tensor

    def __init__(self, variables: int, hours: int) -> None:
        super().__init__()
        fades = torch.stack([fading(hours, memory) for memory in _MEMORY_HOURS])
        self.register_buffer("fades", fades, persistent=False)
        self.across = nn.Parameter(torch.zeros(variables, variables))
        self.gain = nn.Parameter(torch.tensor([[1.0], [-2.0], [0.0]]).repeat(1, variables))
        self.persistence = nn.Parameter(torch.zeros(variables))
        self.retention = nn.Parameter(torch.full((variables,), 4.0))
        self.pace = nn.Parameter(torch.linspace(-3, 1, _STATE))
        # Without biases the empty state stays empty, so it cannot count the hours.
        self.read = nn.Parameter(torch.randn(variables + _STATE, _STATE) * 0.08)
        self.write = nn.Parameter(torch.zeros(_STATE, variables))

        clues = len(_MEMORY_HOURS) + 2
        self.own_sigma = nn.Parameter(torch.zeros(clues, variables))
        self.shared_sigma = nn.Sequential(
            nn.Linear(clues * variables + _STATE, _SIGMA_WIDTH),
            nn.Tanh(),
            nn.Linear(_SIGMA_WIDTH, variables),
        )

    @torch.no_grad()
    def isolate(self, variables: list[int]) -> None:
        """Cut these variables' means off from all the others, in both directions."""
        self.read[variables] = self.across[variables] = 0
        self.write[:, variables] = self.across[:, variables] = 0

    def forward(self, z: Tensor, mask: Tensor) -> Track:
        # The longer a variable has gone unmeasured, the more a surprise says about its level.
        # What other variables imply has a fixed gain, or an earlier draw would show through it.
        own = self.gain[0] + self.gain[1] * torch.tanh(self.fades[2] @ mask / 3)
        gains = torch.sigmoid(self.gain[2] + mask * (own - self.gain[2]))
        persistence, pace = torch.sigmoid(self.persistence), torch.sigmoid(self.pace)
        retention = torch.sigmoid(self.retention)
        # These weights are scaled down so that one learning rate suits these and the gates.
        across, write = 0.2 * self.across, 0.1 * self.write

        level = expected = torch.zeros_like(z[:, 0])
        state = expected @ write.T
        steps = []
        for value, seen, unseen, gain in zip(
            z.unbind(1), mask.unbind(1), (1 - mask).unbind(1), gains.unbind(1), strict=True
        ):
            surprise = (value - expected) * seen
            surprise = surprise + (surprise @ across) * unseen
            completed = expected + surprise
            steps.append((expected, completed, state))

            level = level + gain * surprise
            target = torch.tanh(torch.cat([completed, state], 1) @ self.read)
            state = state + pace * (target - state)
            passing = persistence * (completed - level) + state @ write
            level = retention * level
            expected = level + passing
        return Track(*(torch.stack(series, 1) for series in zip(*steps, strict=True)))

    def sigma(self, track: Track, mask: Tensor, hours: slice = slice(None)) -> Tensor:
        """Return the standard deviation about `track.expected`, for these hours."""
        fades = self.fades[:, hours]
        counts = [fade @ mask for fade in fades]
        misses = fades[1] @ ((track.completed - track.expected).abs() * mask)
        clues = [torch.tanh(count) for count in counts]
        clues += [misses / (counts[1] + 0.5), track.expected[:, hours]]
        own = sum(clue * weight for clue, weight in zip(clues, self.own_sigma, strict=True))
        shared = self.shared_sigma(torch.cat([*clues, track.state[:, hours]], 2))
        return functional.softplus(own + shared) + _SIGMA_FLOOR
