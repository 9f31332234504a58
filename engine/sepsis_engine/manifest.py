"""What a model folder says about its model. The hash covers this and the graph."""

import hashlib
import json
from collections.abc import Mapping
from enum import StrEnum
from functools import cached_property
from typing import Any, Final, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveFloat

from sepsis_engine.assessment import Question
from sepsis_engine.scales import Scale, Scales
from sepsis_engine.stays import StaySet
from sepsis_engine.tables import Section
from sepsis_engine.uncertainty import DECIMALS

MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"

FORMAT: Final = 3
YOUNG_AGE = 50

GAUSSIAN = (1.702, 0.0)
"""The slope and intercept of the logistic curve that is closest to the normal distribution."""
HORIZONS = (4, 6, 12, 24)
"""The hours ahead for which a risk is forecast. The first is the one meant by `risk`."""


class VariableRole(StrEnum):
    """The way in which a variable influences the risk, if it does."""

    DIRECT = "direct"
    PRIOR = "prior"
    """No labelled stays had the variable. It has a small term from published likelihood ratios."""
    IMPUTER = "imputer"
    """No labelled stays had the variable, so it only informs the imputer's other guesses."""
    NONE = "none"
    """Too few stays had the variable, so it is ignored."""


class VariableFacts(Section, frozen=True):
    """One variable's role in a model, and its statistics in the training data, in its unit.

    The statistics are empty where the reach is `none`.
    """

    reach: VariableRole
    stays: int
    mean: float | None = None
    sd: float | None = None
    deciles: tuple[float, ...] = ()
    """The nine values that cut the training data into tenths."""
    scale: Scale | None = None

    def drift(self, value: float) -> float:
        """Returns how many standard deviations a value lies from the training mean.

        The result is limited to five either way, so that no outlier can move an average of them.
        """
        return max(-5, min((value - self.mean) / self.sd, 5)) if self.mean and self.sd else 0


class Term(Section, frozen=True):
    """A smooth step added to the logit as a value goes from `start` to `full`."""

    variable: str
    start: float
    full: float
    weight: float
    source: str = "fitted"
    """The publication behind a prior. Other terms are fitted to the labels."""


class Calibration(Section, frozen=True):
    """A line for the 4-hour logit, and a factor for each step up to a later horizon."""

    slope: PositiveFloat = 1.0
    intercept: float = 0.0
    stretches: tuple[PositiveFloat, ...] = (1.0,) * (len(HORIZONS) - 1)

    def apply(self, logits: NDArray[np.float64]) -> NDArray[np.float64]:
        """Calibrates logits of the shape [case, horizon].

        The steps between horizons stay positive, so the risk never falls with the horizon.
        """
        first = self.slope * logits[:, :1] + self.intercept
        return np.hstack([first, np.diff(logits) * self.stretches]).cumsum(axis=1)

    def then(self, later: Self) -> "Calibration":
        return Calibration(
            slope=later.slope * self.slope,
            intercept=later.slope * self.intercept + later.intercept,
            stretches=tuple(np.multiply(self.stretches, later.stretches)),
        )


class Results(Section, frozen=True):
    """How real results behave, against what the imputer's Gaussians and the Jacobian foresee.

    Each chance is sigmoid(slope × distance + intercept), with the distance in standard
    deviations. The default line is the Gaussian's own tail.
    """

    tails: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """The line for the chance of a result passing a limit, by names such as `lactate above`."""
    crossing: tuple[float, float] = GAUSSIAN
    """The line for the chance of the risk passing the edge of a tier."""
    narrowing: dict[str, float] = Field(default_factory=dict)
    """By variable, the share of the band's foreseen narrowing that real results bring."""


class Tiers(Section, frozen=True):
    """The lowest risk of each tier, and how the high tier did where it was set."""

    medium: float
    high: float
    medium_budget: float
    high_budget: float
    """The share of stays without sepsis that may reach the tier in their first 48 hours."""
    high_ppv: float
    """The share of stays that reached the high tier that proved septic."""
    high_sensitivity: float
    """The share of septic stays that reached the high tier by onset."""


DataRole = Literal["risk", "imputer", "calibration"]


class DataSet(Section, frozen=True):
    name: str
    role: DataRole
    stays: int
    hours: int
    septic: int | None
    """The number of septic stays, or None if the data has no labels."""

    @classmethod
    def of(cls, data: StaySet, role: DataRole) -> Self:
        labels = [stay.sepsis for stay in data.stays if stay.sepsis]
        septic = sum(label.onset_hour is not None for label in labels) if labels else None
        hours = sum(stay.hours for stay in data.stays)
        return cls(name=data.name, role=role, stays=len(data.stays), hours=hours, septic=septic)


