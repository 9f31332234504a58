"""Reads FHIR, HL7 v2 and extracts in two passes, so that results never fill the memory."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from pydantic_core import from_json, to_json

from fhir_adapter.circumstances import Circumstances
from fhir_adapter.datatypes import LONG_AGO, child, instant, objects, text, written_time
from fhir_adapter.hl7v2.versions import settled
from fhir_adapter.observations import ObservationReader, observation_id
from fhir_adapter.patients import Encounter, Patient, read_encounter, read_patient
from fhir_adapter.places import Location, Places, read_location
from fhir_adapter.related import Related, observations_in
from fhir_adapter.results import ObservationVersion, Result, is_from_feed, latest
from fhir_adapter.treatments import Treatments
from fhir_adapter.vocabulary import Word
from sepsis_cds.dates import DateOrder
from sepsis_cds.files.documents import read_resources
from sepsis_cds.files.entries import Entry, entry_of
from sepsis_cds.files.messages import MessageFiles
from sepsis_cds.files.paths import Files, Tally
from sepsis_cds.files.warehouse import Extracts
from sepsis_engine import InputError

T = TypeVar("T", bound=Patient | Encounter)
_Result = TypeVar("_Result")

_ENTRIES_PER_RUN = 10_000
NEVER_HAPPENED = ("cancelled", "entered-in-error")
_TYPE_NAME = re.compile("([A-Z][a-z]+)+")
_NAMELESS = "Patients or Encounters skipped for having no id or subject"


class _Copy(NamedTuple, Generic[T]):
    item: T
    version: tuple[datetime, int]
    file: Path


class Export:
    """An export is a hospital's files, taken together as one record.

    Making one is the first pass, which keeps the Patients and Encounters and notes which
    Observation ids repeat. `map_entries` is the second pass.
    """

    def __init__(
        self,
        files: Files,
        reader: ObservationReader,
        tally: Tally,
        date_order: DateOrder | None,
        treatments: Treatments | None,
        circumstances: Circumstances,
    ) -> None:
        """`treatments` and `circumstances` are filled as the results are read."""
        self._circumstances = circumstances
        self._reader, self._treatments = reader, treatments
        self._tally = tally
        self._damage: list[str] = []
        self._patients: defaultdict[str, list[_Copy[Patient]]] = defaultdict(list)
        self._encounters: list[tuple[bytes, Path]] = []
        """Encounters wait here as JSON, since their Patients and Locations may come later."""
        self._numbers: dict[str, list[str]] = {}
        self._related = Related(mapping=reader.codes)
        self._locations: dict[str | None, Location] = {}
        self._organizations: dict[str | None, str | None] = {}
        self._id_hashes = array("q")
        self._second_pass: dict[Path, None] = {}
        self.offsets: dict[str, tzinfo] = {}
        """This maps each Encounter's id to the time zone in which its start was written."""
        self._message_files = frozenset(files.messages)
        self._messages = MessageFiles(files.messages, reader.codes, reader.zone, self._damage)
        self.resources = sum(map(self._survey, [*files.fhir, *files.messages]))
        for resource, file in self._messages.registry.resources():
            self.resources += 1
            self._keep(resource, file)
        for note in (*self._messages.notes.values(), *self._messages.registry.notes()):
            tally.note(*note)
        self.extracts = Extracts(files.extracts, reader, date_order)
        tally.tables += self.extracts.tables.uses()
        self._note_tables()
        tally.zoneless |= self.extracts.zoneless
        for name, written in self.extracts.unknown_classes.items():
            what = "stays whose Class is not recognised, and is not taken for Emergency"
            tally.note(what, f"{name}: {written[:30]}")
        # Where there is FHIR too, an extract only adds to it.
        in_fhir = {
            from_json(content).get("id") for content, _ in self._encounters if files.extracts
        }
        for resource in self.extracts.resources():
            self.resources += 1
            if resource["id"] not in (in_fhir if "subject" in resource else self._patients):
                self._keep(resource, files.extracts[0])

    def _note_tables(self) -> None:
        tally = self._tally
        if not any("stays" in table.holds for table in self.extracts.tables.readable):
            for table in self.extracts.tables.readable:
                if table.has("encounter", "csn") and table.holds == ["patients"]:
                    what = (
                        "tables of stays with no Admitted, which run from their first row instead"
                    )
                    tally.note(what, table.file)
        for use in (each for each in tally.tables if not each.holds):
            tally.note("tables skipped for holding nothing that is read", use.file)

    def require_intact(self) -> None:
        """Raises an error if any line was damaged, since that line may be the one that mattered."""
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

    def numbers_of(self, patient_id: str) -> frozenset[str]:
        """Returns all of a patient's identifiers, since exports seldom say which is the MRN."""
        return frozenset(self._numbers.get(patient_id, ()))

    @cached_property
    def encounters(self) -> dict[str, Encounter]:
        zone, places = self._reader.zone, Places(read=self._locations.get)
        by_id: defaultdict[str, list[_Copy[Encounter]]] = defaultdict(list)
        self._encounters.reverse()
        while self._encounters:
            content, file = self._encounters.pop()
            resource = self._related.with_subject(from_json(content))
            times = [written_time(child(resource, "period", edge)) for edge in ("start", "end")]
            if not (encounter := read_encounter(resource, zone, places)):
                self._tally.note(_NAMELESS, file)
            elif zone is None and any(time and not time.tzinfo for time in times):
                raise InputError(
                    f"{file} has an Encounter whose times have no offset; "
                    "give the site's time zone, as in --zone America/Chicago"
                )
            else:
                encounter = encounter.ended_as(self._reader.codes.meaning_of_word)
                if name := self._organizations.get(encounter.hospital):
                    encounter = encounter.model_copy(update={"hospital": name})
                by_id[encounter.id].append(_Copy(encounter, self._version(resource), file))
                self.offsets[encounter.id] = zone or (times[0] and times[0].tzinfo) or UTC
        return {
            encounter_id: _newest(
                copies,
                lambda e: (e.patient_id, e.start),
                lambda e: (e.status in NEVER_HAPPENED, e.end or LONG_AGO, e.status != "planned"),
            )
            for encounter_id, copies in by_id.items()
        }

    def unrecognised(self) -> Counter[Word]:
        """Counts the words that could change a label and were not understood.

        Call this after `map_entries`, which finds most of them.
        """
        found = Counter(self._treatments.unrecognised if self._treatments else ())
        said = (Word("disposition", each.disposition) for each in self.encounters.values())
        found.update(
            word for word in said if word.text and not self._reader.codes.meaning_of_word(word)
        )
        return found

    def map_entries(self, work: Callable[[Iterator[Entry]], _Result]) -> Iterator[_Result]:
        """Makes the second pass: applies `work` to each run of results, and yields what it returns.

        `work` may run in another process, and must go through all the entries that it is given.
        """
        entries = map(entry_of, self._results(), count())
        for first in entries:
            yield work(chain([first], islice(entries, _ENTRIES_PER_RUN)))
        if self.extracts.tables.readable:
            patient_of = {name: each.patient_id for name, each in self.encounters.items()}
            yield from self.extracts.map_entries(work, self._treatments, patient_of, self._treat)

    def _results(self) -> Iterator[Result]:
        """Yields the latest version of each Observation. Only those that repeat are held back."""
        hashes, counts = np.unique(self._id_hashes, return_counts=True)
        repeated = set(hashes[counts > 1].tolist())
        held: dict[ObservationVersion, None] = {}
        given = 0
        for file in self._second_pass:
            for resource in self._read(file, []):
                self._treat(resource)
                for observation in observations_in(resource):
                    version = self._reader.read_version(observation, self._related)
                    name = version.result.id
                    if hash(name) in repeated or self._messages.may_be_cancelled(name):
                        held[version] = None
                    else:
                        given += 1
                        yield version.result
        newest = latest(each for each in held if not is_from_feed(each.result.id))
        newest += settled(each for each in held if is_from_feed(each.result.id))
        if dropped := self.observations - given - len(newest):
            self._tally.note(
                "repeated or older copies of Observations", next(iter(held)).result.id, dropped
            )
        yield from newest

    def _read(self, file: Path, damage: list[str]) -> Iterator[dict[str, Any]]:
        if file in self._message_files:
            return self._messages.resources(file)
        return read_resources(file, damage)

    def _treat(self, resource: dict[str, Any]) -> None:
        if self._treatments:
            self._treatments.read(self._related.with_subject(resource))
        if self._circumstances.know(resource):
            self._circumstances.add(self._related.with_subject(resource))

    def _survey(self, file: Path) -> int:
        before = self.observations
        resources = strays = 0
        for resource in self._read(file, self._damage):
            kind = resource.get("resourceType")
            if not isinstance(kind, str) or not _TYPE_NAME.fullmatch(kind):
                strays += 1
                continue
            resources += 1
            self._keep(resource, file)
        if self.observations > before:
            self._second_pass[file] = None
        if not (resources or file in self._message_files):
            self._tally.note("files with no FHIR resource", file)
        elif strays:
            self._tally.note("entries skipped for having no valid resourceType", file, strays)
        return resources

    def _keep(self, resource: dict[str, Any], file: Path) -> None:
        self._related.add(resource)
        self._id_hashes.extend(hash(observation_id(each)) for each in observations_in(resource))
        kind = resource["resourceType"]
        if self._treatments:
            self._treatments.know(resource)
            if self._treatments.reads(kind):
                self._second_pass[file] = None
        if self._circumstances.know(resource):
            self._second_pass[file] = None
        if kind == "Encounter":
            self._encounters.append((to_json(resource, exclude={"text", "contained"}), file))
        elif kind == "Organization":
            self._organizations[str(resource.get("id"))] = text(resource.get("name"))
        elif location := read_location(resource):
            self._locations[location.id] = location
        elif patient := read_patient(resource):
            self._patients[patient.id].append(_Copy(patient, self._version(resource), file))
            values = (text(each.get("value")) for each in objects(resource.get("identifier")))
            self._numbers[patient.id] = list(filter(None, values))
        elif kind == "Patient":
            self._tally.note(_NAMELESS, file)

    def _version(self, resource: dict[str, Any]) -> tuple[datetime, int]:
        number = str(child(resource, "meta", "versionId"))[:64]
        updated = instant(child(resource, "meta", "lastUpdated"), self._reader.zone)
        return updated or LONG_AGO, int(number) if number.isdecimal() else 0


def _newest(
    copies: list[_Copy[T]], identity: Callable[[T], object], progress: Callable[[T], Any]
) -> T:
    """Returns the latest copy of a Patient or Encounter.

    If `meta` does not say which that is, the copies must have the same `identity`, and the one with
    the greatest `progress` is taken.
    """
    version = max(copy.version for copy in copies)
    first, *others = (copy for copy in copies if copy.version == version)
    for other in others:
        if identity(other.item) != identity(first.item):
            raise InputError(
                f"{first.file} and {other.file} disagree about {type(first.item).__name__} "
                f"{first.item.id}; remove one copy, or read the files separately"
            )
    return max((copy.item for copy in (first, *others)), key=progress)
