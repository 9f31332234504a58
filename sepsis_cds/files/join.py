"""Readings and treatments join their Encounters, by patient and time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fhir_adapter.circumstances import Circumstances
from fhir_adapter.patients import Encounter, Patient, admission_of
from fhir_adapter.results import Result
from fhir_adapter.treatments import Treatments
from sepsis_cds.files.export import NEVER_HAPPENED, Export
from sepsis_cds.files.merges import survivors
from sepsis_cds.files.paths import Tally
from sepsis_cds.files.visits import NAMES, PACKED, ROW, Visit
from sepsis_engine import HOUR, from_seconds
from sepsis_engine.stays import age_on
from sepsis_engine.treatments import Treatment

LONGEST_STAY_HOURS = 366 * 24

_INDEX = {name: index for index, name in enumerate(NAMES)}
_seconds = lru_cache(maxsize=1024)(datetime.timestamp)


class Join:
    """Reads all the results when it is made."""

    def __init__(
        self,
        export: Export,
        tally: Tally,
        treatments: Treatments | None,
        circumstances: Circumstances,
    ) -> None:
        self._export, self._tally, self._patients = export, tally, export.patients()
        self._survivors = _survivors(self._patients)
        self._ids = list(export.encounters)
        self._numbers = {encounter_id: number for number, encounter_id in enumerate(self._ids)}
        self._rows: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._add(enumerate(export.results()))
        # A row that a query gave twice has the same source both times, and so counts once.
        self._add((-(hash(row.values) % 2**31), row) for row in export.rows())
        starts = {name: each.start for name, each in export.encounters.items()}
        self._circumstances = circumstances.by_patient(self._survivors, starts)
        self._baseline = circumstances.reader.rules.baseline
        self._treatments: defaultdict[str, list[Treatment]] = defaultdict(list)
        for patient_id, own in (treatments.by_patient() if treatments else {}).items():
            self._treatments[self._survivors.get(patient_id, patient_id)] += own
        self.records = Counter(
            k for own in self._treatments.values() for k in {t.kind for t in own}
        )
        """How many patients have each kind of treatment."""

    def visits(self) -> Iterator[Visit]:
        """Patient by patient, in order of id, so the order of the files does not matter."""
        encounters: defaultdict[str, list[Encounter]] = defaultdict(list)
        for each in self._export.encounters.values():
            if each.status in (*NEVER_HAPPENED, "planned"):
                what = "Encounters skipped as planned, cancelled or entered in error"
                self._tally.note(what, each.id)
            else:
                encounters[self._survivors.get(each.patient_id, each.patient_id)].append(each)

        for patient_id in sorted(encounters.keys() | self._rows.keys()):
            table = _in_order(np.frombuffer(self._rows.pop(patient_id, b""), ROW))
            used = np.zeros(len(table), np.bool_)
            for visit in self._visits(patient_id, encounters.get(patient_id, []), table):
                used[visit.rows(visit.start, visit.end)] = True
                used[visit.baseline_rows()] = True
                yield visit
            if unused := len(table) - int(used.sum()):
                why = (
                    "they fall outside every stay"
                    if patient_id in encounters
                    else "their patient has no Encounter"
                )
                self._tally.note(f"values left out because {why}", f"Patient/{patient_id}", unused)

    def _add(self, results: Iterable[tuple[int, Result]]) -> None:
        for source, result in results:
            for refusal in result.refusals:
                self._tally.refuse(refusal, result.id)
            if not (result.values and result.time):
                continue
            number = self._numbers.get(result.encounter_id or "", -1)
            patient_id = result.patient_id
            if not patient_id and number >= 0:
                patient_id = self._export.encounters[self._ids[number]].patient_id
            if not patient_id:
                what = "values left out because they name no patient"
                self._tally.note(what, result.id, len(result.values))
                continue
            rows, at = (
                self._rows[self._survivors.get(patient_id, patient_id)],
                _seconds(result.time),
            )
            known = max(at, _seconds(result.issued)) if result.issued else at
            for value in result.values:
                rows += PACKED.pack(at, _INDEX[value.variable], value.value, known, source, number)

    def _visits(
        self, patient_id: str, encounters: list[Encounter], table: NDArray[np.void]
    ) -> Iterator[Visit]:
        patient = self._patients.get(patient_id) or Patient(id=patient_id)
        for each in sorted(encounters, key=lambda e: (e.start.timestamp() if e.start else 0, e.id)):
            own = table["encounter"] == self._numbers[each.id]
            if not (span := _span(each, encounters, table["time"], own, self._tally)):
                continue
            birth = patient.birth_date
            age = (
                age_on(span[0].date(), birth) if birth else self._export.extracts.ages.get(each.id)
            )
            if age is None:
                what = "stays with no age, for want of a Patient with a birth date"
                self._tally.note(what, each.id)
            admission = admission_of(each, encounters)
            yield Visit(
                *(each, patient, age, *span, self._export.offsets[each.id], admission),
                *(table, self._ids, self._treatments.get(patient_id, ())),
                *(self._circumstances.get(patient_id, ()), self._baseline),
            )


def _in_order(table: NDArray[np.void]) -> NDArray[np.void]:
    """By time, and without copies."""
    table = table[np.lexsort([table[name] for name in ("known", "source", "variable", "time")])]
    same = ("time", "variable", "value", "source")
    differs = np.any([table[name][1:] != table[name][:-1] for name in same], axis=0)
    return np.compress(np.concatenate([[True], differs])[: len(table)], table)


def _survivors(patients: Mapping[str, Patient]) -> dict[str, str]:
    """Where the record of each merged patient now is."""
    moved = {old: patient.id for patient in patients.values() for old in patient.replaces}
    moved |= {p.id: p.replaced_by for p in patients.values() if p.replaced_by}
    return survivors(moved)


def _span(
    visit: Encounter,
    visits: list[Encounter],
    time: NDArray[np.float64],
    own: NDArray[np.bool_],
    tally: Tally,
) -> tuple[datetime, int] | None:
    """The start and the number of hours. `own` marks the readings that name this Encounter."""
    start, end = visit.start, visit.end
    if start is None:
        if not own.any():
            tally.note("Encounters skipped for having no start and no values", visit.id)
            return None
        tally.note("Encounters with no start, scored from their first value", visit.id)
        start = from_seconds(time[own].min())
    if end is None:
        tally.note("Encounters with no end, scored up to their last value", visit.id)
        later = (e.start for e in visits if e.start and e.start > start and e.part_of != visit.id)
        before_next = time < min((moment.timestamp() for moment in later), default=math.inf)
        end = from_seconds(time[own | before_next].max(initial=start.timestamp()))
    if end < start:
        tally.note("Encounters skipped for ending before they start", visit.id)
        return None
    hours = max(math.ceil((end - start) / HOUR), 1)
    if hours > LONGEST_STAY_HOURS:
        tally.note("Encounters of over a year, scored for the first year only", visit.id)
    return start, min(hours, LONGEST_STAY_HOURS)
