"""One class for each kind of audit event.

A record's body is the JSON of the fields that were given, in the order declared here. Old
records must always parse, so a new field needs a default.
"""

import json
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, get_args

from pydantic import BaseModel, Field

from cds_hooks.config import Answer, Mode
from cds_hooks.episode import RiskSnapshot
from sepsis_cds.store.assessments import AssessmentKind
from sepsis_cds.store.audit_records import STUB
from sepsis_engine.assessment import Question, Tier
from sepsis_engine.bundle import Element
from sepsis_engine.labels.history import Sepsis
from sepsis_engine.medical_history import NO_HISTORY, MedicalHistory
from sepsis_engine.orders import Ranking
from sepsis_engine.rule_results import OrganValue
from sepsis_engine.status import Status, status_of
from sepsis_engine.stays import Area, IcuKind, Sex
from sepsis_engine.text import Explained


class Event(BaseModel, frozen=True, populate_by_name=True, extra="forbid"):
    KIND: ClassVar[str]

    def body(self) -> str:
        return compact_json(self.model_dump(exclude_unset=True, by_alias=True))


class AssessmentMade(Event, frozen=True):
    KIND = "assessment"
    id: int
    kind: AssessmentKind
    patient: int
    at: datetime
    revision: int
    model: str
    config: str
    age: float | None
    sex: Sex | None
    encounter_id: str | None
    unit: str | None
    gap: str | None
    tier: Tier
    why_unknown: str | None
    risk: float | None
    low: float | None
    high: float | None
    orders: tuple[str, ...]
    flags: tuple[str, ...]
    measure_more: bool
    readings: str
    """The fingerprint of the readings that the assessment saw."""
    icu_kind: IcuKind | None = None
    hours_before_icu: float | None = None
    screen: tuple[str, ...] = ()
    ranking: Ranking = Ranking.VARIANCE
    rise: float | None = None
    area: Area = Area.ICU
    history: MedicalHistory = NO_HISTORY
    question: Question = Question.WITHIN_4_HOURS
    organs: tuple[OrganValue, ...] | None = None
    excused: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return status_of(self.tier, self.flags, self.screen)

    @property
    def is_live(self) -> bool:
        """Whether the assessment could alert: it was made on time, for an admitted patient."""
        return self.kind is not AssessmentKind.BACKFILL and bool(self.encounter_id)


class MortalityAssessed(Event, frozen=True):
    KIND = "mortality"
    encounter_id: str | None
    unit: str | None
    since: datetime
    at: datetime
    revision: int
    age: float | None
    sex: Sex | None
    model: str
    config: str
    readings: str
    unmeasured: tuple[str, ...]
    tier: Tier
    why_unknown: str | None
    risk: float | None
    low: float | None
    high: float | None
    epistemic: float | None
    aleatoric: float | None
    caution: str | None


class HookAnswered(Event, frozen=True):
    KIND = "hook"
    hook: str
    instance: str
    caller: str | None
    patient_id: str
    encounter_id: str | None
    epic: dict[str, str]
    drafted: tuple[str, ...]
    model: str
    config: str
    rule: str
    why: str | None = None
    """Why the call failed before the policy was asked. It is set only for the rule `no_data`."""
    mode: Mode | None = None
    unit: str | None = None
    assessment: int | None = None
    shown: bool = False
    card: dict[str, Any] | None = None
    snapshot: RiskSnapshot | None = Field(default=None, alias="standing")
    orders: dict[str, str] | None = None
    suppressed: str | None = None
    snooze_broken_by: str | None = None
    signing: tuple[str, ...] = ()


class FeedbackReceived(Event, frozen=True):
    KIND = "feedback"
    card: str
    outcome: Literal["accepted", "overridden"]
    at: datetime
    suggestions: tuple[str, ...]
    reason_code: str | None
    reason_text: str | None
    comment: str | None
    caller: str | None
    unknown_card: bool = False
    orders: tuple[str, ...] = ()
    reason: str | None = None
    unit: str | None = None


class SnoozeChanged(Event, frozen=True):
    KIND = "snooze"
    reason: Answer
    start: datetime
    until: datetime | None = None
    snapshot: RiskSnapshot | None = Field(default=None, alias="standing")


Via = Literal["card", "app", "pager", "orders"]


class Unheeded(Explained):
    """Why a clinician's answer did not have its full effect."""

    OTHER_STAY = "other_stay", "it was about an Encounter that has ended"
    NEWER_WARNING = "newer_warning", "a graver warning has come since, and still needs an answer"
    CONFIRMED_SINCE = "confirmed_since", "sepsis has been confirmed since"
    CHANGED = "changed", "the patient has worsened or moved since, so alerts go on"

    @property
    def note(self) -> str:
        return f"The answer was recorded, but {self.explanation}."


