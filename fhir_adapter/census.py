"""Who is in the hospital: from an Encounter search, patient Lists or Groups."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from fhir_adapter.client import EhrError, FhirClient, Found, Resource
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import child, instant, objects, reference_id, text
from fhir_adapter.pacing import Deadline
from fhir_adapter.patients import Encounter, admitted, read_encounter

_PRESENT = ("status", "in-progress,arrived,triaged,onleave")
# Oracle knows only in-progress of these, and Epic is not known to filter by status.
_STATUS_FILTER = {"generic": [_PRESENT], "oracle": [("status", "in-progress")], "epic": []}


def read_census(
    client: FhirClient, config: EhrConfig, now: datetime, deadline: Deadline
) -> dict[str, Encounter | None]:
    census = config.census
    if census.kind == "encounters":
        # Classes match in any letter case here, but a server's search is exact.
        classes = sorted({form for c in config.encounter_classes for form in (c, c.upper())})
        found = client.search("Encounter", [_PRESENT, ("class", ",".join(classes))], deadline)
        return {**admissions(found.whole(), config, now)}

    if census.kind == "list":
        members = [m for name in census.lists for m in _listed(client, config, name, deadline)]
    else:
        members = [m for name in census.groups for m in _grouped(client, name, now, deadline)]
    if not all(text(child(member, "reference")) for member in members):
        raise EhrError("no_census")
    encounters = [client.read("Encounter", id_, deadline) for id_ in _ids(members, "Encounter")]
    return {**dict.fromkeys(_ids(members, "Patient")), **admissions(encounters, config, now)}


def search_encounters(
    client: FhirClient, config: EhrConfig, patient_id: str, deadline: Deadline
) -> Found:
    return client.search_chart("Encounter", patient_id, _STATUS_FILTER[config.vendor], deadline)


def admissions(
    resources: Iterable[Resource], config: EhrConfig, now: datetime
) -> dict[str, Encounter]:
    by_patient = defaultdict(list)
    for resource in resources:
        if encounter := read_encounter(resource, config.zone):
            by_patient[encounter.patient_id].append(encounter)
    return {
        patient_id: admission
        for patient_id, encounters in by_patient.items()
        if (admission := admitted(encounters, config.encounter_classes, now))
    }


def _listed(
    client: FhirClient, config: EhrConfig, name: str, deadline: Deadline
) -> Iterator[object]:
    if "|" in name:
        kind = [("code", "patients")] if config.vendor == "epic" else []
        lists = client.search("List", [*kind, ("identifier", name)], deadline).whole()
    else:
        lists = [_roster(client, "List", name, deadline)]
    current = [r for r in lists if r.get("status") not in ("retired", "entered-in-error")]
    if not current:
        raise EhrError("no_census")
    for roster in current:
        yield from (e.get("item") for e in objects(roster.get("entry")) if not e.get("deleted"))


def _grouped(client: FhirClient, name: str, now: datetime, deadline: Deadline) -> Iterator[object]:
    group = _roster(client, "Group", name, deadline)
    # A Group that only describes its members would read as an empty hospital.
    if group.get("active") is False or group.get("actual") is False:
        raise EhrError("no_census")
    for member in objects(group.get("member")):
        left = instant(child(member, "period", "end"), None)
        if not member.get("inactive") and (left is None or left > now):
            yield member.get("entity")


def _roster(client: FhirClient, resource_type: str, name: str, deadline: Deadline) -> Resource:
    try:
        return client.read(resource_type, name, deadline)
    except EhrError as error:
        if error.kind in ("not_found", "bad_id"):
            raise EhrError("no_census", error.status) from None
        raise


def _ids(references: list[object], resource_type: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (reference_id(r, resource_type) for r in references))))
