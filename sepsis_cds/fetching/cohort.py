"""Decides which patients to fetch, and over what time."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fhir_adapter.census import members_of
from fhir_adapter.client import search_time
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, reference_id
from fhir_adapter.ehr import Ehr
from fhir_adapter.pacing import Deadline
from fhir_adapter.patients import read_encounter
from fhir_adapter.spreadsheet import Layout, is_rounded, read_table
from sepsis_cds.files.headings import column_of
from sepsis_engine import InputError
from sepsis_engine.stays import LOOK_BACK

BY_MRN = "MRN "
"""This prefix marks an entry in a list of patients as an MRN, and not a FHIR id."""

_LISTING_SECONDS = 3600
_IDS = ("patient", "mrn")


@dataclass(frozen=True)
class FetchRequest:
    group: str | None
    listed: tuple[str, ...]
    since: datetime | None
    until: datetime | None
    """`since` and `until` bound the time of admission."""

    @property
    def values_since(self) -> datetime | None:
        return self.since and self.since - LOOK_BACK

    def includes(self, resource: Resource, config: EhrConfig) -> bool:
        encounter, classes = (
            read_encounter(resource, config.zone),
            map(str.casefold, config.encounter_classes),
        )
        if not (encounter and (encounter.part_of or encounter.class_code.casefold() in classes)):
            return False
        if not (start := encounter.start):
            return not (self.since or self.until)
        return not ((self.since and start < self.since) or (self.until and start >= self.until))

    def patients(self, ehr: Ehr) -> list[str]:
        deadline = Deadline(_LISTING_SECONDS)
        if self.listed or self.group:
            return list(self.listed) or members_of(ehr.client, self.group or "", deadline)
        edges = (("ge", self.since), ("lt", self.until))
        query = [("date", f"{prefix}{search_time(edge)}") for prefix, edge in edges if edge]
        query.append(("class", ",".join(ehr.config.encounter_classes)))
        visits = ehr.client.search("Encounter", query, deadline).whole()
        return sorted({name for v in visits if (name := reference_id(v.get("subject"), "Patient"))})


def _column(heading: str) -> str:
    column = column_of(heading.casefold().replace("fhir", "").strip(" _")).fact
    return column if column in _IDS else "patient" if column == "id|" else ""


def _is_header(columns: Collection[str]) -> bool:
    return any(name in columns for name in _IDS)


def read_patients(path: Path) -> tuple[str, ...]:
    names = []
    for number, row in read_table(
        path, Layout("list of patients", "Patient ID or MRN", _column, _is_header)
    ):
        patient_id, mrn = (row.get(column, "") for column in _IDS)
        if is_rounded(mrn):
            raise InputError(f"{path}, row {number}: Excel has rounded the MRN; format it as Text")
        names.append(patient_id.removeprefix("Patient/") or (mrn and BY_MRN + mrn))
    if not any(names):
        raise InputError(f"{path} lists no patient")
    return tuple(dict.fromkeys(filter(None, names)))
