"""Decides which findings interrupt a clinician. Pages, cards and reports all use this rule."""

from typing import NamedTuple

from cds_hooks.episode import RiskSnapshot
from sepsis_engine.assessment import Tier
from sepsis_engine.medical_history import (
    COMFORT_MEASURES,
    ON_ANTIMICROBIALS,
    SEPSIS_DIAGNOSED,
    MedicalHistory,
)
from sepsis_engine.text import Explained

HIGH, SCREEN, FLAG = "high", "screen", "flag:"
"""These are the names of the kinds of warning. `FLAG` is a prefix to a red flag's key."""


class Hold(Explained):
    """The reason why a finding that would normally warn is held back.

    The patient's status still shows the finding.
    """

    COMFORT = "comfort", "there is an order for comfort measures only"
    TREATED = "treated", "sepsis is already known, and antimicrobials are running"
    DISMISSED = "dismissed", "these findings were dismissed in this stay, and none is clearly worse"


class Interruption(NamedTuple):
    kinds: tuple[str, ...] = ()
    held: Hold | None = None
    """The reason why a warning is held back, which is set only when `kinds` is empty."""


def interruption(state: RiskSnapshot, history: MedicalHistory, is_confirmed: bool) -> Interruption:
    """Returns the kinds of warning that a patient's state raises, or why they are held back.

    `state` must come from `RiskSnapshot.undismissed`. `is_confirmed` says whether a clinician has
    confirmed sepsis during this stay.
    """
    is_high = state.tier is Tier.HIGH
    is_treated = (is_confirmed or history.find(SEPSIS_DIAGNOSED)) and history.find(
        ON_ANTIMICROBIALS
    )
    kinds = [FLAG + key for key in state.flags]
    kinds += [HIGH] * (is_high and not is_treated) + [SCREEN] * bool(state.organs)
    if history.find(COMFORT_MEASURES) and (state.flags or is_high or state.screen):
        return Interruption(held=Hold.COMFORT)
    if kinds or is_high:
        return Interruption(tuple(kinds), None if kinds else Hold.TREATED)
    return Interruption(held=Hold.DISMISSED if state.screen and state.organs == () else None)