class EmergencyRisk(Section, frozen=True):
    """The risk that an emergency visit is for sepsis: the 4-hour logit, plus terms of its own."""

    forecast_weight: float
    """The factor from the networks' output to the calibrated logit that the terms are added to."""
    terms: tuple[Term, ...]
    """The emergency risk's own terms, which read age and the latest value of each vital sign."""
    male: float
    calibration: Calibration = Calibration()
    tiers: Tiers
    young_odds: float = 0.5
    """Under `YOUNG_AGE`, each tier starts at this share of the odds."""
    usual_risk: float = 0
    missing_signs: dict[str, float] = Field(default_factory=dict)
    metrics: dict[str, float] = Field(default_factory=dict)
    data: tuple[DataSet, ...] = ()

    @cached_property
    def young_tiers(self) -> Tiers:
        """The lower tiers for patients under `YOUNG_AGE`.

        Sepsis is rare in the young, so one threshold for all would miss most of theirs.
        """
        edges = {"medium": self.tiers.medium, "high": self.tiers.high}
        odds = self.young_odds
        lowered = {n: round(p * odds / (1 - p + p * odds), DECIMALS) for n, p in edges.items()}
        return self.tiers.model_copy(update=lowered)

    def changed(self, **changes: object) -> Self:
        """Returns a copy with these changes. `model_copy` would keep the old `young_tiers`."""
        return type(self)(
            **{name: getattr(self, name) for name in type(self).model_fields} | changes
        )


class Manifest(Section, frozen=True):
    format: Literal[1, 2, 3] = FORMAT
    outcome: Literal["sepsis"] = "sepsis"
    content_hash: str = ""
    window_hours: int
    horizons: tuple[int, ...] = HORIZONS
    usual_risk: float
    """The mean 4-hour risk."""
    tiers: Tiers
    calibration: Calibration
    missing_signs: dict[str, float] = Field(default_factory=dict)
    """The variance that the band gains while a vital sign goes uncharted.

    The Jacobian speaks for this hour's value alone, but then the sign's whole course is unknown.
    """
    results: Results = Results()
    metrics: dict[str, float]
    """The model's performance on the calibration data."""
    data: tuple[DataSet, ...]
    credit: str = ""
    recipe: dict[str, float]
    """The settings of training, with the seed."""
    variables: dict[str, VariableFacts]
    terms: tuple[Term, ...] = ()
    correlation: tuple[tuple[float, ...], ...]
    """The correlation of the imputer's held-out residuals, over the variables that have a scale."""
    self_test: tuple[float, ...]
    """What the networks gave in training for `sepsis_engine.graph.probe`."""
    emergency: EmergencyRisk | None = None
    """The emergency department's own risk. Without one, the 4-hour risk is given there too."""

    def tiers_for(self, question: Question, age: float | None) -> Tiers:
        if not (self.emergency and question is Question.THIS_VISIT):
            return self.tiers
        is_young = age is not None and age < YOUNG_AGE
        return self.emergency.young_tiers if is_young else self.emergency.tiers

    def usual_risk_for(self, question: Question) -> float:
        own = self.emergency if question is Question.THIS_VISIT else None
        return (own or self).usual_risk


def scales_of(variables: Mapping[str, VariableFacts]) -> Scales:
    return Scales({name: facts.scale for name, facts in variables.items() if facts.scale})


def content_hash(manifest: Mapping[str, Any], graph: bytes) -> str:
    """Returns the hash that identifies a model, over its manifest and its graph.

    The manifest is taken as parsed JSON, so line endings and later defaults cannot change the hash.
    """
    content = json.dumps({key: manifest[key] for key in manifest if key != "content_hash"})
    return hashlib.sha256(hashlib.sha256(graph).digest() + content.encode()).hexdigest()


def sealed(manifest: BaseModel, graph: bytes) -> dict[str, bytes]:
    """Returns the files of a model folder by name, with the content hash set in the manifest."""
    content = manifest.model_dump(mode="json")
    content["content_hash"] = content_hash(content, graph)
    return {MANIFEST_FILE: (json.dumps(content, indent=1) + "\n").encode(), GRAPH_FILE: graph}
