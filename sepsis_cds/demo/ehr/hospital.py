"""The simulated hospital's charts, and the things that happen to them."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from fhir_adapter.datatypes import LOINC, Resource
from fhir_adapter.mapping import CodeMap
from sepsis_cds.demo.ehr.dialect import Dialect
from sepsis_cds.demo.ehr.records import (
    Admission,
    ChartedResult,
    ChartedResults,
    PatientRecord,
    PlacedOrder,
)
from sepsis_cds.demo.ward import Dose, SimulatedPatient
from sepsis_engine import VARIABLES, Clock, Reading
from sepsis_engine.orders import ORDERS

_ENTRIES_PER_PATIENT = 1_000_000


class Hospital:
    def __init__(
        self, patients: Iterable[SimulatedPatient], clock: Clock, dialect: Dialect
    ) -> None:
        self.clock = clock
        self.dialect = dialect
        self.lock = threading.RLock()
        self.records: dict[str, PatientRecord] = {}
        self.results: dict[str, ChartedResults] = {}
        self.written: list[Resource] = []
        """The resources that clients have created."""
        self._by_number: list[PatientRecord] = []
        for patient in patients:
            self.admit(patient)

    def admit(self, patient: SimulatedPatient) -> None:
        """Admits a patient or, if their id is already known, readmits them."""
        with self.lock:
            if record := self.records.get(patient.id):
                self.discharge(patient.id)
                record.patient = patient
                self.results[patient.id].add(patient.readings)
            else:
                record = self.records[patient.id] = PatientRecord(len(self._by_number), patient)
                self._by_number.append(record)
                self.results[patient.id] = self._results(record)
            place = (patient.unit, patient.bed, patient.admitted)
            record.admissions.append(Admission(patient.admitted, [place]))
            record.medications += patient.medications
            record.cultures += patient.cultures
            record.doses += patient.doses

    def _results(self, record: PatientRecord) -> ChartedResults:
        """Creates a patient's results so that no id of a past run goes to another Observation."""
        patient, number_of = record.patient, self.dialect.observation_number
        first = record.number * _ENTRIES_PER_PATIENT
        used = ((number_of(name) or 0) % _ENTRIES_PER_PATIENT for name in patient.used_ids)
        together = defaultdict(list)
        for reading in sorted(patient.charted, key=lambda reading: -reading.value):
            together[number_of(reading.source)].append(reading)
        earlier = [ChartedResult(n, own[0].time, tuple(own)) for n, own in together.items() if n]
        return ChartedResults(first + max(used, default=0), patient.readings, earlier)

    def start_medication(self, patient_id: str, name: str) -> None:
        with self.lock:
            self.records[patient_id].medications.append((name, self.clock()))

    def give(self, patient_id: str, name: str, by_line: bool = False) -> None:
        with self.lock:
            self.records[patient_id].doses.append(Dose(name, self.clock(), by_line))

    def draw_cultures(self, patient_id: str) -> None:
        with self.lock:
            self.records[patient_id].cultures.append(self.clock())

    def discharge(self, patient_id: str, died: bool = False) -> None:
        with self.lock:
            if admission := self.records[patient_id].admission(self.clock()):
                admission.end, admission.died = self.clock(), died

    def order_lab(
        self,
        patient_id: str,
        loinc: str,
        display: str,
        turnaround: timedelta | None = timedelta(minutes=45),
    ) -> None:
        """Orders a lab test, whose sample is taken now and whose results come after `turnaround`.

        The order stays active until then, or for ever if `turnaround` is None.
        """
        with self.lock:
            record, now = self.records[patient_id], self.clock()
            values = record.patient.results(_yields(loinc), now)
            resulted = now + turnaround if values and turnaround is not None else None
            record.lab_orders.append(PlacedOrder(loinc, display, now, resulted))
            if resulted:
                readings = (Reading(name, value, now, resulted) for name, value in values.items())
                self.results[patient_id].add(readings)

    def truth(self, patient_id: str) -> list[Reading]:
        """Returns the readings that a faultless reader would hold now, by Observation id."""
        with self.lock:
            return [
                reading._replace(source=self.dialect.observation_id(entry.number))
                for entry in self.results[patient_id].issued(self.clock())
                if entry.status != "entered-in-error"
                for reading in entry.readings
            ]

    def find(self, observation_id: str) -> tuple[PatientRecord, ChartedResult] | None:
        number = self.dialect.observation_number(observation_id)
        if number is None or number // _ENTRIES_PER_PATIENT >= len(self._by_number):
            return None
        record = self.survivor(self._by_number[number // _ENTRIES_PER_PATIENT])
        entries = self.results[record.patient.id].entries
        return next(((record, entry) for entry in entries if entry.number == number), None)

    def survivor(self, record: PatientRecord) -> PatientRecord:
        return self.survivor(self.records[record.replaced_by]) if record.replaced_by else record


def _yields(loinc: str) -> tuple[str, ...]:
    for order in ORDERS.values():
        if order.loinc == loinc:
            return order.yields
    variable = CodeMap.load().variable_of(f"{LOINC}|{loinc}")
    return (variable,) if variable and variable in VARIABLES else ()
