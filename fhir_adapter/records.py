"""Reads the parts of a record that a poll does not, for labels, the bundle and `fetch`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

from fhir_adapter.client import EhrError, FhirClient, Query, search_time
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, child, instant, objects, reference_id
from fhir_adapter.pacing import Deadline
from fhir_adapter.results import RETRACTED

TREATMENT_TYPES = (
    "MedicationRequest",
    "MedicationAdministration",
    "ServiceRequest",
    "Procedure",
    "Condition",
)
REFERRED_TYPES = ("Medication", "Location")
"""These types belong to no patient, so they are read by the ids that other resources give."""

_REFUSALS = ("forbidden", "rejected", "not_found")
_DEEPEST = 10


@dataclass
class Record:
    resources: list[Resource] = field(default_factory=list)
    withheld: set[str] = field(default_factory=set)
    """The types of resource that the EHR would not search."""

    def lacking(self, config: EhrConfig) -> list[str]:
        """Returns the kinds of data that are unknown because the EHR withheld them."""
        is_blind = "MedicationRequest" in self.withheld and not self.lists_every_dose(config)
        return ["medications"] if is_blind else []

    def lists_every_dose(self, config: EhrConfig) -> bool:
        """Returns whether a dose that is missing from this record can be taken as not given.

        That is never so on Epic, whose API covers only lines, drains and airways. Nor is it so if
        the record has no dose at all, since the server may not publish doses.
        """
        is_whole = config.vendor != "epic" and "MedicationAdministration" not in self.withheld
        return is_whole and self._has_doses

    @property
    def _has_doses(self) -> bool:
        return any(each["resourceType"] == "MedicationAdministration" for each in self.resources)

    def retracted(self, zone: tzinfo | None) -> set[datetime]:
        """Returns the times of the doses and results that the EHR has since retracted."""
        gone = (each for each in self.resources if each.get("status") in (*RETRACTED, "not-done"))
        written = (r.get("effectiveDateTime") or child(r, "effectivePeriod", "start") for r in gone)
        return {time for each in written if (time := instant(each, zone))}


@dataclass(frozen=True)
class RecordReader:
    client: FhirClient
    config: EhrConfig

    def treatments(
        self,
        patient_id: str,
        since: datetime | None,
        deadline: Deadline,
        types: Collection[str] = TREATMENT_TYPES,
    ) -> Record:
        """Reads a patient's orders, doses, procedures and problems.

        A type of resource that the EHR refuses to search is noted in `withheld`. Any other failure
        raises `EhrError`.
        """

        def dated(parameter: str) -> Query:
            return [(parameter, f"ge{search_time(since)}")] if since else []

        problems = [("category", "problem-list-item")] if self.config.vendor == "epic" else []
        queries = {
            "MedicationAdministration": dated("effective-time"),
            "Procedure": dated("date"),
            "Condition": problems,
        }
        record = Record()
        for resource_type in types:
            query = queries.get(resource_type, [])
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
        """Returns the Medications and Locations that these resources refer to.

        `known` caches the reads.
        """
        return self.read_named(references_in(resources), known, deadline)

    def read_named(
        self, names: set[str], known: dict[str, Resource | None], deadline: Deadline
    ) -> list[Resource]:
        """Reads each `Type/id`, and whatever those refer to in turn.

        One that is refused is left out.
        """
        found: dict[str, Resource | None] = {}
        for _level in range(_DEEPEST):
            wanted = names - found.keys()
            for name in wanted - known.keys():
                try:
                    kind, _, resource_id = name.partition("/")
                    known[name] = self.client.read(kind, resource_id, deadline)
                except EhrError as error:
                    if error.transient or error.kind in ("token_refused", "tls"):
                        raise
                    known[name] = None
            found |= {name: known[name] for name in wanted}
            names = references_in(each for name in wanted if (each := known[name]))
        return list(filter(None, found.values()))


def references_in(resources: Iterable[Resource]) -> set[str]:
    """Return the `Type/id` of each Medication and Location that these resources depend on."""
    return {name for each in resources for name in _references(each)}


def reference_to(resource: Resource) -> str:
    """Return the `Type/id` by which other resources refer to this one."""
    return f"{resource['resourceType']}/{resource.get('id')}"


def _is_refusal(error: EhrError) -> bool:
    """Returns whether an error means that the EHR will not search this type of resource.

    Any 404 counts, since a server without the type may answer with a plain error page.
    """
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
