"""Reads feedback on what a clinician did with a card, in the standard format or Epic's two."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import AliasChoices, AwareDatetime, Field, SkipValidation, ValidationError

from cds_hooks.config import AlertConfig, Answer
from cds_hooks.requests import OneLine, RequestModel, parse
from sepsis_engine.tables import describe

MAX_ITEMS = 1000
_MOST_CHARACTERS = 50_000
"""The limit on the text in one feedback item, since the audit trail keeps all of it for good."""
_EPIC = "com.epic.cdshooks.feedback.overrideReason."


class _Coding(RequestModel, frozen=True):
    code: OneLine | None = None
    display: str | None = None


class _Override(_Coding, frozen=True):
    """The reason for which a clinician overrode a card, and any comment.

    It inherits from `_Coding` because some clients send the reason's coding in place of this
    object.
    """

    reason: _Coding | None = None
    user_comment: str | None = None
    extension: dict[str, Any] | None = None


class _Suggestion(RequestModel, frozen=True):
    id: OneLine


class _Item(RequestModel, frozen=True):
    card: OneLine
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: AwareDatetime = Field(
        gt=datetime(1970, 1, 2, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC)
    )
    accepted_suggestions: list[_Suggestion] | None = None
    override: _Override | None = Field(
        None, validation_alias=AliasChoices("overrideReason", "overrideReasons")
    )


class FeedbackRequest(RequestModel, frozen=True):
    feedback: list[SkipValidation[_Item]] = Field(max_length=MAX_ITEMS)
    """The items are validated later, one by one, so that a faulty item does not fail the others."""


@dataclass(frozen=True)
class Feedback:
    card: str
    outcome: Literal["accepted", "overridden"]
    at: datetime
    suggestions: tuple[str, ...] = ()
    reason_code: str | None = None
    reason_text: str | None = None
    comment: str | None = None

    def override(self, alerts: AlertConfig) -> Answer | None:
        """Returns the answer that this feedback's override reason stands for, if any.

        A reason that is neither ours nor in `override_codes` gives None, so it snoozes nothing.
        """
        if self.outcome != "overridden" or self.reason_code is None:
            return None
        ours = {reason.value: reason for reason in Answer}
        return (ours | alerts.override_codes).get(self.reason_code)


def read_feedback(body: bytes) -> tuple[list[Feedback], list[str]]:
    """Returns the valid items of a request, oldest first, and an error for each other one."""
    items, faults = [], []
    for index, sent in enumerate(parse(body, FeedbackRequest).feedback):
        try:
            item = _feedback(_Item.model_validate(sent))
        except ValidationError as error:
            faults.append(f"feedback.{index}: {describe(error)}")
            continue
        texts = (item.reason_code, item.reason_text, item.comment, *item.suggestions)
        if sum(map(len, filter(None, texts))) > _MOST_CHARACTERS:
            faults.append(f"feedback.{index}: its text is over {_MOST_CHARACTERS:,} characters")
        else:
            items.append(item)
    return sorted(items, key=lambda feedback: feedback.at), faults


def _feedback(item: _Item) -> Feedback:
    override = item.override or _Override()
    reason = override.reason or override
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
