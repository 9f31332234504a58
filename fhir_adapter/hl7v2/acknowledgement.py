"""Builds the ACK that lets a sender go on to its next message."""

from datetime import datetime
from secrets import token_hex
from typing import Literal

from fhir_adapter.hl7v2.message import FAULTS, Message

Acknowledge = Literal["as-asked", "AA"]

_WANTED = ("AL", "SU")


def acknowledgement(
    message: Message, style: Acknowledge, now: datetime, fault: str | None = None
) -> bytes | None:
    """Returns the ACK for a message, or None if the sender asked for none.

    A faulty message is accepted too, with the fault in MSA-3, because a rejection can stall the
    sender's queue.
    """
    header, marks = message.header, message.delimiters
    on_commit, on_use = header.get(15).upper(), header.get(16).upper()
    if style == "AA" or not (on_commit or on_use):
        code = "AA"
    elif on_commit in _WANTED or on_use in _WANTED:
        code = "CA" if on_commit in _WANTED else "AA"
    else:
        return None
    kind = marks.component.join(("ACK", message.event if message.event.isalnum() else "", "ACK"))
    msh = (
        *("MSH", *map(header.written, (2, 5, 6, 3, 4)), f"{now:%Y%m%d%H%M%S%z}", "", kind),
        *(token_hex(10), header.written(11), header.written(12)),
    )
    msa = ("MSA", code, header.written(10), *([f"Set aside as {FAULTS[fault]}"] if fault else ()))
    return "".join(marks.field.join(each) + "\r" for each in (msh, msa)).encode(
        marks.encoding, "replace"
    )


def refusal(now: datetime) -> bytes:
    """Returns the error ACK for a frame that has no readable MSH segment."""
    header = f"MSH|^~\\&|||||{now:%Y%m%d%H%M%S%z}||ACK|{token_hex(10)}|P|2.5.1"
    return f"{header}\rMSA|AE||Set aside as {FAULTS['not_hl7']}\r".encode()
