"""What the alert policy is given. Nothing else may sway it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel

from cds_hooks.catalogue import Catalogue
from cds_hooks.config import AlertConfig, Mode, Override
from cds_hooks.requests import Call
from fhir_adapter.care import Care
from fhir_adapter.mapping import CodeMap
from sepsis_engine.assessment import Tier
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


_SEVERITY = {Tier.UNKNOWN: 0, Tier.LOW: 0, Tier.MEDIUM: 1, Tier.HIGH: 2}


class RiskSnapshot(BaseModel, frozen=True, extra="forbid"):
    """A patient's state when a card was made, so that a change for the worse can be seen."""

    tier: Tier
    risk: float | None
    flags: tuple[str, ...]
    unit: str | None
    encounter_id: str | None
    screen: bool = False

    @classmethod
    def of(cls, finding: Finding, unit: str | None, encounter_id: str | None) -> Self:
        state = {"tier": finding.tier, "risk": finding.risk, "flags": finding.flag_keys}
        place = {"unit": unit, "encounter_id": encounter_id}
        return cls.model_validate(state | place | {"screen": bool(finding.screen.keys)})

    def as_json(self) -> dict[str, Any]:
        """Without a field that it was stored without."""
        return self.model_dump(mode="json", exclude_unset=True)

    def change_since(self, before: "RiskSnapshot") -> str | None:
        if set(self.flags) - set(before.flags):
            return "new_red_flag"
        if _SEVERITY[self.tier] > _SEVERITY[before.tier]:
            return "higher_tier"
        if self.screen and not before.screen:
            return "positive_screen"
        if self.risk and before.risk and _odds(self.risk) >= 2 * _odds(before.risk):
            return "doubled_odds"
        if (self.unit, self.encounter_id) != (before.unit, before.encounter_id):
            return "transfer"
        return None


def _odds(risk: float) -> float:
    return risk / (1 - risk)


@dataclass(frozen=True)
class ShownCard:
    at: datetime
    hook: str
    user_id: str
    topic: Topic
    snapshot: RiskSnapshot


@dataclass(frozen=True)
class Snooze:
    """It holds for the patient, whoever opens the chart."""

    user_id: str
    reason: Override
    start: datetime
    until: datetime
    snapshot: RiskSnapshot

    def broken_by(self, snapshot: RiskSnapshot) -> str | None:
        if self.reason is Override.COMFORT_CARE:
            return None
        return snapshot.change_since(self.snapshot)


def active_snooze(
    snoozes: tuple[Snooze, ...], snapshot: RiskSnapshot, now: datetime
) -> Snooze | None:
    """The newest snooze that has neither run out nor been broken."""
    held = (s for s in snoozes if now < s.until and not s.broken_by(snapshot))
    return max(held, key=lambda snooze: snooze.start, default=None)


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
