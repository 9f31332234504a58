"""Choosing the medical history that an assessment may rely on, and when to read it again."""

from datetime import datetime

from fhir_adapter.circumstances import history_at
from fhir_adapter.past import Past
from sepsis_cds.store import PatientState
from sepsis_engine import HOUR
from sepsis_engine.medical_history import (
    NO_HISTORY,
    MedicalHistory,
)

_READ_EVERY, _TRUSTED_FOR = 4 * HOUR, 12 * HOUR
_NO_PAST = Past()


def needs_past(patient: PatientState, now: datetime) -> bool:
    """Whether a read of the whole window should also fetch diagnoses and earlier results."""
    read = patient.reads.past_read
    return read is None or abs(now - read) >= _READ_EVERY


def history_of(patient: PatientState, at: datetime, now: datetime) -> MedicalHistory:
    """Returns the patient's circumstances and baselines as they stood at the time `at`.

    Anything that has not been read from the EHR for half a day may have changed, so it is left out.
    """

    def is_recent(read: datetime | None) -> bool:
        return read is not None and abs(now - read) < _TRUSTED_FOR

    past = patient.reads.past if is_recent(patient.reads.past_read) else _NO_PAST
    # Orders are read at every sweep, so the time of the last sweep says how fresh they are.
    dated = [*past.diagnosed, *(patient.care.shown() if is_recent(patient.reads.swept) else ())]
    if not (dated or past.baselines):
        return NO_HISTORY
    admitted = patient.encounter.start if patient.encounter else None
    return history_at(dated, past.baselines, at, admitted)
