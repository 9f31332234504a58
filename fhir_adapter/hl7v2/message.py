"""Parses an HL7 v2 message into segments and fields.

A field is split only when it is asked for. The `hl7` library is not used here, because it splits
every field, which costs more than storing the message, and its unescaping logs the patient's text.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Final, NamedTuple

ERASED = '""'
"""The field value that deletes an earlier value.

An empty field leaves the earlier value as it is.
"""
USUAL_ENCODING: Final = "cp1252"
"""The default character set.

The unit parser also copes with a UTF-8 ° or µ that is misread in it.
"""

_HEADER = re.compile(rb"MSH([!-/:-@\[-`{-~])((?:(?!\1)[!-/:-@\[-`{-~]){2,5})\1[^\r\n]*")
_LINE_ENDS = re.compile("[\r\n]+")
_SEGMENT_NAME = re.compile("[A-Z][A-Z0-9]{2}")
_ENCODINGS = {"UNICODE UTF-8": "utf-8", "UTF-8": "utf-8"} | {
    f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)
}
_MOST_PATIENTS = 100
_HEX = re.compile("X(?:[0-9A-Fa-f]{2})+")


class FaultyMessageError(Exception):
    """A message cannot be used.

    The error's text is fixed, so it is safe to log and to send back.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(FAULTS[reason])
        self.reason = reason


FAULTS = {
    "not_hl7": "it does not begin with an MSH segment",
    "several_messages": "it holds more than one MSH segment",
    "many_patients": f"it is about more than {_MOST_PATIENTS} patients",
    "cut_off": "its frame was cut off by the start of another",
    "too_large": "it is larger than feed.largest_frame_kb",
    "other_processing_id": "its MSH-11 is not feed.processing_id",
    "no_patient": "it has no PID segment with an identifier",
    "unknown_authority": "no identifier in PID-3 is of an authority in feed.authorities",
    "no_merged_patient": "it has no MRG segment with an identifier",
    "unmatched": "the EHR has no patient, or more than one, with its identifier",
    "birth_date_differs": "the EHR's patient with its identifier has another birth date",
    "person_differs": "it has no birth date, and the EHR's patient has another sex or name",
    "ehr_failed": "the EHR could not be searched for its patient",
    "internal": "the service failed on it",
}


class Delimiters(NamedTuple):
    field: str
    component: str
    repetition: str
    escape: str
    subcomponent: str
    encoding: str

    def unescaped(self, written: str) -> str:
        pieces = written.split(self.escape)
        # An unpaired escape character was meant literally.
        if len(pieces) % 2 == 0:
            return written.strip()
        pieces[1::2] = map(self._meaning, pieces[1::2])
        return "".join(pieces).strip()

    def _meaning(self, sequence: str) -> str:
        if _HEX.fullmatch(sequence):
            return bytes.fromhex(sequence[1:]).decode(self.encoding, "replace")
        # Any other sequence only formats text.
        return dict(zip("FSRET", self, strict=False)).get(sequence, " ")


class Segment:
    """One segment of a message.

    Its fields and their parts are numbered from 1, as in the standard.
    """

    __slots__ = ("_fields", "delimiters", "line", "name")

    def __init__(self, line: str, delimiters: Delimiters) -> None:
        self._fields, self.delimiters = line.split(delimiters.field), delimiters
        self.line, self.name = line, self._fields[0]
        if self.name == "MSH":
            self._fields.insert(1, delimiters.field)

    def written(self, field: int) -> str:
        return self._fields[field] if field < len(self._fields) else ""

    def whole(self, field: int) -> str:
        """Returns a field's whole text, unescaped and with any delimiters left in."""
        return self.delimiters.unescaped(self.written(field))

    def get(self, field: int, component: int = 1) -> str:
        return self.components(field, component)[-1]

    def components(self, field: int, count: int) -> list[str]:
        """Returns the first `count` components of a field, with empty strings for missing ones.

        Only the field's first repetition and each component's first subcomponent are read.
        """
        marks = self.delimiters
        if not (written := self.written(field)) or written == ERASED:
            return [""] * count
        found = written.partition(marks.repetition)[0].split(marks.component, count)[:count]
        read = marks.unescaped if marks.escape in written else str.strip
        texts = [read(each.partition(marks.subcomponent)[0]) for each in found]
        return texts + [""] * (count - len(texts))

    def repetitions(self, field: int) -> Iterator["Segment"]:
        """Yields each repetition of a field as a segment of its own.

        That segment's fields are the repetition's components, and its components are the
        subcomponents.
        """
        marks = self.delimiters
        inner = marks._replace(field=marks.component, component=marks.subcomponent)
        for written in self.written(field).split(marks.repetition):
            yield Segment(marks.component + written, inner)


class Message:
    def __init__(self, content: bytes, encoding: str) -> None:
        """Parses a message in the character set that MSH-18 names, or else in `encoding`."""
        content = content.removeprefix(BOM_UTF8).lstrip()
        if not (header := _HEADER.match(content)):
            raise FaultyMessageError("not_hl7")
        field, others = header[1].decode(), header[2].decode()
        component, repetition, escape, subcomponent = [*others, *"^~\\&"[len(others) :]][:4]
        marks = Delimiters(field, component, repetition, escape, subcomponent, encoding)
        named = Segment(header[0].decode("latin-1"), marks).get(18).upper()
        self.delimiters = marks._replace(encoding=_ENCODINGS.get(named, encoding))
        text = content.decode(self.delimiters.encoding, "replace")
        self.lines: list[str] = []
        for line in _LINE_ENDS.split(text):
            if line[3:4] == field and _SEGMENT_NAME.match(line):
                self.lines.append(line)
            elif field in line:
                # This line continues a segment that was wrapped, or whose text holds a line end.
                self.lines[-1] += line
        self.header = Segment(self.lines[0], self.delimiters)
        self.kind, self.event = (each.upper() for each in self.header.components(9, 2))

    @cached_property
    def segments(self) -> list[Segment]:
        return [Segment(line, self.delimiters) for line in self.lines]

    @property
    def sender(self) -> str:
        return "/".join(filter(None, (self.header.get(3), self.header.get(4))))

    def first(self, name: str, among: Sequence[Segment] | None = None) -> Segment:
        """Returns the first segment of this name, or an empty segment if there is none."""
        found = (each for each in (self.segments if among is None else among) if each.name == name)
        return next(found, None) or Segment(name, self.delimiters)

    def patients(self) -> list[list[Segment]]:
        """Returns the segments about each patient: a PID and the segments after it."""
        if any(each.name == "MSH" for each in self.segments[1:]):
            raise FaultyMessageError("several_messages")
        if not (found := groups(self.segments, "PID")):
            raise FaultyMessageError("no_patient")
        if len(found) > _MOST_PATIENTS:
            raise FaultyMessageError("many_patients")
        return found

    def about(self, patient: Sequence[Segment]) -> bytes:
        """Returns a message that holds only the header, the EVN and one patient's segments."""
        lines = (each.line for each in (self.header, self.first("EVN"), *patient))
        return "\r".join(lines).encode(self.delimiters.encoding, "replace")


def groups(segments: Sequence[Segment], leader: str) -> list[list[Segment]]:
    found: list[list[Segment]] = []
    for segment in segments:
        if segment.name == leader:
            found.append([])
        if found:
            found[-1].append(segment)
    return found
