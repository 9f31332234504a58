"""Reads the event and the visit from an ADT message."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple

from fhir_adapter.hl7v2.datatypes import Times
from fhir_adapter.hl7v2.message import Message, Segment

MERGES = frozenset({"A18", "A30", "A34", "A36", "A39", "A40"})
UNMERGE, NEW_IDENTIFIER = "A37", "A47"
VISIT_CHANGES = frozenset({"A41", "A42", "A44", "A45", "A50"})
"""These events renumber a visit, or move it from the patient in MRG-1 to the one in PID-3."""
WITH_A_BED = ("I", "E", "B", "V", "OBS")
"""Patient classes: inpatient, emergency, obstetrics, and two that sites use for observation."""
WITHOUT_A_BED = ("O", "P", "R", "C", "N")
"""Patient classes: outpatient, preadmission, recurring, commercial account and not applicable."""

_LONGEST = 200


class AdtEvent(StrEnum):
    ADMITTED = auto()
    TRANSFERRED = auto()
    UPDATED = auto()
    DISCHARGED = auto()
    MADE_OUTPATIENT = auto()
    ADMISSION_CANCELLED = auto()
    TRANSFER_CANCELLED = auto()
    DISCHARGE_CANCELLED = auto()


EVENTS = {
    "A01": AdtEvent.ADMITTED,
    "A02": AdtEvent.TRANSFERRED,
    "A03": AdtEvent.DISCHARGED,
    "A04": AdtEvent.ADMITTED,
    "A06": AdtEvent.ADMITTED,
    "A07": AdtEvent.MADE_OUTPATIENT,
    "A08": AdtEvent.UPDATED,
    "A11": AdtEvent.ADMISSION_CANCELLED,
    "A12": AdtEvent.TRANSFER_CANCELLED,
    "A13": AdtEvent.DISCHARGE_CANCELLED,
    "A17": AdtEvent.TRANSFERRED,
}


class Visit(NamedTuple):
    """The details of a visit, mostly from PV1. Whatever the message leaves out is empty or None."""

    number: str
    patient_class: str
    unit: str
    bed: str
    earlier_unit: str
    earlier_number: str
    admitted: datetime | None
    discharged: datetime | None
    disposition: str
    facility: str
    """The hospital that the unit is in. Two hospitals may use one code for their own units."""

    @property
    def unit_code(self) -> str:
        """Returns the unit's code with its facility, as `[feed.units]` names it."""
        return f"{self.unit}^{self.facility}" if self.unit and self.facility else self.unit


def read_visit(message: Message, segments: Sequence[Segment], times: Times) -> Visit:
    pid, pv1, mrg = segments[0], message.first("PV1", segments), message.first("MRG", segments)
    unit, room, bed, facility = pv1.components(3, 4)
    return Visit(
        number=(pv1.get(19) or pid.get(18))[:_LONGEST],
        patient_class=pv1.get(2).upper()[:_LONGEST],
        unit=unit[:_LONGEST],
        bed=(bed if room in bed else " ".join(filter(None, (room, bed))))[:_LONGEST],
        earlier_unit=pv1.get(6)[:_LONGEST],
        earlier_number=(mrg.get(5) or mrg.get(3))[:_LONGEST],
        admitted=times.moment(pv1.get(44)),
        discharged=times.moment(pv1.get(45)),
        disposition="expired" if pid.get(30) == "Y" else " ".join(pv1.components(36, 2)).strip(),
        facility=facility[:_LONGEST],
    )


def event_time(message: Message, times: Times) -> datetime | None:
    """Returns when the event happened, which may be well before it was entered."""
    return times.earliest(message.first("EVN").get(6)) or entry_time(message, times)


def entry_time(message: Message, times: Times) -> datetime | None:
    """Returns when the event was entered: EVN-2 or else MSH-7, which an engine may restamp."""
    return times.earliest(message.first("EVN").get(2)) or times.sent
