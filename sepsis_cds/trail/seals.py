"""Entries that vouch for rows kept outside the trail: readings, and who a patient is."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from datetime import datetime

from fhir_adapter.patients import Patient
from sepsis_cds.store.columns import storable
from sepsis_cds.store.patients import PatientState
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail.chain import Entry
from sepsis_cds.trail.events import PatientIdentified, ReadingsStored


def of_readings(patient: PatientState, new: Sequence[ReadingVersion], mapping: str) -> list[Entry]:
    """For the versions that make the patient's next revision, read by the mapping of that hash."""
    if not new:
        return []
    times = [version.time.timestamp() for version in new]
    stored = ReadingsStored(
        revision=patient.revision + 1,
        span=(int(min(times)) - 1, int(max(times)) + 1),
        digest=digest((*version, mapping) for version in new),
    )
    return [Entry(stored, patient.key)]


def of_identity(patient: PatientState, profile: Patient) -> list[Entry]:
    """For a profile that is about to be stored, if it differs or undoes a merge."""
    same = patient.profile is not None and identity(patient.profile) == identity(profile)
    if same and patient.merged_into is None:
        return []
    return [Entry(identity(profile), patient.key)]


def identity(profile: Patient) -> PatientIdentified:
    born = profile.birth_date.isoformat() if profile.birth_date else None
    return PatientIdentified(
        id=profile.id, mrn=profile.mrn, name=profile.name, born=born, sex=profile.sex
    )


def digest(rows: Iterable[Iterable[object]]) -> str:
    """The same before and after the rows have been through either database."""
    content = json.dumps([[_as_stored(cell) for cell in row] for row in rows])
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def _as_stored(cell: object) -> object:
    if isinstance(cell, datetime):
        return cell.timestamp()
    if isinstance(cell, str):
        return storable(cell)
    # Adding zero makes a float of an int, and drops the sign that SQLite drops from -0.0.
    return cell + 0.0 if isinstance(cell, int | float) else cell
