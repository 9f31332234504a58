"""A message from the inbox, parsed into its patient's segments, times and visit."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Self

from fhir_adapter.hl7v2.datatypes import SEXES, Times, birth_date
from fhir_adapter.hl7v2.message import FaultyMessageError, Message, Segment
from fhir_adapter.hl7v2.movements import Visit, read_visit
from sepsis_cds.store import PatientState
from sepsis_cds.store.inbox import Waiting
from sepsis_engine.clock import CLOCKS_DIFFER


@dataclass(frozen=True)
class Item:
    stored: Waiting
    message: Message
    segments: list[Segment]
    """The patient's segments, from their PID on."""
    times: Times
    visit: Visit

    @classmethod
    def of(cls, stored: Waiting, encoding: str, zone: tzinfo, now: datetime) -> Self:
        if stored.reason == "too_large":
            raise FaultyMessageError(stored.reason)
        message = Message(stored.content, encoding)
        segments, times = message.patients()[0], Times.of(message, zone, min(stored.received, now))
        # A sender's clock that is ahead must not make its messages outrank all later ones.
        if times.sent is None or times.sent > stored.received + CLOCKS_DIFFER:
            times = replace(times, sent=stored.received)
        times = replace(times, may_be_late=True)
        return cls(stored, message, segments, times, read_visit(message, segments, times))

    @property
    def sent(self) -> datetime:
        return min(self.times.sent or self.stored.received, self.stored.received)

    def contradiction(self, records: Collection[PatientState]) -> str | None:
        """Returns why the message seems to be about someone other than these records' patient.

        The result is None if nothing disagrees. Where birth dates cannot be compared, the number
        may be another hospital's, so sex and name must not differ.
        """
        pid, people = self.segments[0], [each.profile for each in records if each.profile]
        if (born := birth_date(pid)) and (births := {p.birth_date for p in people} - {None}):
            return None if born in births else "birth_date_differs"
        if any(p.encounter and self.visit.number in p.encounter.numbers for p in records):
            return None
        sex, sexes = SEXES.get(pid.get(8).upper()), {p.sex for p in people} - {None}
        family, names = _words(pid.get(5)), {word for p in people for word in _words(p.name)}
        differs = (sex and sexes and sex not in sexes) or (
            family and names and family.isdisjoint(names)
        )
        return "person_differs" if differs else None


def _words(name: str) -> set[str]:
    """Returns the words of a name without case, accents or apostrophes, which senders vary."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return set(re.findall("[a-z]+", plain.replace("'", "")))
