"""Whose each stay is, and by which numbers the hospital knows it. No model needs these."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fhir_adapter.datatypes import objects, text
from fhir_adapter.patients import read_encounter
from sepsis_cds.files.documents import read_resources
from sepsis_cds.files.paths import find_files
from sepsis_cds.files.tally import Tally


class EncounterFacts(NamedTuple):
    patient: str
    numbers: frozenset[str] = frozenset()
    """The Encounter's identifiers, such as Epic's CSN."""
    class_code: str = ""


def read_encounters(paths: Sequence[Path]) -> dict[str, EncounterFacts]:
    """By Encounter id. `load_stays` reports whatever is wrong with the files."""
    encounters = {}
    for file in find_files(paths, Tally()).fhir:
        for resource in read_resources(file, []):
            if encounter := read_encounter(resource, None):
                values = (text(each.get("value")) for each in objects(resource.get("identifier")))
                numbers = frozenset(filter(None, values))
                encounters[encounter.id] = EncounterFacts(
                    encounter.patient_id, numbers, encounter.class_code
                )
    return encounters
