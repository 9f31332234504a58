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
    """FHIR gave this admission, or none, to a request that began at that time."""

    found: Encounter | None
    at: datetime


@dataclass(frozen=True)
class Listed:
    """A census that began at that time named the patient, or did not."""

    named: bool
    found: Encounter | None
    at: datetime


@dataclass(frozen=True)
class Doubted:
    """A message has come that only the EHR can make sense of, so the patient is to be polled."""


@dataclass(frozen=True)
class Merged:
    """The record has been merged into that one, or with None, has been parted from it again."""

    into: int | None
    by_feed: bool
    stay_from: PatientState | None = None
    """The record that has had this one's stay while the two were merged."""


@dataclass(frozen=True)
class Linked:
    """The feed has told of a merge of the record, or its undoing, that was entered at that time."""

    at: datetime


@dataclass(frozen=True)
class Inherited:
    """The other record's stay now belongs to this one, by a merge or by a moved visit."""

    source: PatientState
    by_merge: bool


@dataclass(frozen=True)
class Disowned:
    """Some of what was held belongs to another patient. After a merge, `source` is that patient."""

    source: PatientState | None = None


@dataclass(frozen=True)
class ChartRead:
    """A poll or a sweep has ended. Its results, if any, came just before."""

    began: datetime
    error: str | None = None
    sweep: bool = False
    whole_window: bool = False
    sweep_error: str | None = None
    """Why the whole window could not be read, if that was tried."""
    looked: bool = True
    """This is false if the Observations were not reached, or are not wanted on this unit."""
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
    """The assessment, its snapshot and this time say what the clinician was looking at."""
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
