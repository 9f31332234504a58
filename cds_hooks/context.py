"""What the alert policy is given. Nothing else may sway it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from enum import StrEnum

from cds_hooks.catalogue import Catalogue
from cds_hooks.config import AlertConfig, Mode
from cds_hooks.episode import Episode, RiskSnapshot, Snooze
from cds_hooks.requests import Call
from fhir_adapter.care import Care
from fhir_adapter.mapping import CodeMap
from sepsis_engine.finding import Finding, RaisedWarning
from sepsis_engine.manifest import Manifest
from sepsis_engine.rules import Rules


class Topic(StrEnum):
    """Epic remembers overrides by these codes, so they never change."""

    RED_FLAG = "sepsisRedFlag"
    HIGH_RISK = "sepsisHighRisk"
    SCREEN = "sepsisScreen"
    UNCERTAIN = "sepsisUncertain"
    UNREADABLE = "sepsisUnreadable"
    NOT_MONITORED = "sepsisNotMonitored"
    SNOOZED = "sepsisSnoozed"
    BUNDLE = "sepsisBundle"


@dataclass(frozen=True)
class ShownCard:
    at: datetime
    hook: str
    user_id: str
    topic: Topic
    snapshot: RiskSnapshot


@dataclass(frozen=True)
class AlertContext:
    now: datetime
    call: Call
    finding: Finding
    mode: Mode
    admitted: bool = True
    unit: str | None = None
    encounter_id: str | None = None
    validated_unit: bool = False
    """Whether the unit is of a kind that the model was validated on."""
    screen_warns: bool = False
    """Whether a positive screen interrupts on this unit."""
    earlier: tuple[datetime, float] | None = None
    """The risk a few hours ago, for the trend."""
    last_warning: RaisedWarning | None = None
    care: Care = field(default_factory=Care)
    unreadable: Mapping[str, datetime] = field(default_factory=dict)
    """When each variable was measured, if its newest result could not be read."""
    shown: tuple[ShownCard, ...] = ()
    snoozes: tuple[Snooze, ...] = ()
    episode: Episode | None = None
    signed: Mapping[str, float] = field(default_factory=dict)
    """When each order's code was seen being signed, in seconds, until the EHR confirms it."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Of those who answered, by user id."""
    link: Mapping[str, str] | None = None
    """A CDS Hooks link to the patient's page."""
    notice: str | None = None
    """What everyone must know before reading the card, such as that it is historical."""

    @property
    def warns(self) -> bool:
        return self.finding.status.warns(self.screen_warns)

    @property
    def snapshot(self) -> RiskSnapshot:
        return RiskSnapshot.of(self.finding, self.unit, self.encounter_id)


@dataclass(frozen=True)
class Site:
    """The site's clinical tables and settings, which stay the same from call to call."""

    alerts: AlertConfig
    catalogue: Catalogue
    codes: CodeMap
    manifest: Manifest
    zone: tzinfo
    rules: Rules
