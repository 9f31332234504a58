"""The simulated hospital's charts, and the things that happen to them."""

import threading
from collections.abc import Iterable
from datetime import datetime, timedelta

from fhir_adapter.datatypes import LOINC
from fhir_adapter.mapping import CodeMap
from sepsis_cds.demo.ehr.dialect import Dialect
from sepsis_cds.demo.ehr.records import (
    Admission,
    ChartedResult,
    PatientRecord,
    PlacedOrder,
    Resource,
    Results,
)
from sepsis_cds.demo.ward import SimulatedPatient
from sepsis_engine.clock import Clock
from sepsis_engine.orders import ORDERS
from sepsis_engine.readings import Reading
from sepsis_engine.variables import VARIABLES

_ENTRIES_PER_PATIENT = 1_000_000


class Hospital:
    def __init__(self, patients: Iterable[SimulatedPatient], clock: Clock, epic: bool) -> None:
        self.clock = clock
        self.dialect = Dialect(epic)
        self.lock = threading.RLock()
        self.records: dict[str, PatientRecord] = {}
        self.results: dict[str, Results] = {}
        self.written: list[Resource] = []
        """What clients have filed."""
        self._by_number: list[PatientRecord] = []
        for patient in patients:
            self.admit(patient)

    def admit(self, patient: SimulatedPatient) -> None:
        """With an id that is already known, this is a readmission."""
        with self.lock:
            if record := self.records.get(patient.id):
                self.discharge(patient.id)
                record.patient = patient
                self.results[patient.id].add(patient.readings)
            else:
                record = self.records[patient.id] = PatientRecord(len(self._by_number), patient)
                self._by_number.append(record)
                first = record.number * _ENTRIES_PER_PATIENT
                self.results[patient.id] = Results(first, patient.readings)
            place = (patient.unit, patient.bed, patient.admitted)
            record.admissions.append(Admission(patient.admitted, [place]))
            record.medications += patient.medications

    def discharge(self, patient_id: str) -> None:
        with self.lock:
            if admission := self.records[patient_id].admission(self.clock()):
                admission.end = self.clock()

    def transfer(self, patient_id: str, unit: str, bed: str = "Bed 1") -> None:
        with self.lock:
            self.records[patient_id].admissions[-1].places.append((unit, bed, self.clock()))

    def merge(self, old: str, survivor: str) -> None:
        """Results and orders move to the survivor, as does the admission if it has none."""
        with self.lock:
            gone, kept = self.records[old], self.records[survivor]
            gone.replaced_by = survivor
            kept.replaces.append(old)
            self.results[survivor].take_over(self.results[old])
            kept.lab_orders += gone.lab_orders
            kept.medications += gone.medications
            if not kept.admission(self.clock()):
                kept.admissions += gone.admissions
            gone.admissions, gone.lab_orders, gone.medications = [], [], []

    def add(
        self,
        patient_id: str,
        variable: str,
        value: float,
        time: datetime,
        issued: datetime | None = None,
    ) -> str:
        """Returns the Observation's id. By default it is issued now, or at `time` if later."""
        with self.lock:
            reading = Reading(variable, value, time, max(time, issued or self.clock()))
            return self.dialect.observation_id(self.results[patient_id].add([reading])[0].number)

    def add_resource(self, patient_id: str, resource: Resource) -> None:
        """Serves a resource as it is, but for its subject. `truth` leaves it out."""
        with self.lock:
            subject = {"reference": f"Patient/{patient_id}"}
            self.records[patient_id].verbatim.append(resource | {"subject": subject})

    def correct(self, observation_id: str, value: float) -> None:
        """Issues it again. Of a blood pressure, the systolic is what changes."""
        with self.lock:
            entry = self._entry(observation_id)[1]
            known = max(entry.time, self.clock())
            first, *rest = (reading._replace(known=known) for reading in entry.readings)
            entry.readings, entry.status = (first._replace(value=value), *rest), "corrected"

    def retract(self, observation_id: str) -> None:
        with self.lock:
            self._entry(observation_id)[1].status = "entered-in-error"

    def vanish(self, observation_id: str) -> None:
        """Deletes it without a trace."""
        with self.lock:
            record, entry = self._entry(observation_id)
            self.results[record.patient.id].entries.remove(entry)

    def order_lab(
        self,
        patient_id: str,
        loinc: str,
        display: str,
        turnaround: timedelta | None = timedelta(minutes=45),
    ) -> None:
        """The sample is taken now. The order stays active until its results are issued, if ever."""
        with self.lock:
            record, now = self.records[patient_id], self.clock()
            values = record.patient.results(_yields(loinc), now)
            resulted = now + turnaround if values and turnaround is not None else None
            record.lab_orders.append(PlacedOrder(loinc, display, now, resulted))
            if resulted:
                readings = (Reading(name, value, now, resulted) for name, value in values.items())
                self.results[patient_id].add(readings)

    def start_medication(self, patient_id: str, name: str) -> None:
        with self.lock:
            self.records[patient_id].medications.append((name, self.clock()))

    def truth(self, patient_id: str) -> list[Reading]:
        """What a faultless reader would hold now. Each source is an Observation's id."""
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

    def _entry(self, observation_id: str) -> tuple[PatientRecord, ChartedResult]:
        if found := self.find(observation_id):
            return found
        raise KeyError(observation_id)


def _yields(loinc: str) -> tuple[str, ...]:
    for order in ORDERS.values():
        if order.loinc == loinc:
            return order.yields
    variable = CodeMap.load().variable_of(f"{LOINC}|{loinc}")
    return (variable,) if variable and variable in VARIABLES else ()
