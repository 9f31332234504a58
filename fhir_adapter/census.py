"""Finds who is in the hospital, from an Encounter search or from patient Lists or Groups."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from fhir_adapter.client import EhrError, FhirClient, Found, search_time
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, child, instant, objects, reference_id, text
from fhir_adapter.locations import Locations
from fhir_adapter.observations import is_vital_sign
from fhir_adapter.pacing import Deadline
from fhir_adapter.patients import UNKNOWN, Encounter, admitted, read_encounter
from fhir_adapter.places import Places
from fhir_adapter.results import RefusedValueError
from fhir_adapter.values import clinical_time
from fhir_adapter.write_back import is_own_output
from sepsis_engine import HOUR, Clock

_PRESENT = "in-progress,arrived,triaged,onleave"
# Oracle Health knows only `in-progress` of these statuses. Epic is not known to filter by status.
_STATUSES = {"generic": f"{_PRESENT},{UNKNOWN}", "oracle": "in-progress", "epic": ""}
_CHARTED_WITHIN = 24 * HOUR
_CHARTING_KEPT = HOUR / 2
_LONGEST_UNKNOWN_STAY = timedelta(days=60)
_PLACING_SECONDS = 60
"""How long one census may spend reading Locations. The rest are read by each patient's own poll."""
_LONGEST_ID = 512


class CensusReader:
    def __init__(
        self, client: FhirClient, config: EhrConfig, clock: Clock, units: Collection[str]
    ) -> None:
        self._client, self._config, self._clock, self._units = client, config, clock, units
        self._locations = Locations(client, clock)
        self._charted: dict[str, tuple[datetime, bool]] = {}

    def everyone(self, deadline: Deadline) -> dict[str, Encounter | None]:
        client, config, census = self._client, self._config, self._config.census
        members: list[object] = []
        encounters: list[Resource] = []
        if census.kind == "encounters":
            encounters = self._open_encounters(deadline)
        elif census.kind == "list":
            members = [m for name in census.lists for m in _listed(client, config, name, deadline)]
        elif census.kind == "group":
            now = self._clock()
            members = [m for name in census.groups for m in _grouped(client, name, now, deadline)]
        if not all(text(child(member, "reference")) for member in members):
            raise EhrError("no_census")
        encounters += (client.read("Encounter", e, deadline) for e in _ids(members, "Encounter"))
        found = dict.fromkeys(_ids(members, "Patient")) | self.admissions(
            encounters, deadline, self.places(Deadline(_PLACING_SECONDS))
        )
        return {_shortened_id(patient_id): admission for patient_id, admission in found.items()}

    def encounters_of(self, patient_id: str, deadline: Deadline) -> Found:
        statuses = _STATUSES[self._config.vendor]
        query = [("status", statuses)] if statuses else []
        return self._client.search_chart("Encounter", patient_id, query, deadline)

    def places(self, deadline: Deadline) -> Places:
        return Places(self._units, partial(self._locations.read, deadline=deadline))

    def admissions(
        self, resources: Iterable[Resource], deadline: Deadline, places: Places | None = None
    ) -> dict[str, Encounter]:
        """Returns each patient's current admission among these Encounters, by patient id.

        Locations are read only for the Encounters that are chosen.
        """
        zone, now, places = self._config.zone, self._clock(), places or self.places(deadline)
        by_patient: defaultdict[str, dict[Encounter, Resource]] = defaultdict(dict)
        for resource in resources:
            if encounter := read_encounter(resource | {"location": None}, zone):
                by_patient[encounter.patient_id][encounter] = resource
        found = {}
        for patient_id, own in by_patient.items():
            best = admitted(own, self._config.encounter_classes, now)
            if best and (best.status != UNKNOWN or self._is_charted(patient_id, deadline)):
                found[patient_id] = read_encounter(own[best], zone, places) or best
        return found

    def _open_encounters(self, deadline: Deadline) -> list[Resource]:
        # We match classes in any letter case but a server does not, so ask for upper case too.
        classes = sorted({form for c in self._config.encounter_classes for form in (c, c.upper())})
        query = [("class", ",".join(classes))]
        found = self._client.search("Encounter", [("status", _PRESENT), *query], deadline).whole()
        # This search is limited by date, or a server that sets no status would send every past
        # stay.
        since = search_time(self._clock() - _LONGEST_UNKNOWN_STAY)
        query += ("status", UNKNOWN), ("date", f"ge{since}")
        try:
            return found + self._client.search("Encounter", query, deadline).resources
        except EhrError as error:
            if error.kind != "rejected":
                raise
            return found

    def _is_charted(self, patient_id: str, deadline: Deadline) -> bool:
        now, kept = self._clock(), self._charted.get(patient_id)
        if kept and abs(now - kept[0]) < _CHARTING_KEPT:
            return kept[1]
        query = [("category", "vital-signs"), ("date", f"ge{search_time(now - _CHARTED_WITHIN)}")]
        try:
            found = self._client.search_chart("Observation", patient_id, query, deadline).resources
        except EhrError:
            return True  # Keep the patient, so that their own poll fails visibly.
        self._charted[patient_id] = now, has_fresh_vitals(found, self._config, now)
        return self._charted[patient_id][1]


def has_fresh_vitals(observations: Iterable[Resource], config: EhrConfig, now: datetime) -> bool:
    for observation in observations:
        if is_vital_sign(observation) and not is_own_output(observation, config.write_back):
            with suppress(RefusedValueError):
                if now - clinical_time(observation, config.zone)[0] < _CHARTED_WITHIN:
                    return True
    return False


def _shortened_id(patient_id: str) -> str:
    """Shortens a patient id that is too long for the database to index.

    That patient's polls then fail visibly, and the rest of the census is unharmed.
    """
    if len(patient_id) <= _LONGEST_ID:
        return patient_id
    return f"{patient_id[:40]}…{hashlib.sha256(patient_id.encode()).hexdigest()[:16]}"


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


def members_of(client: FhirClient, group: str, deadline: Deadline) -> list[str]:
    """Returns the ids of all the patients who are in a Group, or ever were."""
    members = objects(_roster(client, "Group", group, deadline).get("member"))
    if not (found := _ids([member.get("entity") for member in members], "Patient")):
        raise EhrError("no_census")
    return found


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
