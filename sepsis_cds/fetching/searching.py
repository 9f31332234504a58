"""A cohort patient by patient. Each is kept whole or not at all."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from pydantic_core import to_json

from fhir_adapter.datatypes import Resource
from fhir_adapter.ehr import Ehr
from fhir_adapter.errors import EhrError
from fhir_adapter.mapping import CodeMap
from fhir_adapter.patients import read_encounter
from fhir_adapter.records import Record
from fhir_adapter.treatments import withheld_medications
from sepsis_cds.fetching.cohort import BY_MRN, Cohort
from sepsis_cds.fetching.folder import Folder
from sepsis_engine import HOUR
from sepsis_engine.progress import Progress

_AT_ONCE = 4
_OF_ONE_PATIENT = ("forbidden", "not_found", "no_such_mrn", "bad_id", "merged")
_MOST_FAILURES_IN_A_ROW = 20


@dataclass
class Searched:
    fetched: int = 0
    refused: dict[str, EhrError] = field(default_factory=dict)
    """Asking again would not help."""
    failed: dict[str, EhrError] = field(default_factory=dict)
    withheld: Counter[str] = field(default_factory=Counter)
    """For each type of resource, the patients for whom the EHR would not search it."""


def search(
    ehr: Ehr, cohort: Cohort, folder: Folder, names: Sequence[str], progress: Progress
) -> Searched:
    wanted = [name for name in names if not folder.of_patient(name).exists()]
    found, in_a_row = Searched(len(names) - len(wanted)), 0
    codes, pool = CodeMap.load(ehr.config.mapping_csv), ThreadPoolExecutor(_AT_ONCE)
    try:
        jobs = [pool.submit(_fetch, ehr, codes, cohort, folder, name) for name in wanted]
        for number in progress(range(len(wanted)), "Fetching"):
            try:
                found.withheld.update(jobs[number].result())
                found.fetched, in_a_row = found.fetched + 1, 0
            except EhrError as error:
                if error.kind in _OF_ONE_PATIENT:
                    found.refused[wanted[number]] = error
                    continue
                found.failed[wanted[number]], in_a_row = error, in_a_row + 1
                if in_a_row >= _MOST_FAILURES_IN_A_ROW:
                    raise
    finally:
        pool.shutdown(cancel_futures=True)
    return found


def _fetch(ehr: Ehr, codes: CodeMap, cohort: Cohort, folder: Folder, name: str) -> set[str]:
    mrn = name.removeprefix(BY_MRN)
    asked = name if mrn == name else ehr.patient_known_as(ehr.config.mrn_system, mrn)
    patient_id = ehr.patient(asked).id
    person = ehr.client.read("Patient", patient_id, ehr.deadline())
    visits = ehr.client.search_chart("Encounter", patient_id, [], ehr.deadline()).whole()
    visits = [each for each in visits if cohort.includes(each, ehr.config)]
    record = Record()
    if visits:
        record = ehr.record(patient_id, cohort.values_since, _until(ehr, cohort, visits))
    if visits and cohort.since:
        # These are from before the cohort's own values begin, and give the patient's baseline.
        record.resources += ehr.past.earlier_results(
            patient_id, cohort.since, codes, ehr.deadline()
        )
    resources = [person, *visits, *ehr.referred_to(visits), *record.resources]
    resources += [withheld_medications(patient_id)] if record.lacking else []
    with folder.writing(folder.of_patient(name)) as file:
        file.writelines(to_json(resource) + b"\n" for resource in resources)
    return record.withheld


def _until(ehr: Ehr, cohort: Cohort, visits: list[Resource]) -> datetime | None:
    ends = [
        found.end if found else None
        for found in (read_encounter(v, ehr.config.zone) for v in visits)
    ]
    return max(filter(None, ends)) + HOUR if cohort.until and all(ends) else None
