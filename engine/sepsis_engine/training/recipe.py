"""A recipe holds the settings of a training run. The defaults made the shipped model."""

from dataclasses import dataclass, replace
from typing import Self

_AMPLE_SEPTIC = 1000


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    members: int = 8
    imputer_steps: int = 1600
    risk_steps: int = 3000
    trees: int = 450
    """Each member's teacher has this many trees."""
    quiet_hours: float = 0.15
    """Only this share of the hours far from any onset is used, as neighbouring hours are alike."""
    bagging: float = 0.8
    """Each member, and its teacher, learns from this share of the stays."""
    teaching: float = 0.9
    """This share of the target is the teacher's probability, and the rest is the label."""
    elsewhere: float = 0.3
    """This share of the examples is charted as at another hospital or on a ward."""
    linearity: float = 0.006
    """This weighs the adversarial loss."""
    neutrality: float = 0.5
    """This weighs the penalty on the mean effect of a synthetic blood draw."""
    pairs: int = 100_000
    """This many charts are each paired with a copy in which one variable is worse."""
    monotony: float = 0.1
    """This weighs the penalty on a worse value that lowers the risk."""
    imputer_rate: float = 0.02
    rate: float = 3e-3
    decay: float = 0.1

    def tuning(self, members: int, septic_stays: int) -> Self:
        """Return a recipe for tuning, with lower rates and, for fewer stays, fewer steps."""
        share = min(septic_stays / _AMPLE_SEPTIC, 1) ** 0.5
        return replace(
            self,
            members=members,
            trees=max(round(self.trees * share), 5),
            risk_steps=max(round(self.risk_steps * share / 2), 10),
            imputer_steps=max(round(self.imputer_steps * share / 4), 10),
            pairs=max(self.pairs // 4, 1),
            imputer_rate=self.imputer_rate / 5,
            rate=self.rate / 2,
        )

    def scaled(self, effort: float) -> Self:
        """Return this recipe with `effort` times the steps, the pairs and the trees."""
        return replace(
            self,
            imputer_steps=max(round(self.imputer_steps * effort), 10),
            risk_steps=max(round(self.risk_steps * effort), 10),
            pairs=max(round(self.pairs * effort), 1),
            trees=max(round(self.trees * effort), 5),
        )
