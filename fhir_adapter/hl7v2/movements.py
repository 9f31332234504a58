"""What an ADT message says of a visit."""

from collections.abc import Sequence
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from fhir_adapter.hl7v2.datatypes import Times
from fhir_adapter.hl7v2.message import Message, Segment

MERGES = frozenset({"A18", "A30", "A34", "A36", "A39", "A40"})
NEW_IDENTIFIER = "A47"
WITH_A_BED = ("I", "E", "B", "V", "OBS")
"""Patient classes: inpatient, emergency, obstetrics, and two that sites use for observation."""

_LONGEST = 200


class Event(Enum):
    ADMITTED = auto()
    TRANSFERRED = auto()
    UPDATED = auto()
    DISCHARGED = auto()
    MADE_OUTPATIENT = auto()
    ADMISSION_CANCELLED = auto()
    TRANSFER_CANCELLED = auto()
    DISCHARGE_CANCELLED = auto()


EVENTS = {
    "A01": Event.ADMITTED,
    "A02": Event.TRANSFERRED,
    "A03": Event.DISCHARGED,
    "A04": Event.ADMITTED,
    "A06": Event.ADMITTED,
    "A07": Event.MADE_OUTPATIENT,
    "A08": Event.UPDATED,
    "A11": Event.ADMISSION_CANCELLED,
    "A12": Event.TRANSFER_CANCELLED,
    "A13": Event.DISCHARGE_CANCELLED,
}


class Visit(NamedTuple):
    """As a PV1 gives it. What it leaves out is empty."""

    number: str
    patient_class: str
    unit: str
    bed: str
    earlier_unit: str
    earlier_number: str
    admitted: datetime | None
    discharged: datetime | None
    disposition: str


def read_visit(message: Message, segments: Sequence[Segment], times: Times) -> Visit:
    pid, pv1, mrg = segments[0], message.first("PV1", segments), message.first("MRG", segments)
    unit, room, bed = pv1.components(3, 3)
    texts = (
        pv1.get(19) or pid.get(18),
        pv1.get(2).upper(),
        unit,
        bed if room in bed else " ".join(filter(None, (room, bed))),
        pv1.get(6),
        mrg.get(5) or mrg.get(3),
    )
    number, patient_class, unit, bed, earlier_unit, earlier_number = (t[:_LONGEST] for t in texts)
    return Visit(
        *(number, patient_class, unit, bed, earlier_unit, earlier_number),
        admitted=times.moment(pv1.get(44)),
        discharged=times.moment(pv1.get(45)),
        disposition="expired" if pid.get(30) == "Y" else " ".join(pv1.components(36, 2)).strip(),
    )


def event_time(message: Message, times: Times) -> datetime | None:
    """When it happened, which may be well before it was entered."""
    evn = message.first("EVN")
    return times.moment(evn.get(6)) or times.moment(evn.get(2)) or times.sent
