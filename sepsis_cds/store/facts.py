"""The facts that are held about a patient. Only `sepsis_cds.state` changes them.

Each part is stored as JSON, so a new field needs a default.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from cds_hooks.episode import Episode, RiskSnapshot
from cds_hooks.warning_log import WarningLog
from fhir_adapter.care import Care
from fhir_adapter.hl7v2.whereabouts import Whereabouts
from fhir_adapter.past import Past
from fhir_adapter.patients import Encounter, Patient
from fhir_adapter.write_back import WriteBack
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.store.work import Priority
from sepsis_engine import HOUR
from sepsis_engine.finding import RaisedWarning
from sepsis_engine.stays import age_on

UNREADABLE_FOR = 12 * HOUR
"""How long a result that could not be read is pointed out."""


@dataclass(frozen=True)
class Listing:
    """What the census and the feed's corrections have said of the record."""

    unit: str | None = None
    """The patient's unit when the census last named them. It is empty if that was not known."""
    has_encounter: bool = False
    """Whether the census gives their Encounter, which saves asking for it."""
    dropped: datetime | None = None
    corrected: datetime | None = None
    """When the record last gained or lost a stay, by a merge, its undoing or a moved visit."""
    linked: datetime | None = None
    """When the latest merge or unmerge that the feed has reported was entered in the EHR."""


@dataclass(frozen=True)
class Reads:
    """How the reading of the patient's chart has gone. Each time is when a read began."""

    tried: datetime | None = None
    polled: datetime | None = None
    """When the last complete read of the patient's recent Observations began."""
    error: str | None = None
    sweep_tried: datetime | None = None
    swept: datetime | None = None
    """When the last complete read of the patient's whole window began."""
    sweep_error: str | None = None
    asked: datetime | None = None
    """The time by which an extra poll is wanted, whatever the polling interval."""
    context_until: datetime | None = None
    """Until this time, each poll also reads the patient's Encounter, orders and medications."""
    heard: datetime | None = None
    """When the feed last brought a result for the patient."""
    mark: str | None = None
    """A running hash of the stored versions, which shows whether a cached copy is current."""
    future_until: datetime | None = None
    """Until this time, one of the patient's stored values is dated in the future."""
    unreadable: Mapping[str, datetime] = field(default_factory=dict)
    """The time of each variable's newest result, where that result could not be read."""
    signed: Mapping[str, float] = field(default_factory=dict)
    """When each order's code was seen being signed, in seconds, until the EHR confirms it."""
    past: Past = Past()  # noqa: RUF009 (it is frozen)
    past_read: datetime | None = None
    """When the patient's diagnoses and earlier results were last read."""

    def forgotten(self) -> "Reads":
        """Returns the state in which the chart counts as unread, though its readings are kept."""
        return Reads(heard=self.heard, mark=self.mark)


@dataclass(frozen=True)
class Cause:
    """A measured value that pushes a high risk up, worded for the ward list."""

    value: str
    at: datetime
    since: str | None
    """What a newer value of the same variable says, if there is one."""


@dataclass(frozen=True)
class Scores:
    latest: StoredAssessment | None = None
    causes: tuple[Cause, ...] = ()
    """The main causes of a high risk, kept for the ward list since finding them runs the model."""
    last_warning: RaisedWarning | None = None
    through: datetime | None = None
    """Each hour up to this one has been scored, or is in `missed`."""
    missed: tuple[datetime, ...] = ()
    known: tuple[datetime, ...] = ()
    """When the newest value came to be known, and when any that are dated ahead will."""
    unscored: datetime | None = None
    """When values were stored that no assessment has seen yet."""
    priority: Priority = Priority.ROUTINE
    """How soon the values that are still unscored should be scored."""
    filed: datetime | None = None
    """The time of our last score in the chart, or None once a closing entry has followed it."""


@dataclass(frozen=True)
class Filing:
    """A score that is waiting to be written back to the chart."""

    assessment: int
    score: WriteBack
    queued: datetime
    failures: int = 0
    tried: datetime | None = None


class PatientState(NamedTuple):
    key: int
    id: str
    merged_into: int | None = None
    revision: int = 0
    """The number of batches of reading versions that have been stored for the patient."""
    sought: datetime | None = None
    """When word came that the patient may be admitted, if the EHR has yet to confirm it."""
    profile: Patient | None = None
    encounter: Encounter | None = None
    """The present admission, as `whereabouts` last gave it and the trail last recorded it."""
    whereabouts: Whereabouts = Whereabouts()
    listing: Listing = Listing()
    reads: Reads = Reads()
    refused: frozenset[str] = frozenset()
    """Marks of the refused values that are already counted, since each poll meets them again."""
    care: Care = Care()
    scores: Scores = Scores()
    warnings: WarningLog = WarningLog()
    filings: tuple[Filing, ...] = ()

    @property
    def is_watched(self) -> bool:
        return bool(self.encounter or self.sought)

    @property
    def unit(self) -> str | None:
        return self.encounter.unit if self.encounter else None

    @property
    def encounter_id(self) -> str | None:
        return self.encounter.id if self.encounter else None

    @property
    def episode(self) -> Episode | None:
        """The patient's open episode, which is None while they are not admitted.

        The warning log outlasts a discharge, in case that is cancelled, but the episode does not.
        """
        return self.warnings.episode if self.encounter else None

    @property
    def snapshot(self) -> RiskSnapshot | None:
        latest = self.scores.latest
        return latest.snapshot(self.unit, self.encounter_id) if latest else None

    @property
    def is_omitted(self) -> bool:
        """Whether the census has dropped the patient, though a later poll found them admitted."""
        since, polled = self.listing.dropped, self.reads.polled
        return bool(since and self.encounter and polled and polled >= since)

    def unreadable_at(self, now: datetime) -> dict[str, datetime]:
        return {name: at for name, at in self.reads.unreadable.items() if now - at < UNREADABLE_FOR}

    def age(self, now: datetime) -> float | None:
        if self.profile is None or self.profile.birth_date is None:
            return None
        admitted = self.encounter.start if self.encounter else None
        return age_on((admitted or now).date(), self.profile.birth_date)
