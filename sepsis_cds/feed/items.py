"""A message from the inbox, opened."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Self

from fhir_adapter.hl7v2.datatypes import Times
from fhir_adapter.hl7v2.message import Message, Segment
from fhir_adapter.hl7v2.movements import Visit, read_visit
from sepsis_cds.store.inbox import Waiting

_CLOCKS_DIFFER = timedelta(minutes=30)


@dataclass(frozen=True)
class Item:
    stored: Waiting
    message: Message
    segments: list[Segment]
    """From its PID on."""
    times: Times
    visit: Visit

    @classmethod
    def of(cls, stored: Waiting, encoding: str, zone: tzinfo) -> Self:
        message = Message(stored.content, encoding)
        (segments,), times = message.patients(), Times.of(message, zone, stored.received)
        # A sender's clock that is ahead must not make its messages outrank all later ones.
        if times.sent is None or times.sent > stored.received + _CLOCKS_DIFFER:
            times = Times(zone, stored.received)
        return cls(stored, message, segments, times, read_visit(message, segments, times))

    @property
    def sent(self) -> datetime:
        return min(self.times.sent or self.stored.received, self.stored.received)