class EpisodeChanged(Event, frozen=True):
    KIND = "episode"
    id: str | None
    """The episode's id, or None for an answer that came when there was no episode."""
    event: Literal[
        "raised",
        "warned",
        "escalated",
        "acknowledged",
        "confirmed",
        "dismissed",
        "resumed",
        "withdrawn",
        "commented",
        "unheeded",
        "continued",
        "ended",
    ]
    at: datetime
    unit: str | None
    warnings: tuple[str, ...] = ()
    answer: Answer | None = None
    via: Via | None = None
    comment: str | None = None
    why: str | None = None
    """Why the episode ended, or why an answer went unheeded."""
    joins: tuple[str, ...] = ()
    """The episodes that became part of this one, when two records or visits were joined."""


class BundleChanged(Event, frozen=True):
    KIND = "bundle"
    episode: str
    elements: tuple[Element, ...]


class VerdictGiven(Event, frozen=True):
    """The record's user has reviewed a stay, and says whether and when it was septic."""

    KIND = "verdict"
    encounter: str
    numbers: tuple[str, ...]
    """The Encounter's identifiers, by which an extract knows it."""
    sepsis: Sepsis
    onset: datetime | None
    note: str


class StaffNamed(Event, frozen=True):
    """A name was learned for the user that the audit record names by id."""

    KIND = "staff"
    name: str


class MessageUpdated(Event, frozen=True):
    id: str
    assessment: int
    outcome: str
    error: str | None
    payload: dict[str, Any] | None = None


class PageUpdated(MessageUpdated, frozen=True):
    KIND = "page"


class WriteBackUpdated(MessageUpdated, frozen=True):
    KIND = "write_back"


class MonitoringChanged(Event, frozen=True):
    KIND = "monitoring"
    event: str


class PatientMoved(MonitoringChanged, frozen=True):
    event: Literal["admitted", "transferred", "left"]
    patient_id: str
    encounter: str | None
    unit: str | None


class RecordsMerged(MonitoringChanged, frozen=True):
    event: Literal["merged"]
    former: str = Field(alias="from")
    into: str


class RecordsCorrected(MonitoringChanged, frozen=True):
    """A merge was undone, or a visit was moved from one patient to another."""

    event: Literal["unmerged", "visit_moved"]
    source: str
    target: str


class PollChanged(MonitoringChanged, frozen=True):
    event: Literal["poll_failed", "poll_recovered"]
    error: str | None


class DowntimeEnded(MonitoringChanged, frozen=True):
    event: Literal["down"]
    since: datetime


class CallersRefused(Event, frozen=True):
    KIND = "refused_callers"
    minute: datetime
    reason: str
    count: int


class SettingsChanged(Event, frozen=True):
    KIND = "change"
    config: str
    model: str
    mapping: str
    mode: Mode
    changed: list[dict[str, Any]]
    """The settings that differ from before, each with the keys `what`, `from` and `to`."""
    approver: str | None
    reason: str | None


class DataViewed(Event, frozen=True):
    KIND = "view"
    page: str
    command: str | None = None
    selection: dict[str, Any] | None = None
    outcome: Literal["shown", "refused"] = "shown"
    access: Literal["sign_in", "launch"] | None = None
    patients: tuple[int, ...] = ()
    assessment: int | None = None
    orders: tuple[str, ...] = ()
    mortality: int | None = None
    format: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class ReadingsStored(Event, frozen=True):
    KIND = "readings"
    revision: int
    span: tuple[int, int]
    digest: str


class PatientIdentified(Event, frozen=True):
    KIND = "identity"
    id: str
    mrn: str | None
    name: str | None
    born: str | None
    sex: Sex | None


class KeyHandedOver(Event, frozen=True):
    """The trail's head was not sealed by the key that is now writing.

    Either the key was rotated, or someone rewrote the head.
    """

    KIND = "handover"
    head: str


class TrailPruned(Event, frozen=True):
    KIND = "pruning"
    through: int
    kept: int
    before: datetime
    deleted: int


class Unknown(Event, frozen=True):
    """A pruned record's stub, or a kind that only a later release knows."""

    KIND = STUB


_KINDS = {
    kind.KIND: kind
    for kind in (*Event.__subclasses__(), *MessageUpdated.__subclasses__())
    if kind is not MessageUpdated
}
_MONITORING = {
    name: kind
    for kind in MonitoringChanged.__subclasses__()
    for name in get_args(kind.model_fields["event"].annotation)
}


def parse(kind: str, body: str) -> Event:
    fields = json.loads(body or "{}")
    known = _MONITORING.get(fields["event"]) if kind == MonitoringChanged.KIND else _KINDS.get(kind)
    return (known or Unknown).model_validate(fields, extra="ignore")


def compact_json(value: object) -> str:
    return _COMPACT.encode(value)


def _iso_time(value: datetime) -> str:
    return datetime.astimezone(value, UTC).isoformat()


_COMPACT = json.JSONEncoder(separators=(",", ":"), default=_iso_time, allow_nan=False)
