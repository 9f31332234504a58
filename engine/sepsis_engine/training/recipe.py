"""The settings of a training run. The defaults made the shipped model."""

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
    """Of each member's teacher."""
    quiet_hours: float = 0.15
    """The share of hours far from any onset that is sampled. Neighbouring hours are much alike."""
    bagging: float = 0.8
    """The share of stays that each member, and its teacher, learns from."""
    teaching: float = 0.9
    """The teacher's share of the target; the rest is the label."""
    elsewhere: float = 0.3
    """The share of examples charted as at another hospital or on a ward."""
    linearity: float = 0.006
    """The weight of the adversarial loss."""
    neutrality: float = 0.5
    """The weight of the mean effect of a synthetic blood draw."""
    pairs: int = 100_000
    """Charts that are drawn to be made worse."""
    monotony: float = 0.1
    """The weight of a worse value lowering the risk."""
    imputer_rate: float = 0.02
    rate: float = 3e-3
    decay: float = 0.1

    def tuning(self, members: int, septic_stays: int) -> Self:
        """Gentler, and the more so the fewer stays there are to learn from."""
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
        """With that many times the steps and the trees."""
        return replace(
            self,
            imputer_steps=max(round(self.imputer_steps * effort), 10),
            risk_steps=max(round(self.risk_steps * effort), 10),
            pairs=max(round(self.pairs * effort), 1),
            trees=max(round(self.trees * effort), 5),
        )
