"""What a mortality model's folder says about it."""

from typing import Literal

from pydantic import BaseModel, PositiveFloat

from sepsis_engine.manifest import VariableFacts


class TrainingSource(BaseModel, frozen=True, extra="forbid"):
    name: str
    stays: int
    deaths: int


class MortalityManifest(BaseModel, frozen=True, extra="forbid"):
    format: Literal[1] = 1
    outcome: Literal["mortality"] = "mortality"
    content_hash: str = ""
    window_hours: int
    usual_risk: float
    """The share of the training stays that ended in death."""
    medium: float = 0.1
    high: float = 0.3
    """The lowest risk of the high tier, as `medium` is of the medium tier.

    Both are round numbers for easy reading, and neither raises a warning.
    """
    slope: PositiveFloat
    intercept: float
    """With `slope`, the line that calibrates the members' mean logit."""
    metrics: dict[str, float]
    """The model's performance, with each training stay scored by members that did not learn it."""
    data: tuple[TrainingSource, ...]
    credit: str = ""
    recipe: dict[str, float]
    variables: dict[str, VariableFacts]
    self_test: tuple[float, ...]
