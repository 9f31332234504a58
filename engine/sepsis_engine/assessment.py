"""What the engine says about one patient at one moment."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from sepsis_engine.text import Explained
from sepsis_engine.uncertainty import Band, Uncertainty


class Tier(StrEnum):
    UNKNOWN = "unknown"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Declined(Explained):
    """Why there is no number."""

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
    """What a measured variable does to the risk."""

    variable: str
    effect: float
    """In log odds against a typical value; positive raises the risk."""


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
    """The probability that sepsis has begun by four hours from now."""
    band: Band
    forecast: tuple[Forecast, ...]
    uncertainty: Uncertainty
    drivers: tuple[Driver, ...]
    """Largest effect first."""
    imputed: tuple[Imputed, ...]


@dataclass(frozen=True)
class Assessment:
    """Holds either an estimate, or the reason for none and the tier `unknown`."""

    at: datetime
    model: str
    """The model's content hash."""
    tier: Tier
    estimate: Estimate | None = None
    declined: Declined | None = None
