"""A set of FHIR files, read twice so that its Observations never have to be in memory together."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fhir_adapter.datatypes import child, instant, written_time
from fhir_adapter.observations import ObservationReader, observation_id
from fhir_adapter.patients import Encounter, Patient, read_encounter, read_patient
from fhir_adapter.results import ObservationVersion, Result, latest
from fhir_adapter.specimens import specimen_type
from sepsis_cds.files.documents import read_resources
from sepsis_cds.files.paths import Tally
from sepsis_engine import InputError

T = TypeVar("T", bound=Patient | Encounter)

NEVER_HAPPENED = ("cancelled", "entered-in-error")
_TYPE_NAME = re.compile("([A-Z][a-z]+)+")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class _Copy(NamedTuple, Generic[T]):
    item: T
    version: tuple[datetime, int]
    file: Path


class Export:
    """The first pass, made here, takes in all but the Observations and notes which ids repeat."""

    def __init__(self, files: Sequence[Path], reader: ObservationReader, tally: Tally) -> None:
        self._reader = reader
        self._tally = tally
        self._damage: list[str] = []
        self._patients: defaultdict[str, list[_Copy[Patient]]] = defaultdict(list)
        self._encounters: defaultdict[str, list[_Copy[Encounter]]] = defaultdict(list)
        self._specimens: defaultdict[str, str] = defaultdict(str)
        self._zoneless: Path | None = None
        self._id_hashes = array("q")
        self._observation_files: list[Path] = []
        self.resources = sum(map(self._survey, files))

    def require_intact(self) -> None:
        """A lost line may have been the one that mattered, so nothing is scored without it."""
        if self._damage:
            more = f", the first of {len(self._damage):,} such lines" if self._damage[1:] else ""
            raise InputError(f"{self._damage[0]}{more}; mend the file or export it again")

    @property
    def observations(self) -> int:
        return len(self._id_hashes)

    def patients(self) -> dict[str, Patient]:
        return {
            patient_id: _newest(
                copies,
                lambda p: (p.birth_date, p.sex),
                lambda p: (p.replaced_by or "", p.replaces),
            )
            for patient_id, copies in self._patients.items()
        }

    def encounters(self) -> dict[str, Encounter]:
        if self._zoneless:
            raise InputError(
                f"{self._zoneless} has an Encounter whose times have no offset; "
                "give the site's time zone, as in --zone America/Chicago"
            )
        return {
            encounter_id: _newest(
                copies,
                lambda e: (e.patient_id, e.start),
                lambda e: (e.status in NEVER_HAPPENED, e.end or _LONG_AGO, e.status != "planned"),
            )
            for encounter_id, copies in self._encounters.items()
        }

    def results(self) -> Iterator[Result]:
        """The latest version of each Observation. Only those that repeat are held back."""
        hashes, counts = np.unique(self._id_hashes, return_counts=True)
        repeated = set(hashes[counts > 1].tolist())
        held: dict[ObservationVersion, None] = {}
        given = 0
        for file in self._observation_files:
            for resource in read_resources(file, []):
                if resource.get("resourceType") == "Observation":
                    version = self._reader.read_version(resource, self._specimens)
                    if hash(version.result.id) in repeated:
                        held[version] = None
                    else:
                        given += 1
                        yield version.result
        newest = latest(held)
        if dropped := self.observations - given - len(newest):
            self._tally.note("repeated or older copies of Observations", newest[0].id, dropped)
        yield from newest

    def _survey(self, file: Path) -> int:
        before = self.observations
        resources = strays = 0
        for resource in read_resources(file, self._damage):
            kind = resource.get("resourceType")
            if not isinstance(kind, str) or not _TYPE_NAME.fullmatch(kind):
                strays += 1
                continue
            resources += 1
            if kind == "Observation":
                self._id_hashes.append(hash(observation_id(resource)))
            elif kind == "Specimen":
                self._specimens[str(resource.get("id"))] += f" {specimen_type(resource)}"
            elif kind in ("Patient", "Encounter"):
                self._keep(resource, file)
        if self.observations > before:
            self._observation_files.append(file)
        if not resources:
            self._tally.note("files with no FHIR resource", file)
        elif strays:
            self._tally.note("entries skipped for having no valid resourceType", file, strays)
        return resources

    def _keep(self, resource: dict[str, Any], file: Path) -> None:
        zone = self._reader.zone
        number = str(child(resource, "meta", "versionId"))[:64]
        updated = instant(child(resource, "meta", "lastUpdated"), zone)
        version = (updated or _LONG_AGO, int(number) if number.isdecimal() else 0)
        if patient := read_patient(resource):
            self._patients[patient.id].append(_Copy(patient, version, file))
        elif encounter := read_encounter(resource, zone):
            self._encounters[encounter.id].append(_Copy(encounter, version, file))
            times = (written_time(child(resource, "period", edge)) for edge in ("start", "end"))
            if zone is None and any(time and not time.tzinfo for time in times):
                self._zoneless = file
        else:
            self._tally.note("Patients or Encounters skipped for having no id or subject", file)


def _newest(
    copies: list[_Copy[T]], identity: Callable[[T], object], progress: Callable[[T], Any]
) -> T:
    """Of copies that `meta` cannot order, the one furthest on; they must agree on who and when."""
    version = max(copy.version for copy in copies)
    first, *others = (copy for copy in copies if copy.version == version)
    for other in others:
        if identity(other.item) != identity(first.item):
            raise InputError(
                f"{first.file} and {other.file} disagree about {type(first.item).__name__} "
                f"{first.item.id}; remove one copy, or read the files separately"
            )
    return max((copy.item for copy in (first, *others)), key=progress)
