"""What is already being done for a patient: context for cards, never an input to the model."""

from datetime import datetime

from pydantic import BaseModel


class LabOrder(BaseModel, frozen=True):
    id: str
    codes: tuple[str, ...]
    """Each as `system|code`."""
    display: str
    due: datetime | None
    """When the specimen is to be taken, else when it was ordered."""


class Medication(BaseModel, frozen=True):
    display: str
    started: datetime | None
    ends: datetime | None = None


class Care(BaseModel, frozen=True):
    """None means that the EHR would not say, which is not the same as nothing."""

    lab_orders: tuple[LabOrder, ...] | None = None
    antimicrobials: tuple[Medication, ...] | None = None
    vasopressors: tuple[Medication, ...] | None = None
