"""A patient's whole record, beyond what a poll reads: for labels, the bundle and `fetch`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

from fhir_adapter.client import EhrError, FhirClient, Query, search_time
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, child, instant, objects, reference_id
from fhir_adapter.pacing import Deadline
from fhir_adapter.results import RETRACTED

_REFUSALS = ("forbidden", "rejected", "not_found")
_DEEPEST = 10


@dataclass
class Record:
    resources: list[Resource] = field(default_factory=list)
    withheld: set[str] = field(default_factory=set)
    """The types of resource that the EHR would not search."""

    @property
    def lacking(self) -> list[str]:
        """Names what the record says nothing of, because the EHR withheld it."""
        is_blind = "MedicationRequest" in self.withheld and not self._has_doses
        return ["medications"] if is_blind else []

    def lists_every_dose(self, config: EhrConfig) -> bool:
        """Whether a dose that is not here was not given.

        Epic's API covers only lines, drains and airways. Another server that shows no dose of
        anything may not publish doses at all.
        """
        is_whole = config.vendor != "epic" and "MedicationAdministration" not in self.withheld
        return is_whole and self._has_doses

    @property
    def _has_doses(self) -> bool:
        return any(each["resourceType"] == "MedicationAdministration" for each in self.resources)

    def retracted(self, zone: tzinfo | None) -> set[datetime]:
        """The times of the doses and results that the EHR now says were never given or taken."""
        gone = (each for each in self.resources if each.get("status") in (*RETRACTED, "not-done"))
        written = (r.get("effectiveDateTime") or child(r, "effectivePeriod", "start") for r in gone)
        return {time for each in written if (time := instant(each, zone))}


@dataclass(frozen=True)
class RecordReader:
    client: FhirClient
    config: EhrConfig

    def treatments(self, patient_id: str, since: datetime | None, deadline: Deadline) -> Record:
        """Orders, doses, procedures and problems. A failure raises, and a refusal does not."""

        def dated(parameter: str) -> Query:
            return [(parameter, f"ge{search_time(since)}")] if since else []

        problems = [("category", "problem-list-item")] if self.config.vendor == "epic" else []
        searches = {
            "MedicationRequest": [],
            "MedicationAdministration": dated("effective-time"),
            "ServiceRequest": [],
            "Procedure": dated("date"),
            "Condition": problems,
        }
        record = Record()
        for resource_type, query in searches.items():
            try:
                found = self.client.search_chart(resource_type, patient_id, query, deadline)
            except EhrError as error:
                if not _is_refusal(error):
                    raise
                record.withheld.add(resource_type)
            else:
                record.resources += (
                    found.whole() if resource_type == "MedicationRequest" else found.resources
                )
                record.withheld |= set() if found.complete else {resource_type}
        return record

    def referred_to(
        self, resources: list[Resource], known: dict[str, Resource | None], deadline: Deadline
    ) -> list[Resource]:
        """The Medications and Locations that these name. `known` spares reading one twice."""
        found: dict[str, Resource | None] = {}
        for _level in range(_DEEPEST):
            wanted = {name for each in resources for name in _references(each)} - found.keys()
            for name in wanted - known.keys():
                try:
                    kind, _, resource_id = name.partition("/")
                    known[name] = self.client.read(kind, resource_id, deadline)
                except EhrError as error:
                    if error.transient:
                        raise
                    known[name] = None
            found |= {name: known[name] for name in wanted}
            resources = [each for name in wanted if (each := known[name])]
        return list(filter(None, found.values()))


def _is_refusal(error: EhrError) -> bool:
    """A server without that type of resource may answer with a plain 404 page."""
    return error.kind in _REFUSALS or error.status == 404


def _references(resource: Resource) -> Iterator[str]:
    medication = resource.get("medicationReference")
    parts = [each.get("itemReference") for each in objects(resource.get("ingredient"))]
    places = [each.get("location") for each in objects(resource.get("location"))]
    for kind, references in (
        ("Medication", [*([] if child(medication, "display") else [medication]), *parts]),
        ("Location", [*places, resource.get("partOf")]),
    ):
        yield from (f"{kind}/{name}" for each in references if (name := reference_id(each, kind)))
