"""Joins readings and treatments to their Encounters, by patient and time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fhir_adapter.circumstances import Circumstances
from fhir_adapter.patients import Encounter, Patient, admission_of
from fhir_adapter.treatments import Treatments
from sepsis_cds.files.entries import Entry
from sepsis_cds.files.export import NEVER_HAPPENED, Export
from sepsis_cds.files.merges import survivors
from sepsis_cds.files.paths import Tally
from sepsis_cds.files.visits import PACKED, ROW, JoinedEncounter
from sepsis_engine import HOUR, from_seconds
from sepsis_engine.readings import CODES
from sepsis_engine.stays import age_on
from sepsis_engine.treatments import Treatment, TreatmentKind

LONGEST_STAY_HOURS = 366 * 24

_seconds = lru_cache(maxsize=1024)(datetime.timestamp)


class Join:
    """Reads all the results when it is made, and then gives the visits patient by patient."""

    def __init__(
        self,
        export: Export,
        tally: Tally,
        treatments: Treatments | None,
        circumstances: Circumstances,
    ) -> None:
        self._export, self._patients = export, export.patients()
        self._survivors = _survivors(self._patients)
        self._ids = list(export.encounters)
        self._numbers = {encounter_id: number for number, encounter_id in enumerate(self._ids)}
        self._rows: defaultdict[str, bytearray] = defaultdict(bytearray)
        for packed, left_out in export.map_entries(self._pack):
            tally.add(left_out)
            for patient_id, rows in packed.items():
                self._rows[patient_id] += rows
        self._encounters: defaultdict[str, list[Encounter]] = defaultdict(list)
        for each in export.encounters.values():
            if each.status in (*NEVER_HAPPENED, "planned"):
                tally.note("Encounters skipped as planned, cancelled or entered in error", each.id)
            else:
                self._encounters[self._survivors.get(each.patient_id, each.patient_id)].append(each)
        starts = {name: each.start for name, each in export.encounters.items()}
        self._circumstances = circumstances.by_patient(self._survivors, starts)
        self._baseline = circumstances.reader.rules.baseline
        self._treatments: defaultdict[str, list[Treatment]] = defaultdict(list)
        for patient_id, own in (treatments.by_patient() if treatments else {}).items():
            self._treatments[self._survivors.get(patient_id, patient_id)] += own

    def treatment_counts(self) -> Counter[TreatmentKind]:
        """Returns how many patients have each kind of treatment."""
        return Counter(kind for own in self._treatments.values() for kind in {t.kind for t in own})

    def patient_ids(self) -> list[str]:
        """Returns the patients in order of id, so that the order of the files does not matter."""
        return sorted(self._encounters.keys() | self._rows.keys())

    def visits(self, patient_ids: Iterable[str], tally: Tally) -> Iterator[JoinedEncounter]:
        for patient_id in patient_ids:
            table = _in_order(np.frombuffer(self._rows.get(patient_id, b""), ROW))
            used = np.zeros(len(table), np.bool_)
            for visit in self._visits(patient_id, table, tally):
                used[visit.rows(visit.start, visit.end)] = True
                used[visit.baseline_rows()] = True
                yield visit
            if unused := len(table) - int(used.sum()):
                why = (
                    "they fall outside every stay"
                    if patient_id in self._encounters
                    else "their patient has no Encounter"
                )
                tally.note(f"values left out because {why}", f"Patient/{patient_id}", unused)

    def _pack(self, entries: Iterable[Entry]) -> tuple[Mapping[str, bytearray], Tally]:
        """Returns the entries' values as each patient's packed rows, and what was left out."""
        packed, tally, pack = defaultdict[str, bytearray](bytearray), Tally(), PACKED.pack
        for name, patient_id, encounter_id, time, issued, (values, refusals, source) in entries:
            for refusal in refusals:
                tally.refuse(refusal, name)
            if not (values and time):
                continue
            number = self._numbers.get(encounter_id or "", -1)
            if not patient_id and number >= 0:
                patient_id = self._export.encounters[self._ids[number]].patient_id
            if not patient_id:
                tally.note("values left out because they name no patient", name, len(values))
                continue
            rows, at = packed[self._survivors.get(patient_id, patient_id)], _seconds(time)
            known = max(at, _seconds(issued)) if issued else at
            for value in values:
                rows += pack(at, CODES[value.variable], value.value, known, source, number)
        return packed, tally

    def _visits(
        self, patient_id: str, table: NDArray[np.void], tally: Tally
    ) -> Iterator[JoinedEncounter]:
        encounters = self._encounters.get(patient_id, [])
        patient = self._patients.get(patient_id) or Patient(id=patient_id)
        for each in sorted(encounters, key=lambda e: (e.start.timestamp() if e.start else 0, e.id)):
            own = table["encounter"] == self._numbers[each.id]
            if not (span := _span(each, encounters, table["time"], own, tally)):
                continue
            birth = patient.birth_date
            age = (
                age_on(span[0].date(), birth) if birth else self._export.extracts.ages.get(each.id)
            )
            if age is None:
                what = "stays with no age, for want of a Patient with a birth date"
                tally.note(what, each.id)
            admission = admission_of(each, encounters)
            yield JoinedEncounter(
                encounter=each,
                patient=patient,
                age=age,
                start=span[0],
                hours=span[1],
                zone=self._export.offsets[each.id],
                admission=admission,
                table=table,
                encounter_ids=self._ids,
                treatments=self._treatments.get(patient_id, ()),
                circumstances=self._circumstances.get(patient_id, ()),
                baseline=self._baseline,
                patient_numbers=self._export.numbers_of(each.patient_id),
            )


def _in_order(table: NDArray[np.void]) -> NDArray[np.void]:
    """Returns a patient's rows sorted by time, with each repeated row only once."""
    table = table[np.lexsort([table[name] for name in ("known", "source", "variable", "time")])]
    same = ("time", "variable", "value", "source")
    differs = np.any([table[name][1:] != table[name][:-1] for name in same], axis=0)
    return np.compress(np.concatenate([[True], differs])[: len(table)], table)


def _survivors(patients: Mapping[str, Patient]) -> dict[str, str]:
    """Maps each merged patient's id to the id of the patient who now has their record."""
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
    """Returns an Encounter's start and its number of hours, or None if it cannot be scored.

    `time` holds the times of the patient's readings, and `own` marks those that name the Encounter.
    """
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
