"""The episode of a warning, the snooze that an answer can start, and the snapshots they compare."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel

from cds_hooks.config import Answer
from sepsis_engine.assessment import Question, Tier
from sepsis_engine.bundle import Element, outstanding
from sepsis_engine.finding import Finding
from sepsis_engine.rule_results import OrganValue

_SEVERITY = {Tier.UNKNOWN: 0, Tier.LOW: 0, Tier.MEDIUM: 1, Tier.HIGH: 2}


class RiskSnapshot(BaseModel, frozen=True, extra="forbid"):
    """A patient's state when a card was made, so that a change for the worse can be seen."""

    tier: Tier
    risk: float | None
    flags: tuple[str, ...]
    unit: str | None
    encounter_id: str | None
    screen: bool = False
    organs: tuple[OrganValue, ...] | None = None
    """The values behind a positive screen. This is None where they are not compared."""
    question: Question = Question.WITHIN_4_HOURS

    @classmethod
    def of(cls, finding: Finding, unit: str | None, encounter_id: str | None) -> Self:
        return cls(
            tier=finding.tier,
            risk=finding.risk,
            flags=finding.flag_keys,
            unit=unit,
            encounter_id=encounter_id,
            screen=bool(finding.screen.keys),
            organs=finding.screen.values,
            question=finding.question,
        )

    def undismissed(self, dismissed: Collection[OrganValue], screen_warns: bool) -> Self:
        """Returns this snapshot with only the organ values that still call for a warning.

        Values that a clinician has dismissed are left out. On a unit where the screen does not
        warn, `organs` becomes None so that organ values are not compared at all.
        """
        fresh = self.organs and tuple(o for o in self.organs if not o.is_covered_by(dismissed))
        return self.model_copy(update={"organs": fresh if screen_warns else None})

    def without_cleared(self, has_cleared: Callable[[str], bool]) -> Self:
        """Returns this snapshot without the organ values that have recovered or been corrected.

        A relapse then warns again, and a dismissed artefact cannot hide a real collapse.
        """
        seen = self.organs or ()
        lasting = {each.key for each in seen if each.is_met and not has_cleared(each.variable)}
        left = tuple(each for each in seen if each.key in lasting)
        return (
            self if left == seen else self.model_copy(update={"organs": left, "screen": bool(left)})
        )

    def as_json(self) -> dict[str, Any]:
        """Returns the snapshot as JSON, without adding fields that an older snapshot lacked."""
        return self.model_dump(mode="json", exclude_unset=True)

    def change_since(self, before: "RiskSnapshot") -> str | None:
        if set(self.flags) - set(before.flags):
            return "new_red_flag"
        if _SEVERITY[self.tier] > _SEVERITY[before.tier]:
            return "higher_tier"
        if self.screen and not before.screen and self.organs != ():
            return "positive_screen"
        if before.organs and any(not o.is_covered_by(before.organs) for o in self.organs or ()):
            return "worse_organ"
        is_same_question = self.question is before.question
        if (
            is_same_question
            and self.risk
            and before.risk
            and _odds(self.risk) >= 2 * _odds(before.risk)
        ):
            return "doubled_odds"
        if (self.unit, self.encounter_id) != (before.unit, before.encounter_id):
            return "transfer"
        return None

    def is_worse_than(self, before: "RiskSnapshot") -> bool:
        return self.change_since(before) not in (None, "transfer")


def _odds(risk: float) -> float:
    return risk / (1 - risk)


@dataclass(frozen=True)
class Snooze:
    """A period after an answer during which a patient's cards and pages are held back.

    The snooze applies to everyone who opens the chart, not only to the clinician who answered.
    """

    user_id: str
    reason: Answer
    start: datetime
    until: datetime
    snapshot: RiskSnapshot

    def broken_by(self, snapshot: RiskSnapshot) -> str | None:
        if self.reason is Answer.COMFORT_CARE:
            return None
        return snapshot.change_since(self.snapshot)


def active_snooze(
    snoozes: tuple[Snooze, ...], snapshot: RiskSnapshot, now: datetime
) -> Snooze | None:
    """Returns the newest snooze that has not expired or been broken by a change in the patient."""
    held = (s for s in snoozes if now < s.until and not s.broken_by(snapshot))
    return max(held, key=lambda snooze: snooze.start, default=None)


class Signature(BaseModel, frozen=True):
    user_id: str
    at: datetime


class Episode(BaseModel, frozen=True):
    """The current state of a warning: its answers, its escalation and its bundle.

    An episode is derived from a `WarningLog`, and is never stored.
    """

    id: str
    warned: datetime
    """The time of the oldest warning still unanswered and unescalated, or of the latest one."""
    assessment: int
    warnings: tuple[str, ...]
    snapshot: RiskSnapshot
    """The patient's state at the latest warning or, if it was dismissed, at the dismissal."""
    acknowledged: Signature | None = None
    """Who answered the latest warning."""
    escalated: datetime | None = None
    """When the latest warning was delivered to the escalation destination."""
    confirmed: Signature | None = None
    dismissed: Signature | None = None
    reason: Answer | None = None
    bundle: tuple[Element, ...] = ()
    """The elements of the sepsis bundle, empty until the chart is read after confirmation."""

    @property
    def people(self) -> set[str]:
        return {
            each.user_id for each in (self.acknowledged, self.confirmed, self.dismissed) if each
        }

    def outstanding(self, now: datetime) -> list[Element]:
        return outstanding(self.bundle, now)
