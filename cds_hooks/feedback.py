"""What a clinician did with a card, in the protocol's shape or either of Epic's."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import AliasChoices, AwareDatetime, Field

from cds_hooks.config import AlertConfig, Override
from cds_hooks.requests import Line, Wire, parse

MAX_ITEMS = 1000
_EPIC = "com.epic.cdshooks.feedback.overrideReason."


class _Coding(Wire, frozen=True):
    code: Line | None = None
    display: str | None = None


class _Override(Wire, frozen=True):
    reason: _Coding | None = None
    user_comment: str | None = None
    extension: dict[str, Any] | None = None


class _Suggestion(Wire, frozen=True):
    id: Line


class _Item(Wire, frozen=True):
    card: Line
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: AwareDatetime
    accepted_suggestions: list[_Suggestion] | None = None
    override: _Override | None = Field(
        None, validation_alias=AliasChoices("overrideReason", "overrideReasons")
    )


class FeedbackRequest(Wire, frozen=True):
    feedback: list[_Item] = Field(max_length=MAX_ITEMS)


@dataclass(frozen=True)
class Feedback:
    card: str
    outcome: Literal["accepted", "overridden"]
    at: datetime
    suggestions: tuple[str, ...] = ()
    reason_code: str | None = None
    reason_text: str | None = None
    comment: str | None = None

    def override(self, alerts: AlertConfig) -> Override | None:
        """A reason that is neither ours nor mapped to ours is recorded, but snoozes nothing."""
        if self.outcome != "overridden" or self.reason_code is None:
            return None
        ours = {reason.value: reason for reason in Override}
        return (ours | alerts.override_codes).get(self.reason_code)


def read_feedback(body: bytes) -> list[Feedback]:
    """Oldest first, so that a batch has the effect of its items sent one by one."""
    items = parse(body, FeedbackRequest).feedback
    return sorted(map(_feedback, items), key=lambda feedback: feedback.at)


def _feedback(item: _Item) -> Feedback:
    override = item.override or _Override()
    reason = override.reason or _Coding()
    epic = {key: str(value) for key, value in (override.extension or {}).items()}
    return Feedback(
        card=item.card.lower(),
        outcome=item.outcome,
        at=item.outcome_timestamp,
        suggestions=tuple(sorted(s.id.lower() for s in item.accepted_suggestions or ())),
        reason_code=reason.code or epic.get(f"{_EPIC}reasonCategory"),
        reason_text=reason.display
        or epic.get(f"{_EPIC}reasonDisplay")
        or epic.get(f"{_EPIC}reasonTitle"),
        comment=override.user_comment,
    )
