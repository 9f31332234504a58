"""Everything that the service asks of an EHR."""

import re
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, Self

import httpx

from fhir_adapter.auth import Credentials
from fhir_adapter.care import Care, CareReader
from fhir_adapter.census import CensusReader
from fhir_adapter.circumstances import CircumstanceReader
from fhir_adapter.client import EhrError, FhirClient, Found, search_time
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, objects, reference_id, text
from fhir_adapter.fluids import WEIGHT_CODES, latest_weight
from fhir_adapter.history_rules import HistoryRules
from fhir_adapter.http import EhrHttp
from fhir_adapter.keys import key_set
from fhir_adapter.mapping import CodeMap
from fhir_adapter.medications import DrugClasses
from fhir_adapter.pacing import Deadline, RateCap, Throttle
from fhir_adapter.past import PastReader
from fhir_adapter.patients import Encounter, Patient, name_of, numbers_in, read_patient
from fhir_adapter.records import Record, RecordReader
from fhir_adapter.searches import observation_searches, run_search
from fhir_adapter.treatments import Treatments
from fhir_adapter.write_back import WriteBack, is_own_output, write_once
from sepsis_engine import Clock, utc_now
from sepsis_engine.treatments import Treatment

__all__ = ["Ehr", "EhrError", "Found"]

_MAX_MERGES = 5
# Whole-call deadlines, in units of the time that one request may take.
_PATIENT_TIMEOUTS = 4
_CENSUS_TIMEOUTS = 20
_MOST_KEPT = 10_000
_WEIGHT_LASTS = timedelta(days=30)


