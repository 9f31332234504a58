"""Reads files of HL7 v2 messages as the FHIR resources that would say the same."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from io import StringIO
from pathlib import Path
from typing import IO, Any

from fhir_adapter.datatypes import Resource
from fhir_adapter.hl7v2.datatypes import Times
from fhir_adapter.hl7v2.message import USUAL_ENCODING, FaultyMessageError, Message, Segment
from fhir_adapter.hl7v2.movements import read_visit
from fhir_adapter.hl7v2.results import ResultReader
from fhir_adapter.hl7v2.treatments import treatments
from fhir_adapter.hl7v2.versions import WHOLE_ORDER
from fhir_adapter.mapping import CodeMap
from sepsis_cds.files.registry import Registry, record_number
from sepsis_engine import InputError

_LARGEST_MESSAGE = 64 * 2**20
_KINDS = ("ADT", "ORU", "RAS", "RDE")
_SNIFFED = 4096
# A byte-order mark and the indent of pasted text are stripped from the start of a segment.
_AROUND = "\xef\xbb\xbf \t"
_BREAKS = re.compile(r"[\x0b\x1c\x1a]|(?:\xef\xbb\xbf)?(?=MSH\|\^~\\&)")
_HEADER = re.compile(r"(MSH|FHS|BHS)[^\w\s]{3}")


def holds_messages(path: Path) -> bool:
    """Says whether a file holds HL7 v2 messages, by looking for a header near its start.

    Interface engines save messages under any name, and their logs put other lines first.
    """
    try:
        with _open(path) as file:
            start = StringIO(file.read(_SNIFFED))
    except (OSError, EOFError, zlib.error):
        return False
    return any(map(_HEADER.match, _lines(start)))


class MessageFiles:
    """This reads a set of message files. Making one finds their patients and visits."""

    def __init__(
        self, paths: Sequence[Path], codes: CodeMap, zone: tzinfo | None, damage: list[str]
    ) -> None:
        self._reader, self._zone = ResultReader(codes), zone
        self._places = {path: number << 40 for number, path in enumerate(paths)}
        self.notes: dict[tuple[Path, int], tuple[str, str]] = {}
        """This maps a file and a message's number to what was left out, and an example."""
        self._cancelled_orders: set[tuple[str, ...]] = set()
        self.registry = self._follow(paths, Registry({}), damage)
        if shared := self.registry.shared_numbers():
            self.registry = self._follow(paths, Registry(shared), [])

    def _follow(self, paths: Sequence[Path], registry: Registry, damage: list[str]) -> Registry:
        for path in paths:
            for _, message, segments, times in self._patients(path, damage):
                registry.note(message, segments, times, path)
        return registry

    def may_be_cancelled(self, result_id: str) -> bool:
        """Says whether a message that has been read cancels this result's whole order."""
        return bool(self._cancelled_orders) and _order_of(result_id) in self._cancelled_orders

    def resources(self, path: Path) -> Iterator[Resource]:
        """Yields the results and the treatments in one file."""
        for number, message, segments, times in self._patients(path, []):
            if message.kind == "ADT":
                continue
            named = read_visit(message, segments, times)
            if not (patient := self.registry.patient_id(segments[0], named)):
                what = "HL7 v2 messages left out for another birth date than their patient's"
                self.notes[path, number] = what, f"{path}, message {number}"
                continue
            visit = self.registry.encounter_id(patient, named)
            about: Resource = {"subject": {"reference": f"Patient/{patient}"}}
            about |= {"encounter": {"reference": f"Encounter/{visit}"}} if visit else {}
            sent = times.sent and times.sent.isoformat()
            about["meta"] = {"lastUpdated": sent, "versionId": self._places[path] + number}
            is_oru = message.kind == "ORU"
            found = self._reader.observations(message, segments, times) if is_oru else []
            self._cancelled_orders.update(
                _order_of(o["id"]) for o in found if WHOLE_ORDER in o["id"]
            )
            if any(each["status"] == "registered" for each in found):
                what = "HL7 v2 messages with values left out as unverified, by the status R or S"
                self.notes[path, number] = what, f"{path}, message {number}"
            for resource in (*found, *treatments(message, segments, times)):
                yield resource | about | {"id": f"{resource['id']}:{patient}"}

    def _patients(
        self, path: Path, damage: list[str]
    ) -> Iterator[tuple[int, Message, list[Segment], Times]]:
        number, last_sent = 0, None
        for number, content in enumerate(_contents(path), 1):
            try:
                message = Message(content, USUAL_ENCODING)
                # Some ADT messages are about a bed alone.
                if message.kind not in _KINDS or (
                    message.kind == "ADT" and not message.first("PID").written(3)
                ):
                    self.notes[path, number] = (
                        "HL7 v2 messages skipped for their type",
                        message.kind,
                    )
                    continue
                about = message.patients()
                if not all(record_number(segments[0], 3) for segments in about):
                    raise FaultyMessageError("no_patient")
            except FaultyMessageError as fault:
                damage.append(f"{path}, message {number} cannot be read: {fault}")
            else:
                times = Times.of(message, self._zone, last_sent)
                last_sent = times.sent or last_sent
                yield from ((number, message, segments, times) for segments in about)
        if not number:
            raise InputError(f"{path} holds no HL7 v2 message; save it as UTF-8 or ANSI text")


def _order_of(result_id: str) -> tuple[str, ...]:
    """Returns the start of a lab result's id, which names its sender and its order."""
    return tuple(result_id.split(":", 3)[:3])


def _lines(file: IO[str]) -> Iterator[str]:
    """Yields a file's segments, splitting any line that has a message header in its middle.

    Joined files and interface engines' logs can have such lines.
    """
    for written in iter(lambda: file.readline(_LARGEST_MESSAGE), ""):
        for piece in _BREAKS.split(written):
            yield piece.lstrip(_AROUND).rstrip("\n")


def _contents(path: Path) -> Iterator[bytes]:
    lines: list[str] = []
    size = 0
    try:
        with _open(path) as file:
            for line in _lines(file):
                if _HEADER.match(line):
                    if lines:
                        yield "\r".join(lines).encode("latin-1")
                    lines, size = [line] if line.startswith("MSH") else [], 0
                elif lines:
                    lines.append(line)
                if (size := size + len(line) + 1) >= _LARGEST_MESSAGE:
                    raise InputError(f"{path} holds a message of over 64 MB; remove it")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is not a whole gzip file; copy or export it again") from None
    if lines:
        yield "\r".join(lines).encode("latin-1")


def _open(path: Path) -> IO[Any]:
    """Opens a file as Latin-1, which keeps every byte, since each message names its encoding."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file: IO[Any] = opener(path, "rt", encoding="latin-1")
    return file
