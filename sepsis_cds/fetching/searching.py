"""Fetches a cohort patient by patient. Each patient's record is kept whole or not at all."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from fhir_adapter.datatypes import Resource
from fhir_adapter.ehr import Ehr
from fhir_adapter.errors import EhrError
from fhir_adapter.mapping import CodeMap
from fhir_adapter.pacing import Deadline
from fhir_adapter.patients import read_encounter
from fhir_adapter.records import Record, reference_to, references_in
from fhir_adapter.treatments import withheld_medications
from sepsis_cds.fetching.cohort import BY_MRN, FetchRequest
from sepsis_cds.fetching.folder import Folder
from sepsis_engine import HOUR
from sepsis_engine.progress import Progress

_AT_ONCE = 4
_PATIENT_SECONDS = 600
_OF_ONE_PATIENT = ("forbidden", "not_found", "no_such_mrn", "bad_id", "merged")
_MOST_FAILURES_IN_A_ROW = 20


@dataclass
class Searched:
    fetched: int = 0
    refused: dict[str, EhrError] = field(default_factory=dict)
    """These patients cannot be fetched, and asking again would not help."""
    failed: dict[str, EhrError] = field(default_factory=dict)


def search(
    ehr: Ehr, cohort: FetchRequest, folder: Folder, names: Sequence[str], progress: Progress
) -> Searched:
    wanted = [name for name in names if not folder.of_patient(name).exists()]
    found, in_a_row = Searched(len(names) - len(wanted)), 0
    codes, pool = CodeMap.load(ehr.config.mapping_csv), ThreadPoolExecutor(_AT_ONCE)
    try:
        jobs = [pool.submit(_fetch, ehr, codes, cohort, folder, name) for name in wanted]
        for number in progress(range(len(wanted)), "Fetching"):
            try:
                jobs[number].result()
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


def _fetch(ehr: Ehr, codes: CodeMap, cohort: FetchRequest, folder: Folder, name: str) -> None:
    if (types := folder.state.missing_types.get(name)) is None:
        patient_id, record = _whole_record(ehr, codes, cohort, name)
    else:
        patient_id, record = name, _rest_of_record(ehr, codes, cohort, name, types)
    resources = record.resources
    if record.lacking(ehr.config):
        resources.append(withheld_medications(patient_id))
    withheld = references_in(resources) - set(map(reference_to, resources))
    withheld |= {f"{kind}/{patient_id}" for kind in record.withheld}
    folder.write(folder.of_patient(name), resources, withheld)


def _whole_record(ehr: Ehr, codes: CodeMap, cohort: FetchRequest, name: str) -> tuple[str, Record]:
    """Return the patient's FHIR id and everything that the cohort needs of them."""
    mrn = name.removeprefix(BY_MRN)
    asked = name if mrn == name else ehr.patient_known_as(ehr.config.mrn_system, mrn)
    patient_id = ehr.patient(asked).id
    person = ehr.client.read("Patient", patient_id, ehr.deadline())
    visits = ehr.client.search_chart("Encounter", patient_id, [], ehr.deadline()).whole()
    visits = [each for each in visits if cohort.includes(each, ehr.config)]
    record = Record()
    if visits:
        record = ehr.record(patient_id, cohort.values_since, _until(ehr, cohort, visits))
        record.resources += _baseline_results(ehr, codes, cohort, patient_id)
    record.resources[:0] = [person, *visits, *ehr.referred_to(visits)]
    return patient_id, record


def _rest_of_record(
    ehr: Ehr, codes: CodeMap, cohort: FetchRequest, patient_id: str, types: Sequence[str]
) -> Record:
    """Return what an export does not hold of a patient whom it covers."""
    deadline = Deadline(_PATIENT_SECONDS)
    record = ehr.records.treatments(patient_id, cohort.values_since, deadline, types)
    record.resources += ehr.referred_to(record.resources)
    record.resources += _baseline_results(ehr, codes, cohort, patient_id)
    return record


def _baseline_results(
    ehr: Ehr, codes: CodeMap, cohort: FetchRequest, patient_id: str
) -> list[Resource]:
    """Return the results from before the cohort's own values begin that give a baseline."""
    if not cohort.since:
        return []
    return ehr.past.earlier_results(patient_id, cohort.since, codes, ehr.deadline())


def _until(ehr: Ehr, cohort: FetchRequest, visits: list[Resource]) -> datetime | None:
    ends = [
        found.end if found else None
        for found in (read_encounter(v, ehr.config.zone) for v in visits)
    ]
    return max(filter(None, ends)) + HOUR if cohort.until and all(ends) else None
