"""Encounters become stays, and readings join them by patient and time."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from fhir_adapter.patients import Encounter, Patient
from sepsis_cds.files.export import NEVER_HAPPENED, Export
from sepsis_cds.files.paths import Tally
from sepsis_engine import HOUR, READABLE, Reading, from_seconds
from sepsis_engine.chart import Chart
from sepsis_engine.stays import LOOK_BACK, Stay, age_on
from sepsis_engine.units import icu_contexts

LONGEST_STAY_HOURS = 366 * 24

_NAMES = tuple(READABLE)
_INDEX = {name: index for index, name in enumerate(_NAMES)}
# A reading waits for its stay as six doubles: as objects, a million would fill the memory.
_FIELDS = ("variable", "value", "time", "known", "source", "encounter")
_ROW = np.dtype([(name, np.float64) for name in _FIELDS])


def join_stays(export: Export, tally: Tally) -> Iterator[Stay]:
    """Patient by patient, in order of id, so the order of the files does not matter."""
    patients, encounters = export.patients(), export.encounters()
    survivors = _survivors(patients)
    numbers = {encounter_id: number for number, encounter_id in enumerate(encounters)}
    rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for source, result in enumerate(export.results()):
        for refusal in result.refusals:
            tally.refuse(refusal, result.id)
        encounter = encounters.get(result.encounter_id or "")
        patient_id = result.patient_id or (encounter.patient_id if encounter else None)
        origin = (source, numbers[encounter.id] if encounter else -1)
        for r in result.readings():
            if patient_id is None:
                tally.note("values left out because they name no patient", result.id)
                continue
            row = (_INDEX[r.variable], r.value, r.time.timestamp(), r.known.timestamp(), *origin)
            rows[survivors.get(patient_id, patient_id)].extend(row)

    visits: defaultdict[str, list[Encounter]] = defaultdict(list)
    for encounter in encounters.values():
        if encounter.status in (*NEVER_HAPPENED, "planned"):
            tally.note("Encounters skipped as planned, cancelled or entered in error", encounter.id)
        else:
            visits[survivors.get(encounter.patient_id, encounter.patient_id)].append(encounter)

    for patient_id in sorted(visits.keys() | rows.keys()):
        table = np.frombuffer(rows.pop(patient_id, array("d")), _ROW)
        if patient_id in visits:
            yield from _stays(patients.get(patient_id), visits[patient_id], table, numbers, tally)
        else:
            what = "values left out because their patient has no Encounter"
            tally.note(what, f"Patient/{patient_id}", len(table))


def _survivors(patients: Mapping[str, Patient]) -> dict[str, str]:
    """Where the record of each merged patient now is."""
    moved = {old: patient.id for patient in patients.values() for old in patient.replaces}
    moved |= {p.id: p.replaced_by for p in patients.values() if p.replaced_by}
    survivors = {}
    for old in moved:
        trail = [old]
        while trail[-1] in moved and moved[trail[-1]] not in trail:
            trail.append(moved[trail[-1]])
        # Links that run in a circle name no survivor.
        survivors[old] = old if trail[-1] in moved else trail[-1]
    return survivors


def _stays(
    patient: Patient | None,
    visits: list[Encounter],
    table: NDArray[np.void],
    numbers: Mapping[str, int],
    tally: Tally,
) -> Iterator[Stay]:
    time = table["time"]
    used = np.zeros(len(table), np.bool_)
    birth = patient.birth_date if patient else None
    for visit in sorted(visits, key=lambda e: (e.start.timestamp() if e.start else 0, e.id)):
        own = table["encounter"] == numbers[visit.id]
        span = _span(visit, visits, time, own, tally)
        if span is None:
            continue
        start, hours = span
        inside = time >= (start - LOOK_BACK).timestamp()
        inside &= time <= (start + hours * HOUR).timestamp()
        used |= inside
        # A stay in intensive care can be an Encounter of its own, within the admission.
        whole = next((other for other in visits if other.id == visit.part_of), visit)
        if birth is None:
            tally.note("stays with no age, for want of a Patient with a birth date", visit.id)
        yield Stay(
            id=visit.id,
            admitted=start,
            hours=hours,
            age=age_on(start.date(), birth) if birth else None,
            sex=patient.sex if patient else None,
            units=icu_contexts(visit.arrivals, whole.start),
            arrivals=visit.arrivals,
            patient=patient.id if patient else visit.patient_id,
            chart=Chart.of(
                Reading(
                    _NAMES[int(variable)], value, from_seconds(at), from_seconds(known), str(source)
                )
                for variable, value, at, known, source, _ in table[inside].tolist()
            ),
        )
    if unused := len(table) - int(used.sum()):
        what = "values left out because they fall outside every stay"
        tally.note(what, f"Patient/{visits[0].patient_id}", unused)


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
