"""Fetches a cohort by Bulk Data export, and works out what must still be read or searched for."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fhir_adapter.bulk import ESSENTIAL_TYPES, BulkExport, ExportFile
from fhir_adapter.datatypes import Resource, objects, reference_id, text
from fhir_adapter.ehr import Ehr
from fhir_adapter.errors import EhrError
from fhir_adapter.http import retrying
from fhir_adapter.notices import read_notices
from fhir_adapter.pacing import Deadline
from fhir_adapter.records import REFERRED_TYPES, TREATMENT_TYPES, reference_to, references_in
from sepsis_cds.fetching.cohort import FetchRequest
from sepsis_cds.fetching.folder import Folder
from sepsis_cds.files.documents import read_resources
from sepsis_engine.progress import Progress

_FIRST_WAIT, _LONGEST_WAIT = 1.0, 600.0
_MOST_FAILED_POLLS = 6
_RETRYING_SECONDS = 3600
_READS_PER_FILE = 200
_PATIENT = re.compile(r"Patient/([A-Za-z0-9._-]*[A-Za-z0-9_-])")


@dataclass
class _Contents:
    """This records what the files of an export hold, and what they refer to."""

    types: set[str] = field(default_factory=set)
    patients: set[str] = field(default_factory=set)
    references: set[str] = field(default_factory=set)
    referred_to: dict[str, Resource | None] = field(default_factory=dict)

    def add(self, resource: Resource) -> None:
        self.types.add(kind := resource["resourceType"])
        self.references |= references_in([resource])
        if kind in REFERRED_TYPES:
            self.referred_to[reference_to(resource)] = resource
        elif kind in ("Patient", "Encounter"):
            subject = reference_id(resource.get("subject"), "Patient")
            if patient := text(resource.get("id")) if kind == "Patient" else subject:
                self.patients.add(patient)


def export(
    bulk: BulkExport,
    cohort: FetchRequest,
    folder: Folder,
    progress: Progress,
    say: Callable[[str], None],
) -> None:
    """Export the cohort, and save in the folder's state the searches that complete it."""
    state = folder.state
    if not state.exported:
        _download_all(bulk, cohort, folder, progress, say)
        state.exported = True
        folder.save()
        with suppress(EhrError):
            bulk.end(state.job or "")
    contents, files = _Contents(), folder.exported()
    for number in progress(range(len(files)), "Checking"):
        for resource in read_resources(files[number], []):
            contents.add(resource)
    _read_references(bulk.ehr, contents, folder, progress)

    # A server may drop a type without a word, so only what arrived counts as exported.
    reports = ["DiagnosticReport"] if bulk.ehr.config.contained_results else []
    incomplete = _named_in_errors(folder, contents.patients)
    if not contents.types.issuperset([*ESSENTIAL_TYPES, *reports]):
        incomplete |= contents.patients
    if incomplete:
        say(f"The export is incomplete for {len(incomplete):,} patients; searching.")
    missing = set(TREATMENT_TYPES) - contents.types
    # The filter on dates leaves out the earlier results that give a baseline.
    others = contents.patients - incomplete if missing or cohort.since else set()
    if others and missing:
        say(f"The export holds no {', '.join(sorted(missing))}; searching for these.")
    if "MedicationRequest" in missing:
        # If the orders are withheld, a patient's doses decide whether medications are known.
        missing.add("MedicationAdministration")
    state.missing_types = dict.fromkeys(others, tuple(sorted(missing)))
    state.patients = sorted(incomplete | others)
    folder.save()


def _download_all(
    bulk: BulkExport,
    cohort: FetchRequest,
    folder: Folder,
    progress: Progress,
    say: Callable[[str], None],
) -> None:
    """Starts or resumes the export and downloads its files. An expired one is started again."""
    state = folder.state
    assert cohort.group
    for resumed in (bool(state.job), False):
        if not resumed:
            for old in (*folder.exported(), *folder.exported(errors=True)):
                old.unlink()
            state.job = bulk.start(cohort.group, cohort.values_since)
            folder.save()
        assert state.job
        try:
            files = _await(bulk, state.job, say)
            for number in progress(range(len(files)), "Downloading"):
                if not (path := folder.of_export(number, files[number].is_error)).exists():
                    attempt = partial(_download, bulk, files[number], folder, path)
                    retrying(attempt, Deadline(_RETRYING_SECONDS))
            break
        except EhrError as error:
            if error.kind not in ("export_gone", "export_failed"):
                raise
            state.job = None
            folder.save()
            if not resumed:
                raise


def _await(bulk: BulkExport, job: str, say: Callable[[str], None]) -> list[ExportFile]:
    wait, failures = _FIRST_WAIT, 0
    while True:
        try:
            answer, failures = bulk.files(job), 0
        except EhrError as error:
            answer, failures = 0, failures + 1
            if not error.transient or failures >= _MOST_FAILED_POLLS:
                raise
        if isinstance(answer, list):
            return answer
        if wait == _FIRST_WAIT:
            say("Waiting for the EHR to export. You can stop this, and run it again later.")
        time.sleep(min(answer, 6 * _LONGEST_WAIT) or wait)
        wait = min(1.5 * wait, _LONGEST_WAIT)


def _download(bulk: BulkExport, file: ExportFile, folder: Folder, path: Path) -> None:
    with folder.writing(path) as into:
        bulk.download(file, into)
    # A file that was cut short, or a gateway's page, also comes with a 200.
    damage: list[str] = []
    if not all("resourceType" in each for each in read_resources(path, damage)) or damage:
        path.unlink()
        raise EhrError("malformed")


def _read_references(ehr: Ehr, contents: _Contents, folder: Folder, progress: Progress) -> None:
    """Read by id the Medications and Locations that the export names and does not hold."""
    known = contents.referred_to
    names = sorted(contents.references - known.keys())
    for start in progress(range(0, len(names), _READS_PER_FILE), "Reading names"):
        batch = names[start : start + _READS_PER_FILE]
        found = ehr.records.read_named(set(batch), known, Deadline(_RETRYING_SECONDS))
        withheld = {*batch, *references_in(found)} - set(map(reference_to, found))
        folder.write(folder.of_references(batch), found, withheld)


def _named_in_errors(folder: Folder, everyone: set[str]) -> set[str]:
    """Return the patients whose data the error files say is lost.

    If an error names no patient, it is taken to concern everyone.
    """
    named = [
        _PATIENT.findall(json.dumps(issue))
        for path in folder.exported(errors=True)
        for outcome in read_resources(path, [])
        for issue in objects(outcome.get("issue"))
        if any(notice.loses_data for notice in read_notices(outcome | {"issue": [issue]}))
    ]
    return {patient for own in named for patient in own} | (set() if all(named) else everyone)
