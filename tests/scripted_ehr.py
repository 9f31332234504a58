"""The demo's simulated EHR, with the means to make things happen in it."""

from datetime import datetime

from fhir_adapter.datatypes import Resource
from sepsis_cds.demo.ehr import SimulatedEhr
from sepsis_cds.demo.ehr.records import Admission, ChartedResult, PatientRecord
from sepsis_engine.readings import Reading


class ScriptedEhr(SimulatedEhr):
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
            kept.doses += gone.doses
            if not kept.admission(self.clock()):
                kept.admissions += gone.admissions
            gone.admissions, gone.lab_orders, gone.medications = [], [], []

    def move_stay(self, admission: Admission, wrong: str, right: str) -> None:
        """The admission, its results and its doses were filed under the wrong patient."""
        with self.lock:
            source, target = self.records[wrong], self.records[right]
            source.admissions.remove(admission)
            target.admissions.append(admission)
            target.doses, source.doses = target.doses + source.doses, []
            self.results[right].take_over(self.results[wrong])

    def find(self, observation_id: str) -> tuple[PatientRecord, ChartedResult] | None:
        """Looks in every chart, since a result may have been moved."""
        number = self.dialect.observation_number(observation_id)
        charts = ((self.records[name], own.entries) for name, own in self.results.items())
        moved = ((r, entry) for r, entries in charts for entry in entries if entry.number == number)
        return super().find(observation_id) or next(moved, None)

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

    def _entry(self, observation_id: str) -> tuple[PatientRecord, ChartedResult]:
        if found := self.find(observation_id):
            return found
        raise KeyError(observation_id)
