"""A finding: the model's assessment of a patient, with red flags, the screen and data gaps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Self

from pydantic import BaseModel

from sepsis_engine.assessment import Assessment, Declined, Driver, Question, Tier
from sepsis_engine.medical_history import NO_HISTORY, MedicalHistory
from sepsis_engine.readings import Reading
from sepsis_engine.rule_results import Excused, Met, ScreenResult
from sepsis_engine.status import Status, status_of
from sepsis_engine.stays import Area
from sepsis_engine.text import Explained


class Gap(Explained):
    """Why the readings may not be all that the EHR holds."""

    POLL_FAILED = "poll_failed", "this patient's results could not be read from the EHR"
    INCOMPLETE = "incomplete", "the EHR returned only part of this patient's results"
    STALE_FEED = "stale_feed", "results have not been read from the EHR lately"
    WRONG_CLOCK = "wrong_clock", "the service's clock and the EHR's disagree"
    FUTURE_VALUES = "future_values", "results are dated in the future, so a clock or zone is wrong"


WHY_UNKNOWN: Mapping[str | None, str] = {why: why.explanation for why in (*Declined, *Gap)}
"""The explanation of each word that is stored for an assessment without a risk."""


class RaisedWarning(BaseModel, frozen=True):
    """The warning when the data was last complete, kept so that it cannot fade in an outage."""

    flagged: bool
    """A red flag, or else the high tier."""
    at: datetime

    @classmethod
    def of(cls, status: Status, at: datetime) -> Self | None:
        return cls(flagged=status is Status.RED_FLAG, at=at) if status.warns() else None

    @property
    def status(self) -> Status:
        return Status.RED_FLAG if self.flagged else Status.HIGH


class Prospect(NamedTuple):
    """What one order's results could do. The chances were fitted to draws in intensive care."""

    change: float
    """The chance that they change the status."""
    rise: float
    """The chance that they make it graver, and one that needs attention."""
    likeliest: Status
    """The likeliest of the other statuses."""
    likeliest_chance: float
    by_organ: bool
    """A positive screen would come from organ dysfunction, since the signs are there already."""


@dataclass(frozen=True)
class Finding:
    assessment: Assessment
    latest: Mapping[str, Reading]
    """Each variable's last value at the moment of assessment."""
    flags: tuple[Met, ...]
    screen: ScreenResult
    gap: Gap | None
    prospects: Mapping[str, Prospect]
    """By the order's key. Empty without a risk."""
    orders: tuple[str, ...]
    """The protocol if there is a warning, then the ranked orders. It knows of none under way."""
    explain: Callable[[], tuple[Driver, ...]] = tuple
    area: Area = Area.WARD
    age: float | None = None
    history: MedicalHistory = NO_HISTORY
    excused: tuple[Excused, ...] = ()

    @cached_property
    def drivers(self) -> tuple[Driver, ...]:
        """Worked out when first asked for, since it runs the model again."""
        return self.explain() if self.assessment.estimate else ()

    @property
    def status(self) -> Status:
        return status_of(self.tier, self.flags, self.screen.keys)

    @property
    def tier(self) -> Tier:
        return self.assessment.tier

    @property
    def question(self) -> Question:
        return self.assessment.question

    @property
    def flag_keys(self) -> tuple[str, ...]:
        return tuple(flag.key for flag in self.flags)

    @property
    def risk(self) -> float | None:
        return self.assessment.estimate.risk if self.assessment.estimate else None

    @property
    def warning(self) -> RaisedWarning | None:
        return RaisedWarning.of(self.status, self.assessment.at)

    @property
    def why_unknown(self) -> Declined | Gap | None:
        if self.tier is not Tier.UNKNOWN:
            return None
        if self.assessment.declined is Declined.UNDER_18:
            return Declined.UNDER_18
        # A gap in the feed is the likelier cause of vital signs that seem missing.
        return self.gap or self.assessment.declined
