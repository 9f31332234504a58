"""All that is known about a patient at one moment: the model's word, red flags and data gaps."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from cds_hooks.red_flags import RedFlag, RedFlags
from engine.assessment import Assessment, Declined, Tier
from engine.readings import Reading, with_derived


class Gap(StrEnum):
    """Why the readings may not be all that the EHR holds."""

    POLL_FAILED = "poll_failed"
    INCOMPLETE = "incomplete"
    STALE_FEED = "stale_feed"

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Gap.POLL_FAILED: "this patient's results could not be read from the EHR",
    Gap.INCOMPLETE: "the EHR returned only part of this patient's results",
    Gap.STALE_FEED: "results have not been read from the EHR lately",
}


@dataclass(frozen=True)
class Finding:
    assessment: Assessment
    readings: tuple[Reading, ...]
    """Those known at the moment of assessment, derived ones included, oldest first."""
    flags: tuple[RedFlag, ...]
    gap: Gap | None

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
    def why_unknown(self) -> Declined | Gap | None:
        if self.tier is not Tier.UNKNOWN:
            return None
        if self.assessment.declined is Declined.UNDER_18:
            return Declined.UNDER_18
        # A gap in the feed is the likelier cause of vital signs that seem missing.
        return self.gap or self.assessment.declined

    @cached_property
    def latest(self) -> dict[str, Reading]:
        return {reading.variable: reading for reading in self.readings}


def find(
    assessment: Assessment, readings: Iterable[Reading], rules: RedFlags, gap: Gap | None = None
) -> Finding:
    """Partial data may warn, but it may not reassure: with a gap, only a high risk stands."""
    at = assessment.at
    known = with_derived(r for r in readings if r.known <= at)
    known.sort(key=lambda r: (r.time, not r.derived, r.value))
    # The rules' thresholds are adult ones: a mean pressure of 48 is normal in a newborn.
    flags = () if assessment.declined is Declined.UNDER_18 else rules.raised(known, at)
    if gap and assessment.tier is not Tier.HIGH:
        assessment = replace(assessment, tier=Tier.UNKNOWN, estimate=None)
    return Finding(assessment, tuple(known), flags, gap)
