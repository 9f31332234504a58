"""Reads HL7 v2 times, codes and identifiers, without raising an error for bad input."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple, Self

from fhir_adapter.codes import is_loinc_code
from fhir_adapter.datatypes import LOINC, Resource, day_of, instant, written_time
from fhir_adapter.hl7v2.message import Delimiters, Message, Segment

SEXES = {"F": "female", "M": "male"}

_TIME = re.compile(
    r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?(?:\.\d+)?)?(?:([+-]\d\d):?(\d\d))?", re.ASCII
)
_SYSTEMS = {"LN": LOINC, "SCT": "http://snomed.info/sct", "MDC": "urn:iso:std:iso:11073:10101"}
_LONGEST, _LONGEST_LIST = 200, 8000
_SOON_SENT = (timedelta(minutes=-5), timedelta(minutes=55))


@lru_cache(maxsize=1024)
def in_fhir(written: str) -> str:
    """Rewrites an HL7 date or time in FHIR's format.

    Any other text is returned unchanged, for the reader of Observations to refuse.
    """
    if not (found := _TIME.fullmatch(written)):
        return written
    year, month, day, hour, minute, second, offset, minutes = found.groups()
    if not hour:
        return f"{year}-{month}-{day}"
    if (hour, minute or "00") == ("24", "00") and (ending := day_of(f"{year}-{month}-{day}")):
        (year, month, day), hour = str(ending + timedelta(days=1)).split("-"), "00"
    zone = f"{offset}:{minutes}" if offset else ""
    return f"{year}-{month}-{day}T{hour}:{minute or '00'}:{second or '00'}{zone}"


@dataclass(frozen=True)
class Times:
    """Reads the times of one message."""

    zone: tzinfo | None
    sent: datetime | None
    may_be_late: bool = False
    """Whether the message is live and may have waited in a queue, so its times may be old."""

    @classmethod
    def of(cls, message: Message, zone: tzinfo | None, near: datetime | None = None) -> Self:
        """Returns a reader of the times, with the zone and sending time that MSH-7 implies.

        `near` is when the message arrived, or when the one before it was sent. It settles an MSH-7
        that falls in the hour which the clocks repeat.
        """
        sent = written_time(in_fhir(message.header.get(7)))
        if sent and sent.tzinfo:
            # In HL7, a time without an offset takes MSH-7's. Where that agrees with the site's
            # zone, the zone is used, because it is also right for a sample from before the clocks
            # changed.
            agrees = zone and sent.astimezone(zone).utcoffset() == sent.utcoffset()
            return cls(zone if agrees else sent.tzinfo, sent.astimezone(UTC))
        if not (sent and zone):
            return cls(zone, None)
        both = _meanings(sent, zone)
        return cls(zone, min(both, key=lambda at: abs(at - (near or both[0]))))

    def moment(self, written: str) -> datetime | None:
        """Parses an HL7 time, or returns None if it is invalid or ambiguous.

        A time in the hour that the clocks repeat is accepted only if the sending time leaves one
        meaning.
        """
        text = in_fhir(written)
        if found := instant(text, self.zone):
            return found
        if not (self.zone and self.sent and (local := written_time(text))):
            return None
        ages = {at: self.sent - at for at in _meanings(local, self.zone)}
        past = [at for at, age in ages.items() if age >= _SOON_SENT[0]]
        likely = past if self.may_be_late else [at for at in past if ages[at] < _SOON_SENT[1]]
        return likely[0] if len(likely) == 1 else None

    def earliest(self, written: str) -> datetime | None:
        """Parses an HL7 time, choosing the earlier meaning of an ambiguous one.

        The earlier meaning is the safer, because it overrides fewer other events.
        """
        local = written_time(in_fhir(written))
        return self.moment(written) or (
            _meanings(local, self.zone)[0] if local and self.zone else None
        )

    def first(self, *written: str) -> str | None:
        """Returns the first of these times that parses, in FHIR's format.

        If none parses, the first that is not empty is returned, so that it can be refused.
        """
        found = next(filter(None, map(self.moment, written)), None)
        return found.isoformat() if found else next(map(in_fhir, filter(None, written)), None)


def _meanings(local: datetime, zone: tzinfo) -> list[datetime]:
    return [local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def concept(segment: Segment, field: int, local: str | None = None) -> Resource:
    """Converts a coded field to a CodeableConcept.

    `local` is the system for a code that names none.
    """
    code, name, system, other_code, other_name, other_system = segment.components(field, 6)
    codings = [
        {"system": _system(of, own, local), "code": own[:_LONGEST], "display": display}
        for own, display, of in ((code, name, system), (other_code, other_name, other_system))
        if own
    ]
    return {"coding": codings, "text": name or other_name}


def _system(named: str, code: str, local: str | None) -> str | None:
    if named:
        return _SYSTEMS.get(named.upper(), named[:_LONGEST])
    # A short local code can pass LOINC's check digit by chance, so it is not taken for LOINC.
    return LOINC if len(code) > 4 and is_loinc_code(code) else local


class Identifier(NamedTuple):
    value: str
    authorities: tuple[str, ...]
    """The assigning authority's name and universal id or, without either, the identifier's type."""
    kind: str


def identifiers(segment: Segment, field: int) -> Sequence[Identifier]:
    return _identifiers(segment.written(field)[:_LONGEST_LIST], segment.delimiters)


@lru_cache(maxsize=4096)
def _identifiers(written: str, delimiters: Delimiters) -> Sequence[Identifier]:
    return [
        Identifier(value, tuple(filter(None, each.components(4, 2))) or (kind,), kind)
        for each in Segment(delimiters.field + written, delimiters).repetitions(1)
        for value, kind in [(each.get(1), each.get(5))]
        if 0 < len(value) <= _LONGEST
    ]


def birth_date(pid: Segment) -> date | None:
    return day_of(in_fhir(pid.get(7))[:10])
