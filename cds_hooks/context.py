"""The inputs of the alert policy, which decides from these values and nothing else."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from enum import StrEnum
from functools import cached_property

from cds_hooks.catalogue import Catalogue
from cds_hooks.config import AlertConfig, Mode
from cds_hooks.episode import Episode, RiskSnapshot, Snooze
from cds_hooks.interrupting import Interruption, interruption
from cds_hooks.requests import Call
from fhir_adapter.care import Care
from fhir_adapter.mapping import CodeMap
from sepsis_engine.finding import Finding, RaisedWarning
from sepsis_engine.manifest import Manifest
from sepsis_engine.rule_results import OrganValue
from sepsis_engine.rules import Rules


class Topic(StrEnum):
    """The kind of a card, which is sent to the EHR as the card's topic code.

    Epic remembers overrides by these codes, so they must never change.
    """

    RED_FLAG = "sepsisRedFlag"
    HIGH_RISK = "sepsisHighRisk"
    SCREEN = "sepsisScreen"
    UNCERTAIN = "sepsisUncertain"
    UNREADABLE = "sepsisUnreadable"
    NOT_MONITORED = "sepsisNotMonitored"
    SNOOZED = "sepsisSnoozed"
    BUNDLE = "sepsisBundle"
    COMFORT = "sepsisComfortMeasures"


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
    """The time and risk of an assessment a few hours old, from which the card shows a trend."""
    last_warning: RaisedWarning | None = None
    care: Care = field(default_factory=Care)
    unreadable: Mapping[str, datetime] = field(default_factory=dict)
    """Maps each variable whose newest result could not be read to the time of that result."""
    shown: tuple[ShownCard, ...] = ()
    snoozes: tuple[Snooze, ...] = ()
    episode: Episode | None = None
    dismissed_organs: Collection[OrganValue] = ()
    is_confirmed: bool = False
    """Whether a clinician has confirmed sepsis, in this episode or an earlier one of the stay."""
    signed: Mapping[str, float] = field(default_factory=dict)
    """Maps the code of each order seen at order-sign to when it was signed, in Unix seconds.

    An entry is dropped once the EHR itself shows the order.
    """
    names: Mapping[str, str] = field(default_factory=dict)
    """Maps the user id of each clinician who answered a warning to their display name."""
    link: Mapping[str, str] | None = None
    """A CDS Hooks link to the patient's page."""
    notice: str | None = None
    """A notice to print near the top of the card, for example that the data is historical."""

    @property
    def warns(self) -> bool:
        return bool(self.interruption.kinds)

    @cached_property
    def interruption(self) -> Interruption:
        return interruption(self.undismissed, self.finding.history, self.is_confirmed)

    @cached_property
    def snapshot(self) -> RiskSnapshot:
        """Returns the patient's state as the clinician is shown it, to be stored with the card."""
        return RiskSnapshot.of(self.finding, self.unit, self.encounter_id)

    @cached_property
    def undismissed(self) -> RiskSnapshot:
        return self.snapshot.undismissed(self.dismissed_organs, self.screen_warns)


@dataclass(frozen=True)
class Site:
    """The site's clinical tables and settings, which stay the same from call to call."""

    alerts: AlertConfig
    catalogue: Catalogue
    codes: CodeMap
    manifest: Manifest
    zone: tzinfo
    rules: Rules
