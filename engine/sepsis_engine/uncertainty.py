"""How unsure a risk is, and how much of that a set of measurements would settle."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Z95 = 1.96
DECIMALS = 5
"""ONNX Runtime's last digits vary with batch size, so numbers are rounded before they decide."""


class Band(NamedTuple):
    """The 95% band, as probabilities."""

    low: float
    high: float


def band(logit: float, variance: float) -> Band:
    reach = Z95 * math.sqrt(max(variance, 0.0))
    return Band(sigmoid(logit - reach), sigmoid(logit + reach))


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Variances are those of the 4-hour logit."""

    logit: float
    epistemic: float
    """What no lab can settle: the members' disagreement, and vital signs that go uncharted."""
    aleatoric: float
    """Learned noise in the outcome itself. Reported beside the band, never in it."""
    unmeasured: tuple[str, ...]
    """The variables without a value this hour, which index the two arrays."""
    covariance: NDArray[np.float64]
    """Σ, given what was measured this hour."""
    gradients: NDArray[np.float64]
    """g, one row for each member."""

    @cached_property
    def _pull(self) -> NDArray[np.float64]:
        return self.gradients @ self.covariance

    @cached_property
    def propagated(self) -> float:
        """gᵀΣg: the variance that comes from not knowing this hour's values."""
        return float((self._pull * self.gradients).sum(axis=1).mean())

    def removed_by(self, variables: Collection[str]) -> float:
        """(Σg)ₛᵀ Σₛₛ⁻¹ (Σg)ₛ: the variance that measuring these would remove."""
        chosen = [i for i, name in enumerate(self.unmeasured) if name in variables]
        if not chosen:
            return 0.0
        pull = self._pull[:, chosen].T
        solved = np.linalg.solve(self.covariance[np.ix_(chosen, chosen)], pull)
        return float((pull * solved).sum(axis=0).mean())

    def band_after(self, variables: Collection[str] = ()) -> Band:
        """The band that measuring these would leave. Its centre will move with the results."""
        return band(self.logit, self.propagated - self.removed_by(variables) + self.epistemic)

    def narrowing(self, variables: Collection[str], realised: Mapping[str, float]) -> float:
        """The share of the band's width that measuring these should remove, on average.

        `realised` is the share of what is foreseen that came on real draws, by variable. A set
        gets its members' average, weighted by what each would settle.
        """
        now, after = self.band_after(), self.band_after(variables)
        foreseen = 1 - (after.high - after.low) / (now.high - now.low or math.inf)
        parts = {name: self.removed_by([name]) for name in variables}
        whole = sum(parts.values())
        kept = sum(part * realised.get(name, 1) for name, part in parts.items())
        return max(foreseen * kept / whole, 0) if whole > 0 else 0.0

    def reach_of(self, variables: Collection[str]) -> Band:
        """Where the results of these measurements could plausibly move the risk."""
        return band(self.logit, self.removed_by(variables))
