"""HL7's times, codes and identifiers. Nothing here raises."""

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
    """The same date or time as FHIR writes it. What is neither is left for the reader to refuse."""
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
    """A live message may have waited in a queue, so nothing shows how old its times are."""

    @classmethod
    def of(cls, message: Message, zone: tzinfo | None, near: datetime | None = None) -> Self:
        """`near` is when it arrived, or when the message before it was sent."""
        sent = written_time(in_fhir(message.header.get(7)))
        if sent and sent.tzinfo:
            # HL7 gives MSH-7's offset to each bare time. The site's zone is better where the two
            # agree, because it is also right for a sample from before the clocks changed.
            agrees = zone and sent.astimezone(zone).utcoffset() == sent.utcoffset()
            return cls(zone if agrees else sent.tzinfo, sent.astimezone(UTC))
        if not (sent and zone):
            return cls(zone, None)
        both = _meanings(sent, zone)
        return cls(zone, min(both, key=lambda at: abs(at - (near or both[0]))))

    def moment(self, written: str) -> datetime | None:
        """A time in the hour that the clocks repeat is read only if it can mean just one moment."""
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
        """The moment or, if it could be either of two, the one that outranks the fewest others."""
        local = written_time(in_fhir(written))
        return self.moment(written) or (
            _meanings(local, self.zone)[0] if local and self.zone else None
        )

    def first(self, *written: str) -> str | None:
        """The first that is a moment or, failing that, the first that says anything."""
        found = next(filter(None, map(self.moment, written)), None)
        return found.isoformat() if found else next(map(in_fhir, filter(None, written)), None)


def _meanings(local: datetime, zone: tzinfo) -> list[datetime]:
    return [local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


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
