"""What a model says of a batch of windows, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain, compress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles
from sepsis_engine.assessment import Declined, Question, Tier
from sepsis_engine.manifest import Tiers
from sepsis_engine.uncertainty import DECIMALS, Uncertainty, sigmoid


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's calibrated outputs for a batch. The numbers of a declined case mean nothing."""

    names: tuple[str, ...]
    """The model's variables, which index the arrays."""
    declined: list[Declined | None]
    questions: list[Question]
    cuts: list[Tiers]
    """The tiers that apply to each case."""
    logits: Doubles
    """[case, horizon]: the logits, which never fall with the horizon.

    The emergency risk is the same at every horizon.
    """
    epistemic: Doubles
    aleatoric: Doubles
    gradients: Doubles
    """[case, member, variable]: the gradient of the logit over this hour's values."""
    covariance: Doubles
    """[case, variable, variable]: the covariance of this hour's values, given those measured.

    The rows of the measured variables are zero.
    """
    measured: NDArray[np.bool_]
    """[case, variable]: whether the variable was measured this hour."""
    completed: Doubles
    """[case, variable]: this hour's standardised values, measured or imputed."""

    @staticmethod
    def joined(parts: Sequence["Prediction"]) -> "Prediction":
        def column(name: str) -> Any:
            own = [getattr(part, name) for part in parts]
            return list(chain(*own)) if isinstance(own[0], list) else np.concatenate(own)

        return Prediction(parts[0].names, *(column(each.name) for each in fields(Prediction)[1:]))

    @property
    def scored(self) -> NDArray[np.bool_]:
        return np.array([reason is None for reason in self.declined], np.bool_)

    @property
    def propagated(self) -> Doubles:
        """Each case's variance from not knowing this hour's values: gᵀΣg, averaged over members."""
        variances = ((self.gradients @ self.covariance) * self.gradients).sum(axis=2)
        mean: Doubles = variances.mean(axis=1)
        return mean

    def tiers(self) -> list[Tier]:
        rows = zip(self.logits[:, 0].tolist(), self.cuts, self.declined, strict=True)
        return [Tier.UNKNOWN if why else tier_of(sigmoid(logit), cuts) for logit, cuts, why in rows]

    def measured_names(self, case: int) -> list[str]:
        return list(compress(self.names, self.measured[case].tolist()))

    def uncertainty(self, case: int) -> Uncertainty:
        unmeasured = np.flatnonzero(~self.measured[case])
        return Uncertainty(
            logit=float(self.logits[case, 0]),
            epistemic=float(self.epistemic[case]),
            aleatoric=float(self.aleatoric[case]),
            unmeasured=tuple(self.names[column] for column in unmeasured.tolist()),
            covariance=self.covariance[case][unmeasured][:, unmeasured],
            gradients=self.gradients[case][:, unmeasured],
        )


class Cuts(Protocol):
    """The lowest risk of each tier."""

    @property
    def medium(self) -> float: ...
    @property
    def high(self) -> float: ...


def tier_of(risk: float, tiers: Cuts) -> Tier:
    rounded = round(risk, DECIMALS)
    if rounded >= tiers.high:
        return Tier.HIGH
    return Tier.MEDIUM if rounded >= tiers.medium else Tier.LOW


def given(covariance: Doubles, measured: NDArray[np.bool_]) -> Doubles:
    """Returns the covariance of a Gaussian once the `measured` variables are known."""
    known = covariance[measured]
    left: Doubles = covariance - known.T @ np.linalg.solve(known[:, measured], known)
    left[measured] = left[:, measured] = 0
    return left
