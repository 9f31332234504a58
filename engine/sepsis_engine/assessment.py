"""What the engine says about one patient at one moment."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from sepsis_engine.readings import Reading
from sepsis_engine.text import Explained
from sepsis_engine.uncertainty import Band, Uncertainty


class Tier(StrEnum):
    UNKNOWN = "unknown"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Question(Explained):
    """What a risk is the chance of. Each phrase completes "the risk…"."""

    WITHIN_4_HOURS = "within_4_hours", "of sepsis within 4 hours"
    THIS_VISIT = "this_visit", "that this visit is for sepsis"


class Declined(Explained):
    """The reason why the model gave no risk for a patient."""

    UNDER_18 = "under_18", "the model is for adults only"
    AGE_UNKNOWN = "age_unknown", "the patient's age is unknown"
    TOO_LITTLE_DATA = "too_little_data", "too few vital signs have been charted"
    STALE_VITALS = "stale_vitals", "the last vital signs are too old"


@dataclass(frozen=True)
class Forecast:
    hours: int
    risk: float
    band: Band


@dataclass(frozen=True)
class Driver:
    """An abnormal value, and what its variable does to the risk."""

    reading: Reading
    effect: float
    """The change in log odds against a course within the normal range. Positive raises risk."""


@dataclass(frozen=True)
class Imputed:
    """The imputer's guess for a variable not measured this hour, with its 95% range."""

    variable: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    risk: float
    """The probability that answers the assessment's question."""
    band: Band
    forecast: tuple[Forecast, ...]
    """The risk at each horizon. It is empty for the emergency risk, which has no horizon."""
    uncertainty: Uncertainty
    impute: Callable[[], tuple[Imputed, ...]]
    realised: Mapping[str, float] = field(default_factory=dict)
    """By variable, the share of the band's foreseen narrowing that real results have brought.

    It is the manifest's `results.narrowing`.
    """

    @cached_property
    def imputed(self) -> tuple[Imputed, ...]:
        """The imputer's guesses for the variables that were not measured this hour.

        They are worked out on demand, since only a patient's page shows them.
        """
        return self.impute()

    def narrowing(self, variables: Collection[str]) -> float:
        """Returns the share of the band's width that measuring these variables should remove."""
        return self.uncertainty.narrowing(variables, self.realised)

    def band_after(self, variables: Collection[str]) -> Band:
        """Returns the band that is expected once these variables have been measured.

        Only its width is foreseen. Its centre will move with the results.
        """
        share, (low, high) = self.narrowing(variables), self.band
        return Band(low + share * (self.risk - low), high - share * (high - self.risk))


@dataclass(frozen=True)
class Assessment:
    """What the model says of one patient at one moment.

    It holds either an estimate, or the reason for none and the tier `unknown`.
    """

    at: datetime
    model: str
    """The model's content hash."""
    tier: Tier
    estimate: Estimate | None = None
    declined: Declined | None = None
    question: Question = Question.WITHIN_4_HOURS
