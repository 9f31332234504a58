"""HL7's times, codes and identifiers. Nothing here raises."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple, Self

from fhir_adapter.codes import is_loinc_code
from fhir_adapter.datatypes import LOINC, day_of, instant, written_time
from fhir_adapter.hl7v2.message import Message, Segment

Resource = dict[str, Any]

_TIME = re.compile(
    r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?(?:\.\d+)?)?(?:([+-]\d\d):?(\d\d))?", re.ASCII
)
_SYSTEMS = {"LN": LOINC, "SCT": "http://snomed.info/sct", "MDC": "urn:iso:std:iso:11073:10101"}
_LONGEST = 200
_SOON_SENT = (timedelta(minutes=-5), timedelta(minutes=55))


@lru_cache(maxsize=1024)
def in_fhir(written: str) -> str:
    """The same date or time as FHIR writes it. What is neither is left for the reader to refuse."""
    if not (found := _TIME.fullmatch(written)):
        return written
    year, month, day, hour, minute, second, offset, minutes = found.groups()
    if not hour:
        return f"{year}-{month}-{day}"
    zone = f"{offset}:{minutes}" if offset else ""
    return f"{year}-{month}-{day}T{hour}:{minute or '00'}:{second or '00'}{zone}"


@dataclass(frozen=True)
class Times:
    """Reads the times of one message."""

    zone: tzinfo | None
    sent: datetime | None

    @classmethod
    def of(cls, message: Message, zone: tzinfo | None, received: datetime | None = None) -> Self:
        """MSH-7's offset stands in only for want of a zone: it is wrong once the clocks change."""
        written = message.header.get(7)
        if zone is None and (sent := written_time(in_fhir(written))):
            zone = sent.tzinfo
        return cls(zone, cls(zone, received).moment(written) or received)

    def moment(self, written: str) -> datetime | None:
        """In the hour that the clocks repeat, the one that came shortly before the message."""
        text = in_fhir(written)
        if found := instant(text, self.zone):
            return found
        if not (self.zone and self.sent and (local := written_time(text))):
            return None
        both = (local.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        return next((at for at in both if _SOON_SENT[0] <= self.sent - at < _SOON_SENT[1]), None)

    def first(self, *written: str) -> str | None:
        """The first that is a moment or, failing that, the first that says anything."""
        found = next(filter(None, map(self.moment, written)), None)
        return found.isoformat() if found else next(map(in_fhir, filter(None, written)), None)


def concept(segment: Segment, field: int, local: str | None = None) -> Resource:
    """`local` is the system of a code that names none."""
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
    # Short local codes can have LOINC's shape and check digit by chance.
    return LOINC if len(code) > 4 and is_loinc_code(code) else local


class Identifier(NamedTuple):
    value: str
    authorities: tuple[str, ...]
    """Its assigning authority's name and universal id or, lacking both, its type."""
    kind: str


def identifiers(segment: Segment, field: int) -> list[Identifier]:
    return [
        Identifier(value, tuple(filter(None, each.components(4, 2))) or (kind,), kind)
        for each in segment.repetitions(field)
        for value, kind in [(each.get(1), each.get(5))]
        if 0 < len(value) <= _LONGEST
    ]


def birth_date(pid: Segment) -> date | None:
    return day_of(in_fhir(pid.get(7))[:10])
