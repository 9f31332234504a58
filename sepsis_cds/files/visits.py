"""One Encounter with its patient's values: a stay to score, or a history to label."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import lru_cache
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from fhir_adapter.histories import history_of, time_in_hospital
from fhir_adapter.patients import Encounter, Patient
from sepsis_engine import HOUR, READABLE, Reading, from_seconds
from sepsis_engine.chart import Chart
from sepsis_engine.labels.history import LABELLED_FROM, History, Period
from sepsis_engine.stays import LOOK_BACK, Stay
from sepsis_engine.treatments import Treatment
from sepsis_engine.units import icu_contexts

NAMES = tuple(READABLE)
# A reading waits for its stay as 33 bytes: as objects, a million would fill the memory.
_FIELDS = ("time", "variable", "value", "known", "source", "encounter")
ROW = np.dtype({"names": _FIELDS, "formats": ("<f8", "i1", "<f8", "<f8", "<i4", "<i4")})
PACKED = Struct("<dbddii")

_FOR_LABELS = np.isin(NAMES, list(LABELLED_FROM))
_moment = lru_cache(maxsize=1024)(from_seconds)


@dataclass(frozen=True, eq=False)
class Visit:
    encounter: Encounter
    patient: Patient
    age: float | None
    start: datetime
    hours: int
    zone: tzinfo
    admission: Sequence[Encounter]
    """The whole first, then its parts. A stay in intensive care can be an Encounter of its own."""
    table: NDArray[np.void]
    """All of the patient's readings, in order of time."""
    encounter_ids: Sequence[str]
    """By the number that the table gives them."""
    treatments: Sequence[Treatment]

    @property
    def end(self) -> datetime:
        return self.start + self.hours * HOUR

    def rows(self, start: datetime, end: datetime) -> slice:
        time = self.table["time"]
        first = time.searchsorted((start - LOOK_BACK).timestamp())
        return slice(first, time.searchsorted(end.timestamp(), "right"))

    def stay(self) -> Stay:
        return Stay(
            id=self.encounter.id,
            admitted=self.start,
            hours=self.hours,
            age=self.age,
            sex=self.patient.sex,
            units=icu_contexts(self.encounter.arrivals, self.admission[0].start),
            arrivals=self.encounter.arrivals,
            patient=self.patient.id,
            race=self.patient.race,
            ethnicity=self.patient.ethnicity,
            chart=Chart.of(_readings(self.table[self.rows(self.start, self.end)])),
        )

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
        )


def _readings(table: NDArray[np.void]) -> Iterator[Reading]:
    for at, variable, value, known, source, _ in table.tolist():
        yield Reading(NAMES[variable], value, _moment(at), _moment(known), str(source))
