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
    """The lowest risk of each tier. They are round numbers for reading, and set nothing off."""
    slope: PositiveFloat
    intercept: float
    """The line that calibrates the members' mean logit."""
    metrics: dict[str, float]
    """Each training stay is scored by the members that did not learn from it."""
    data: tuple[TrainingSource, ...]
    credit: str = ""
    recipe: dict[str, float]
    variables: dict[str, VariableFacts]
    self_test: tuple[float, ...]
