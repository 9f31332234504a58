"""A patient's status: the one word that every screen, card, page and record goes by."""

from enum import StrEnum

from sepsis_engine.assessment import Tier


class Status(StrEnum):
    """The one word that sums up a patient. The members are listed gravest first."""

    RED_FLAG = "red_flag"
    HIGH = "high"
    SCREEN_POSITIVE = "screen_positive"
    MEDIUM = "medium"
    LOW = "low"
    UNKNOWN = "unknown"

    @property
    def needs_attention(self) -> bool:
        return self in _NEEDING_ATTENTION

    def is_graver_than(self, other: "Status") -> bool:
        return _ORDER[self] < _ORDER[other]

    def warns(self, screen_warns: bool = False) -> bool:
        """Returns whether this status interrupts a clinician.

        Each unit decides whether a positive screen does, and `screen_warns` is its choice.
        """
        return screen_warns if self is Status.SCREEN_POSITIVE else self.needs_attention


_NEEDING_ATTENTION = frozenset({Status.RED_FLAG, Status.HIGH, Status.SCREEN_POSITIVE})
_OF_TIER: dict[str, Status] = {tier: Status(tier) for tier in Tier}
_ORDER = {status: place for place, status in enumerate(Status)}


def status_of(tier: str, flags: object, screen: object) -> Status:
    """Returns the gravest status that a tier, the red flags and the screen give together.

    `flags` and `screen` count if they are true, as a list with anything in it is.
    """
    if flags:
        return Status.RED_FLAG
    return Status.SCREEN_POSITIVE if screen and tier != Tier.HIGH else _OF_TIER[tier]


def tier_despite_gap(tier: str) -> Tier:
    """Returns the tier to show when the readings may be incomplete: high, or else unknown.

    Partial data may warn, but it may not reassure.
    """
    return Tier.HIGH if tier == Tier.HIGH else Tier.UNKNOWN
