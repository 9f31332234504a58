"""Which of a patient's findings interrupt a clinician. Pages, cards and reports all go by this."""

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
"""These name the kinds of warning. A red flag's key follows its prefix."""


class Hold(Explained):
    """Why a finding that would warn does not. The patient's status shows it all the same."""

    COMFORT = "comfort", "there is an order for comfort measures only"
    TREATED = "treated", "sepsis is already known, and antimicrobials are running"
    DISMISSED = "dismissed", "these findings were dismissed in this stay, and none is clearly worse"


class Interruption(NamedTuple):
    kinds: tuple[str, ...] = ()
    held: Hold | None = None
    """This is given only if nothing warns."""


def interruption(state: RiskSnapshot, history: MedicalHistory, is_confirmed: bool) -> Interruption:
    """`state` is as `undismissed` gives it. `is_confirmed` is about sepsis in this stay."""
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
