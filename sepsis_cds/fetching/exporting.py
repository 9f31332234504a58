"""A cohort by Bulk Data export, and the patients whom that left incomplete."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fhir_adapter.bulk import BulkExport, ExportFile
from fhir_adapter.datatypes import objects
from fhir_adapter.errors import EhrError
from fhir_adapter.http import retrying
from fhir_adapter.pacing import Deadline
from sepsis_cds.fetching.cohort import Cohort
from sepsis_cds.fetching.folder import Folder
from sepsis_cds.files.documents import read_resources
from sepsis_engine.progress import Progress

_FIRST_WAIT, _LONGEST_WAIT = 1.0, 600.0
_MOST_FAILED_POLLS = 6
_RETRYING_SECONDS = 3600
_PATIENT = re.compile(r"Patient/([A-Za-z0-9._-]*[A-Za-z0-9_-])")


def export(
    bulk: BulkExport, cohort: Cohort, folder: Folder, progress: Progress, say: Callable[[str], None]
) -> None:
    """An export that has expired since the last run is begun again."""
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
    state.exported, state.patients = True, _incomplete(folder)
    folder.save()
    with suppress(EhrError):
        bulk.end(state.job or "")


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


def _incomplete(folder: Folder) -> list[str]:
    """Those whom the errors name or, if one names nobody, everyone."""
    named: list[list[str]] = [
        _PATIENT.findall(json.dumps(issue))
        for path in folder.exported(errors=True)
        for outcome in read_resources(path, [])
        for issue in objects(outcome.get("issue"))
        if issue.get("severity") in ("error", "fatal")
    ]
    if not all(named):
        resources = (each for path in folder.exported() for each in read_resources(path, []))
        named.append([str(r.get("id")) for r in resources if r["resourceType"] == "Patient"])
    return sorted({patient for own in named for patient in own})
