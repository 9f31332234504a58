"""Reads a patient's diagnoses and earlier results from the EHR."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from fhir_adapter.circumstances import CircumstanceReader, DatedCircumstance
from fhir_adapter.client import EhrError, FhirClient, Query, search_time
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.pacing import Deadline
from sepsis_engine.medical_history import EarlierResult


class Past(BaseModel, frozen=True):
    """The part of a patient's history that changes slowly."""

    diagnosed: tuple[DatedCircumstance, ...] = ()
    baselines: tuple[EarlierResult, ...] = ()


@dataclass(frozen=True)
class PastReader:
    client: FhirClient
    config: EhrConfig
    circumstances: CircumstanceReader

    def read(
        self, patient_id: str, admitted: datetime, reader: ObservationReader, deadline: Deadline
    ) -> Past:
        """Reads a patient's diagnoses and baselines.

        Whatever the EHR withholds is left out. A transient failure raises `EhrError`, so that the
        read is retried.
        """
        # A pregnancy still counts for some days after it is resolved.
        is_epic = self.config.vendor == "epic"
        query = (
            ("category", "problem-list-item") if is_epic else ("clinical-status", "active,resolved")
        )
        conditions = self._whole("Condition", patient_id, [query], deadline)
        results = reader.read_all(
            self.earlier_results(patient_id, admitted, reader.codes, deadline)
        )
        values = (value for result in results for value in result.readings())
        return Past(
            diagnosed=self.circumstances.read(conditions),
            baselines=self.circumstances.rules.baseline.of(values, admitted),
        )

    def earlier_results(
        self, patient_id: str, admitted: datetime, codes: CodeMap, deadline: Deadline
    ) -> list[Resource]:
        rule = self.circumstances.rules.baseline
        since = search_time(rule.period(admitted)[0])
        wanted = ",".join(code for name in rule.variables for code in codes.codes_of(name))
        query = [("code", wanted), ("date", f"ge{since}")]
        return self._whole("Observation", patient_id, query, deadline) if wanted else []

    def _whole(
        self, resource_type: str, patient_id: str, query: Query, deadline: Deadline
    ) -> list[Resource]:
        """Returns a search's resources, or none at all if the answer was refused or incomplete.

        A partial answer could lack the best result, or the diagnosis that ends another, and so
        excuse too much.
        """
        try:
            found = self.client.search_chart(resource_type, patient_id, query, deadline)
        except EhrError as error:
            if error.transient:
                raise
            return []
        return found.resources if found.complete else []
