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
"""The decimals to which numbers are rounded before they decide anything.

Rounding is needed because ONNX Runtime's last digits vary with the batch's size.
"""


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
    """How unsure one risk is, split by source. The variances are those of the 4-hour logit."""

    logit: float
    epistemic: float
    """The variance that no lab can settle: the members' disagreement, and uncharted vital signs."""
    aleatoric: float
    """The learned noise in the outcome itself. It is reported beside the band, never in it."""
    unmeasured: tuple[str, ...]
    """The variables without a value this hour, which index the two arrays."""
    covariance: NDArray[np.float64]
    """Σ, the covariance of the unmeasured variables, given what was measured this hour."""
    gradients: NDArray[np.float64]
    """g, the gradient of the logit over the unmeasured variables, with one row for each member."""

    @cached_property
    def _pull(self) -> NDArray[np.float64]:
        return self.gradients @ self.covariance

    @cached_property
    def propagated(self) -> float:
        """gᵀΣg: the variance that comes from not knowing this hour's values."""
        return float((self._pull * self.gradients).sum(axis=1).mean())

    @cached_property
    def _removed_singly(self) -> dict[str, float]:
        """The variance that each variable would remove alone, which needs only a division."""
        removed = (self._pull**2).mean(axis=0) / self.covariance.diagonal()
        return dict(zip(self.unmeasured, removed.tolist(), strict=True))

    def removed_by(self, variables: Collection[str]) -> float:
        """Returns the variance that measuring these variables would remove: (Σg)ₛᵀ Σₛₛ⁻¹ (Σg)ₛ."""
        chosen = [i for i, name in enumerate(self.unmeasured) if name in variables]
        if len(chosen) < 2:
            return self._removed_singly[self.unmeasured[chosen[0]]] if chosen else 0.0
        pull = self._pull[:, chosen].T
        solved = np.linalg.solve(self.covariance[np.ix_(chosen, chosen)], pull)
        return float((pull * solved).sum(axis=0).mean())

    def band_after(self, variables: Collection[str] = ()) -> Band:
        """Returns the band that measuring these variables would leave.

        Only its width is foreseen. Its centre will move with the results.
        """
        return band(self.logit, self.propagated - self.removed_by(variables) + self.epistemic)

    def narrowing(self, variables: Collection[str], realised: Mapping[str, float]) -> float:
        """Returns the share of the band's width that measuring these should remove, on average.

        `realised` is the share of what is foreseen that came on real draws, by variable. A set gets
        its members' average, weighted by what each would settle.
        """
        now, after = self.band_after(), self.band_after(variables)
        foreseen = 1 - (after.high - after.low) / (now.high - now.low or math.inf)
        parts = {name: self._removed_singly.get(name, 0.0) for name in variables}
        whole = sum(parts.values())
        kept = sum(part * realised.get(name, 1) for name, part in parts.items())
        return max(foreseen * kept / whole, 0) if whole > 0 else 0.0

    def reach_of(self, variables: Collection[str]) -> Band:
        """Returns the range over which the results for these variables could move the risk."""
        return band(self.logit, self.removed_by(variables))
