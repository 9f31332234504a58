"""A finding: the model's assessment of a patient, together with red flags and gaps in the data."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from datetime import datetime

from pydantic import BaseModel

from sepsis_engine.assessment import Assessment, Declined, Tier
from sepsis_engine.readings import Reading
from sepsis_engine.red_flags import RedFlag, RedFlags
from sepsis_engine.stays import Case
from sepsis_engine.text import Explained


class Gap(Explained):
    """Why the readings may not be all that the EHR holds."""

    POLL_FAILED = "poll_failed", "this patient's results could not be read from the EHR"
    INCOMPLETE = "incomplete", "the EHR returned only part of this patient's results"
    STALE_FEED = "stale_feed", "results have not been read from the EHR lately"


WHY_UNKNOWN: Mapping[str | None, str] = {why: why.explanation for why in (*Declined, *Gap)}
"""The explanation of each word that is stored for an assessment without a risk."""


class RaisedWarning(BaseModel, frozen=True):
    """The warning when the data was last complete, kept so that it cannot fade in an outage."""

    flagged: bool
    """A red flag, or else the high tier."""
    at: datetime


def warning_of(tier: str, flags: Sized, at: datetime) -> RaisedWarning | None:
    """A red flag or the high tier. Only these interrupt a clinician."""
    return RaisedWarning(flagged=bool(flags), at=at) if flags or tier == Tier.HIGH else None


def tier_despite_gap(tier: str) -> Tier:
    """Partial data may warn, but it may not reassure."""
    return Tier.HIGH if tier == Tier.HIGH else Tier.UNKNOWN


@dataclass(frozen=True)
class Finding:
    assessment: Assessment
    latest: Mapping[str, Reading]
    """Each variable's last value at the moment of assessment."""
    flags: tuple[RedFlag, ...]
    gap: Gap | None
    measure_more: bool = False
    """The risk is middling and unsure. It marks the ward list, and never causes a card."""

    @property
    def tier(self) -> Tier:
        return self.assessment.tier

    @property
    def flag_keys(self) -> tuple[str, ...]:
        return tuple(flag.key for flag in self.flags)

    @property
    def risk(self) -> float | None:
        return self.assessment.estimate.risk if self.assessment.estimate else None

    @property
    def warning(self) -> RaisedWarning | None:
        return warning_of(self.tier, self.flags, self.assessment.at)

    @property
    def why_unknown(self) -> Declined | Gap | None:
        if self.tier is not Tier.UNKNOWN:
            return None
        if self.assessment.declined is Declined.UNDER_18:
            return Declined.UNDER_18
        # A gap in the feed is the likelier cause of vital signs that seem missing.
        return self.gap or self.assessment.declined


def find(assessment: Assessment, case: Case, rules: RedFlags, gap: Gap | None = None) -> Finding:
    if gap and tier_despite_gap(assessment.tier) is Tier.UNKNOWN:
        assessment = replace(assessment, tier=Tier.UNKNOWN, estimate=None)
    return Finding(assessment, case.chart.latest(case.at), rules.raised(case), gap)
