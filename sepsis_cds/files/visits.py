"""Holds one Encounter with its patient's values, to give a stay or a history to label."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fhir_adapter.circumstances import DatedCircumstance, history_at
from fhir_adapter.histories import history_of, time_in_hospital
from fhir_adapter.history_rules import BaselineRule
from fhir_adapter.patients import Encounter, Patient
from sepsis_cds.files.reader import EncounterFacts
from sepsis_engine import HOUR, Reading
from sepsis_engine.chart import Chart, readings_of
from sepsis_engine.labels.history import LABELLED_FROM, History, Period
from sepsis_engine.medical_history import MedicalHistory
from sepsis_engine.readings import CODES, NAMED
from sepsis_engine.stays import LOOK_BACK, Changes, Stay
from sepsis_engine.treatments import Treatment
from sepsis_engine.units import KindOf

# A reading waits for its stay as 33 bytes: as objects, a million would fill the memory.
_FIELDS = ("time", "variable", "value", "known", "source", "encounter")
ROW = np.dtype({"names": _FIELDS, "formats": ("<f8", "i1", "<f8", "<f8", "<i4", "<i4")})
PACKED = Struct("<dbddii")

_FOR_LABELS = np.isin(NAMED, list(LABELLED_FROM))


@dataclass(frozen=True, eq=False)
class JoinedEncounter:
    encounter: Encounter
    patient: Patient
    age: float | None
    start: datetime
    hours: int
    zone: tzinfo
    admission: Sequence[Encounter]
    """These are the admission's Encounters: the whole first, then parts such as an ICU stay."""
    table: NDArray[np.void]
    """This holds all of the patient's readings, in order of time."""
    encounter_ids: Sequence[str]
    """This gives the Encounter's id for each number in the table's `encounter` column."""
    treatments: Sequence[Treatment]
    circumstances: Sequence[DatedCircumstance]
    baseline: BaselineRule
    patient_numbers: frozenset[str]

    @property
    def end(self) -> datetime:
        return self.start + self.hours * HOUR

    def rows(self, start: datetime, end: datetime) -> slice:
        time = self.table["time"]
        first = time.searchsorted((start - LOOK_BACK).timestamp())
        return slice(first, time.searchsorted(end.timestamp(), "right"))

    def baseline_rows(self) -> NDArray[np.intp]:
        """Returns the rows of the results that could set a baseline or improve on one."""
        since, until = (edge.timestamp() for edge in self.baseline.period(self._admitted))
        first, last, end = self.table["time"].searchsorted([since, until, self.end.timestamp()])
        if first >= last:
            return np.arange(0)
        variables = self.table["variable"]
        wanted = {CODES[name] for name in self.baseline.variables} & {*variables[first:last]}
        return np.arange(first, end)[np.isin(variables[first:end], list(wanted))]

    @property
    def _admitted(self) -> datetime:
        return self.admission[0].start or self.start

    def _histories(self) -> Changes[MedicalHistory]:
        dated, earlier = self.circumstances, self.table[self.baseline_rows()]
        if not (dated or len(earlier)):
            return ()
        results = _readings(earlier)
        edges = {at for each in dated for at in (each.start, each.end) if at}
        edges |= {max(each.time, each.known or each.time) for each in results}

        def history(at: datetime) -> MedicalHistory:
            known = (each for each in results if max(each.time, each.known or each.time) <= at)
            return history_at(dated, self.baseline.of(known, self._admitted), at, self._admitted)

        moments = [self.start, *sorted(at for at in edges if self.start < at <= self.end)]
        return [(at, history(at)) for at in moments]

    def stay(self, kind_of: KindOf) -> Stay:
        return Stay(
            id=self.encounter.id,
            admitted=self.start,
            hours=self.hours,
            age=self.age,
            sex=self.patient.sex,
            units=self.encounter.unit_contexts(self.admission[0].start, kind_of),
            histories=self._histories(),
            arrivals=self.encounter.arrivals,
            hospital=self.encounter.hospital or "",
            patient=self.patient.id,
            race=self.patient.race,
            ethnicity=self.patient.ethnicity,
            chart=Chart.of_columns(*_columns(self.table[self.rows(self.start, self.end)])),
        )

    def facts(self) -> EncounterFacts:
        own = self.encounter
        units = frozenset(unit for unit, _ in own.arrivals)
        numbers = frozenset(own.numbers)
        return EncounterFacts(self.patient.id, numbers, own.class_code, self.patient_numbers, units)

    def history(self) -> History:
        period = Period(self.start, self.encounter.end or self.end)
        in_hospital = time_in_hospital(self.admission, *period)
        table = self.table[self.rows(*in_hospital)]
        table = table[_FOR_LABELS[table["variable"]]]
        readings: defaultdict[str | None, list[Reading]] = defaultdict(list)
        for number, reading in zip(table["encounter"].tolist(), _readings(table), strict=True):
            readings[self.encounter_ids[number] if number >= 0 else None].append(reading)
        return history_of(
            self.encounter,
            period,
            self.admission,
            in_hospital,
            self.zone,
            readings,
            self.treatments,
            sex=self.patient.sex,
        )


def _columns(table: NDArray[np.void]) -> list[NDArray[Any]]:
    return [table[name] for name in ("variable", "value", "time", "known", "source")]


def _readings(table: NDArray[np.void]) -> list[Reading]:
    return readings_of(*_columns(table))