class Ehr:
    """The service's connection to an EHR, with a method for each thing that it reads or writes.

    One Ehr is safe to share between threads. A method's `timeout` is the seconds that the whole
    call may take, and a call that has one goes ahead of the others.
    """

    def __init__(
        self,
        config: EhrConfig,
        *,
        clock: Clock = utc_now,
        transport: httpx.BaseTransport | None = None,
        throttle: Throttle | None = None,
        units: Collection[str] = (),
    ) -> None:
        """Sets up the client. `units` are the site's, by name, Location id or identifier."""
        self.config = config
        self.clock = clock
        self.http = EhrHttp(
            config, clock, throttle or RateCap(config.requests_per_second), transport
        )
        self.credentials = Credentials(config, self.http, clock)
        self.client = FhirClient(config, self.http, self.credentials)
        self.encounters = CensusReader(self.client, config, clock, units)
        drugs = DrugClasses.load(config.medications_toml)
        circumstances = CircumstanceReader(HistoryRules.load(config.history_toml), config.zone)
        self.orders = CareReader(self.client, config, drugs, circumstances)
        self.past = PastReader(self.client, config, circumstances)
        self.records = RecordReader(self.client, config)
        self._referred_to: dict[str, Resource | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    def census(self) -> dict[str, Encounter | None]:
        """Returns the id of every admitted patient, with their admission if the census gives it.

        If the census cannot be read in full, this raises rather than return a part of it.
        """
        deadline = Deadline(_CENSUS_TIMEOUTS * self.config.timeout_seconds)
        return self.encounters.everyone(deadline)

    def patient(self, patient_id: str, timeout: float | None = None) -> Patient:
        """Reads a patient's record. After a merge it returns the survivor, whose id differs."""
        deadline = self.deadline(timeout)
        for _ in range(_MAX_MERGES + 1):
            resource = self.client.read("Patient", patient_id, deadline)
            if (patient := read_patient(resource, self.config.mrn_system)) is None:
                break
            if patient.replaced_by is None:
                return patient
            patient_id = patient.replaced_by
        raise EhrError("malformed")

    def staff_name(self, user_id: str) -> str:
        """Returns the name of a Practitioner or PractitionerRole, or "" if the EHR has none."""
        kind, _, own_id = user_id.partition("/")
        resource = self.client.read(kind, own_id, self.deadline())
        if person := reference_id(resource.get("practitioner"), "Practitioner"):
            resource = self.client.read("Practitioner", person, self.deadline())
        return name_of(objects(resource.get("name")))

    def admission(self, patient_id: str, timeout: float | None = None) -> Encounter | None:
        deadline = self.deadline(timeout)
        found = self.encounters.encounters_of(patient_id, deadline)
        return self.encounters.admissions(found.whole(), deadline).get(patient_id)

    def patient_known_as(self, system: str | None, number: str) -> str:
        """Returns the FHIR id of the one patient who has this identifier, or raises.

        Each match is checked for the identifier, so a server that ignores the search cannot pass
        off someone else.
        """
        token = re.sub(r"[\\,|$]", r"\\\g<0>", number)
        query = [("identifier", f"{system}|{token}" if system else token)]
        found = self.client.search("Patient", query, self.deadline()).whole()
        holders = (each for each in found if number in numbers_in(each, system))
        people = filter(None, map(read_patient, holders))
        ids = {patient.replaced_by or patient.id for patient in people}
        if len(ids) != 1:
            raise EhrError("no_such_mrn")
        return ids.pop()

    def observations(
        self,
        patient_id: str,
        since: datetime | None,
        timeout: float | None = None,
        until: datetime | None = None,
        extras: bool = True,
    ) -> Found:
        """Returns a patient's Observations and reports with a time from `since` on, each once."""
        deadline = self.deadline(timeout)
        searches = [
            search for search in observation_searches(self.config) if extras or not search.extra
        ]
        parts = [run_search(self.client, s, since, patient_id, deadline, until) for s in searches]
        ids: dict[bool, set[str]] = {True: set(), False: set()}
        for search, part in zip(searches, parts, strict=True) if extras else ():
            ids[search.extra].update(str(resource.get("id")) for resource in part.resources)
        found = (r for part in parts for r in part.resources)
        by_id = {(r["resourceType"], text(r.get("id")) or id(r)): r for r in found}
        return Found(
            [resource for resource in by_id.values() if not self.is_own_output(resource)],
            all(part.complete for part in parts),
            tuple(dict.fromkeys(notice for part in parts for notice in part.notices)),
            frozenset(ids[True] - ids[False]),
        )

    def observation(self, observation_id: str, timeout: float | None = None) -> Resource | None:
        """Reads one Observation, or returns None if the EHR itself says that it is gone.

        The Observation may now belong to another patient.
        """
        try:
            return self.client.read("Observation", observation_id, self.deadline(timeout))
        except EhrError as error:
            if error.kind == "not_found":
                return None
            raise

    def care(self, patient_id: str, timeout: float | None = None) -> Care:
        """Reads the patient's orders and medications.

        If the EHR fails, this does not raise, and what could not be read is left unknown.
        """
        return self.orders.care(patient_id, self.deadline(timeout))

    def record(
        self, patient_id: str, since: datetime | None, until: datetime | None = None
    ) -> Record:
        """Reads a patient's Observations and treatments, with the Medications that these name."""
        deadline = Deadline(_CENSUS_TIMEOUTS * self.config.timeout_seconds)
        record = self.records.treatments(patient_id, since, deadline)
        record.resources += self.referred_to(record.resources)
        record.resources += self.observations(patient_id, since, until=until).whole()
        return record

    def weight(self, patient_id: str) -> float | None:
        """Returns the patient's latest weight in kg from the last 30 days.

        The result is None if there is none, or if the EHR fails to answer.
        """
        since = search_time(self.clock() - _WEIGHT_LASTS)
        query = [("code", ",".join(WEIGHT_CODES)), ("date", f"ge{since}")]
        try:
            found = self.client.search_chart("Observation", patient_id, query, self.deadline())
        except EhrError:
            return None
        return latest_weight(found.resources, self.config.zone)

    def treatments_in(self, record: Record, patient_id: str, codes: CodeMap) -> list[Treatment]:
        found = Treatments(codes, self.orders.drugs, self.config.zone)
        found.read_all(record.resources)
        return found.by_patient().get(patient_id, [])

    def referred_to(self, resources: list[Resource]) -> list[Resource]:
        """Fetches the Medications and Locations that these resources refer to."""
        if len(self._referred_to) > _MOST_KEPT:
            self._referred_to = {}
        deadline = Deadline(_CENSUS_TIMEOUTS * self.config.timeout_seconds)
        return self.records.referred_to(resources, self._referred_to, deadline)

    def problems(self, patient_id: str, timeout: float | None = None) -> tuple[str, ...] | None:
        """Returns the patient's problem list, or None if the EHR fails to give it."""
        return self.orders.problems(patient_id, self.deadline(timeout))

    def write_back(self, score: WriteBack) -> None:
        """Writes a score to the patient's chart, if write-back is configured.

        The call is safe to repeat: the score is not written twice.
        """
        write_once(self.client, self.config, score, self.deadline())

    def is_own_output(self, resource: object) -> bool:
        return is_own_output(resource, self.config.write_back)

    def jwks(self) -> dict[str, Any]:
        return key_set(self.credentials.keys)

    def deadline(self, timeout: float | None = None) -> Deadline:
        if timeout is None:
            return Deadline(_PATIENT_TIMEOUTS * self.config.timeout_seconds)
        return Deadline(timeout, urgent=True)
