"""What event handlers work with: the site's `Setup`, and the `Step` that collects changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from cds_hooks.config import Mode
from cds_hooks.context import Site
from cds_hooks.episode import RiskSnapshot
from cds_hooks.warning_log import WarningLog
from fhir_adapter.hl7v2.whereabouts import Whereabouts
from sepsis_cds.config.settings import Settings
from sepsis_cds.store import PatientState
from sepsis_cds.store.artefacts import Active
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.store.facts import Listing, Reads, Scores
from sepsis_cds.trail import Entry, Event
from sepsis_cds.trail.events import EpisodeChanged, Unheeded
from sepsis_engine.stays import Area

_FIRST_RETRY = timedelta(seconds=10)
_PARTS = {
    Whereabouts: "whereabouts",
    Listing: "listing",
    Reads: "reads",
    Scores: "scores",
    WarningLog: "warnings",
}


@dataclass(frozen=True)
class Setup:
    """The settings, tables and models that this process runs with."""

    settings: Settings
    active: Active
    sites: Callable[[int, str | None], Site]
    """The function that gives the site's tables for a model and a unit, which may have its own."""
    hashes: Mapping[int, str]
    """The hash of each model, by its key."""
    window: timedelta

    def site_on(self, unit: str | None) -> Site:
        return self.sites(self.active.model.key, unit)

    def site_of(self, assessment: StoredAssessment) -> Site:
        return self.sites(assessment.inputs.model, assessment.inputs.unit)

    def screen_warns(self, patient: PatientState) -> bool:
        area = patient.scores.latest.inputs.area if patient.scores.latest else Area.WARD
        return self.settings.unit(patient.unit).screen_warns(area)

    def undismissed(self, patient: PatientState) -> RiskSnapshot | None:
        """Returns the patient's present snapshot, for comparing with what a clinician saw.

        Organ values that a clinician has already dismissed are left out of it.
        """
        seen, dismissed = patient.snapshot, patient.warnings.dismissed_organs
        return seen and seen.undismissed(dismissed, self.screen_warns(patient))

    def is_live(self, patient: PatientState, now: datetime) -> bool:
        return bool(patient.encounter) and self.settings.mode_of(patient.unit, now) is Mode.LIVE

    def is_monitored(self, patient: PatientState) -> bool:
        return bool(patient.encounter) and not self.settings.is_off(patient.unit)


@dataclass
class Step:
    """A patient's new state, with the audit records that must be committed along with it."""

    patient: PatientState
    now: datetime
    setup: Setup
    entries: list[Entry] = field(default_factory=list)
    unheeded: Unheeded | None = None
    """Why a clinician's answer did not have its full effect, if it did not."""

    @property
    def is_live(self) -> bool:
        return self.setup.is_live(self.patient, self.now)

    def change(
        self, *parts: Whereabouts | Listing | Reads | Scores | WarningLog, **more: Any
    ) -> None:
        named: dict[str, Any] = {_PARTS[type(part)]: part for part in parts}
        self.patient = self.patient._replace(**named, **more)

    def record(self, event: Event, user_id: str | None = None, card: str | None = None) -> None:
        self.entries.append(Entry(event, self.patient.key, user_id, card))

    def record_episode(self, episode: str, event: Any, **more: Any) -> None:
        unit = self.patient.unit
        self.record(EpisodeChanged(id=episode, event=event, at=self.now, unit=unit, **more))


def retry_time(failures: int, tried: datetime, longest: timedelta) -> datetime:
    """Returns when to try a delivery again. The wait doubles with each failure, up to `longest`."""
    wait: timedelta = _FIRST_RETRY * 2 ** min(failures - 1, 8)
    return tried + min(wait, longest)


def id_from(*parts: object) -> str:
    """Returns a UUID made from these parts, so that every replica gives the same facts one id."""
    return str(uuid5(NAMESPACE_URL, ascii(["sepsis-cds", *map(str, parts)])))
