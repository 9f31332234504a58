"""The site's settings for whom to trust, when to speak and what can be ordered."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from fhir_adapter.config import ConfigPath, SecureUrl
from sepsis_engine.tables import Section

SANDBOX = "https://sandbox.cds-hooks.org"


class Mode(StrEnum):
    OFF = "off"
    SILENT = "silent"
    LIVE = "live"


class Issuer(Section, frozen=True):
    iss: str = Field(min_length=1)
    jwks_url: SecureUrl | None = None
    jwks_file: ConfigPath | None = None
    sub: str | None = None
    """The client id that tokens must name, where one issuer signs for several clients."""

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        if (self.jwks_url is None) == (self.jwks_file is None):
            raise ValueError("give each issuer either jwks_url or jwks_file")
        hosts = {urlsplit(url).hostname for url in (self.iss, self.jwks_url or "")}
        if urlsplit(SANDBOX).hostname in hosts:
            raise ValueError(
                "the CDS Hooks sandbox's signing key is public, so anyone could call as it; "
                "use the sandbox with `sepsis-cds demo` only"
            )
        return self


class TrustConfig(Section, frozen=True):
    issuers: tuple[Issuer, ...] = ()
    origins: tuple[Annotated[str, Field(pattern=r"^https?://[^/*]+$")], ...] = ()
    """Browser origins that may call the hooks."""


class Answer(StrEnum):
    """An answer that a clinician can give to a warning.

    Cards offer these answers as their override reasons.
    """

    ALREADY_TREATING = "already_treating"
    NOT_SEPSIS = "not_sepsis"
    COMFORT_CARE = "comfort_care"
    WILL_REASSESS = "will_reassess"
    ACKNOWLEDGED = "acknowledged"
    SUSPECTED_SEPSIS = "suspected_sepsis"
    RESUME = "resume"
    """This answer undoes a snooze and the dismissal that began it."""
    WITHDRAW_CONFIRMATION = "withdraw_confirmation"
    """This answer undoes a confirmation of sepsis that was made by mistake."""

    @property
    def display(self) -> str:
        if self is Answer.RESUME:
            return "Resume sepsis alerts"
        return self.replace("_", " ").capitalize()

    @property
    def snoozes(self) -> bool:
        return self in SnoozeHours.model_fields

    @property
    def dismisses(self) -> bool:
        return self.snoozes and self is not Answer.WILL_REASSESS


REST_OF_STAY = datetime(9999, 1, 1, tzinfo=UTC)
"""A snooze with this end lasts until the patient leaves."""
LONGEST_SNOOZE = timedelta(days=1)
"""No snooze that is configured in hours may last longer than this."""
_AtMostADay = Annotated[float, Field(gt=0, le=24)]


class SnoozeHours(Section, frozen=True):
    already_treating: _AtMostADay = 12
    not_sepsis: _AtMostADay = 8
    comfort_care: _AtMostADay | None = None
    """If this is not set, the "comfort care" answer snoozes warnings for the rest of the stay."""
    will_reassess: _AtMostADay = 2

    def until(self, answer: Answer, at: datetime) -> datetime:
        hours: float | None = getattr(self, answer)
        return at + timedelta(hours=hours) if hours else REST_OF_STAY


class AlertConfig(Section, frozen=True):
    info_chance: Annotated[float, Field(gt=0, le=1)] = 0.15
    """An information card is shown if a lab result has at least this chance of making the patient
    need attention.

    A value of 1 turns such cards off.
    """
    repeat_minutes: NonNegativeFloat = 60
    """A clinician who is entering orders is not shown the same card again for this many minutes."""
    fresh_hours: PositiveFloat = 4
    """A test is not suggested if it has a result from within this many hours."""
    due_hours: PositiveFloat = 2
    """A test is not suggested if an active order for it is due within this many hours.

    An order that still has no result this long after it was due is shown as overdue.
    """
    min_narrowing: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """A test that only informs the model must narrow the band by this share to be suggested."""
    snooze_hours: SnoozeHours = SnoozeHours()
    override_codes: dict[str, Answer] = Field(default_factory=dict)
    """Maps the EHR's own override codes, such as Epic's reason categories, to our answers."""
    red_flags_file: ConfigPath | None = None
    screen_file: ConfigPath | None = None
    orders_file: ConfigPath | None = None
