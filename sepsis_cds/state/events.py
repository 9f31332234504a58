"""Everything that can happen to a patient's state."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from cds_hooks.config import Answer
from cds_hooks.episode import RiskSnapshot
from cds_hooks.warning_log import Page
from fhir_adapter.care import Care
from fhir_adapter.hl7v2.whereabouts import Move
from fhir_adapter.past import Past
from fhir_adapter.patients import Encounter, Patient
from sepsis_cds.ingest.observations import ResultsStored
from sepsis_cds.scoring.findings import NewAssessment
from sepsis_cds.store import PatientState
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.trail.events import Via
from sepsis_engine.bundle import Element


@dataclass(frozen=True)
class Tick:
    """Time has passed, or the settings have changed."""


@dataclass(frozen=True)
class Identified:
    profile: Patient


@dataclass(frozen=True)
class Located:
    """FHIR was asked for the patient's admission at the time `at`, and gave `found` or none."""

    found: Encounter | None
    at: datetime


@dataclass(frozen=True)
class Listed:
    """A census began at the time `at`, and `named` says whether it listed the patient."""

    named: bool
    found: Encounter | None
    at: datetime


@dataclass(frozen=True)
class Doubted:
    """A message has come that only the EHR can make sense of, so the patient is to be polled."""


@dataclass(frozen=True)
class Merged:
    """The record has been merged into the record `into`, or unmerged again if that is None."""

    into: int | None
    by_feed: bool
    stay_from: PatientState | None = None
    """The record that has had this one's stay while the two were merged."""


@dataclass(frozen=True)
class Linked:
    """The feed has reported a merge or unmerge of the record, entered at the time `at`."""

    at: datetime


@dataclass(frozen=True)
class Inherited:
    """The stay of the record `source` now belongs to this one, by a merge or by a moved visit."""

    source: PatientState
    by_merge: bool


@dataclass(frozen=True)
class Disowned:
    """Some of the data in this patient's record has turned out to belong to another patient.

    When a merge is undone, `source` is that other patient.
    """

    source: PatientState | None = None


@dataclass(frozen=True)
class ChartRead:
    """A poll or a sweep has ended. Any results that it found came in the event before this one."""

    began: datetime
    error: str | None = None
    sweep: bool = False
    whole_window: bool = False
    sweep_error: str | None = None
    """Why the whole window could not be read, if that was tried."""
    looked: bool = True
    """False if the read never reached the Observations, or they are not wanted on this unit."""
    care: Care | None = None
    past: Past | None = None


@dataclass(frozen=True)
class Assessed:
    stored: StoredAssessment
    made: NewAssessment


@dataclass(frozen=True)
class AnswerGiven:
    answer: Answer
    user_id: str
    via: Via
    at: datetime
    assessment: int
    seen: RiskSnapshot
    shown: datetime
    """When the clinician was shown the assessment. `assessment` and `seen` say what they saw."""
    card: str | None = None
    comment: str | None = None


@dataclass(frozen=True)
class OrdersSigned:
    signed: Mapping[str, float]


@dataclass(frozen=True)
class BundleRead:
    confirmed: datetime
    elements: tuple[Element, ...]
    retracted: Collection[datetime]
    """The times of the doses and cultures that the EHR has taken back."""


@dataclass(frozen=True)
class PageTried:
    page: Page
    payload: dict[str, object]
    error: str | None


@dataclass(frozen=True)
class FilingTried:
    id: str
    error: str | None


Event = (
    Tick | Identified | Located | Listed | Move | Doubted | Merged | Linked | Inherited
    | Disowned | ChartRead | ResultsStored | Assessed | AnswerGiven | OrdersSigned | BundleRead
    | PageTried | FilingTried
)  # fmt: skip
