"""Files of HL7 v2 messages, as the FHIR resources that would say the same."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import IO, Any

from fhir_adapter.hl7v2.datatypes import Resource, Times
from fhir_adapter.hl7v2.message import USUAL_ENCODING, FaultyMessageError, Message, Segment
from fhir_adapter.hl7v2.movements import read_visit
from fhir_adapter.hl7v2.results import ResultReader
from fhir_adapter.hl7v2.treatments import treatments
from fhir_adapter.mapping import CodeMap
from fhir_adapter.results import STAGES, Stage
from sepsis_cds.files.registry import Registry
from sepsis_engine import InputError

_LARGEST_MESSAGE = 64 * 2**20
_KINDS = ("ADT", "ORU", "RAS", "RDE")
# A byte-order mark, MLLP's framing and the indent of pasted text.
_AROUND = "\xef\xbb\xbf\x0b\x1c\x1a \t\n"
_HEADER = re.compile(r"(MSH|FHS|BHS)[^\w\s]{3}")


def holds_messages(path: Path) -> bool:
    """Engines save them under any name, and their logs put lines before the first."""
    try:
        with _open(path) as file:
            start = file.read(4096)
    except (OSError, EOFError, zlib.error):
        return False
    return any(_HEADER.match(line.lstrip(_AROUND)) for line in start.split("\n"))


class MessageFiles:
    """The first pass, made here, follows the patients and their visits."""

    def __init__(
        self, paths: Sequence[Path], codes: CodeMap, zone: tzinfo | None, damage: list[str]
    ) -> None:
        self._reader, self._zone, self._registry = ResultReader(codes), zone, Registry()
        self.unwanted: list[str] = []
        """The type of each message that says nothing of a stay."""
        for path in paths:
            for message, segments, times in self._patients(path, damage, self.unwanted):
                self._registry.note(message, segments, times, path)

    def people(self) -> Iterator[tuple[Resource, Path]]:
        """Patients and Encounters, each with a file that tells of it."""
        return self._registry.resources()

    def resources(self, path: Path) -> Iterator[Resource]:
        """Results and treatments."""
        for place, (message, segments, times) in enumerate(self._patients(path, [], [])):
            if message.kind == "ADT" or not (patient := self._registry.patient_id(segments[0])):
                continue
            visit = self._registry.encounter_id(patient, read_visit(message, segments, times))
            whose: Resource = {"subject": {"reference": f"Patient/{patient}"}}
            whose |= {"encounter": {"reference": f"Encounter/{visit}"}} if visit else {}
            found = (
                self._reader.observations(message, segments, times) if message.kind == "ORU" else []
            )
            for resource in (
                *(_ordered(each, place) for each in found),
                *treatments(message, segments, times),
            ):
                yield resource | whose | {"id": f"{patient}:{resource['id']}"}

    def _patients(
        self, path: Path, damage: list[str], unwanted: list[str]
    ) -> Iterator[tuple[Message, list[Segment], Times]]:
        count = 0
        for count, content in enumerate(_contents(path), 1):
            try:
                message = Message(content, USUAL_ENCODING)
                if message.kind not in _KINDS:
                    unwanted.append(message.kind)
                    continue
                # Some ADT messages are about a bed alone.
                if message.kind == "ADT" and not message.first("PID").written(3):
                    continue
                about = message.patients()
                if not all(self._registry.is_named(segments[0]) for segments in about):
                    raise FaultyMessageError("no_patient")
            except FaultyMessageError as fault:
                damage.append(f"{path}, message {count} cannot be read: {fault}")
            else:
                times = Times.of(message, self._zone)
                yield from ((message, segments, times) for segments in about)
        if not count:
            raise InputError(
                f"{path} holds no HL7 v2 message; each begins a line with MSH|, in UTF-8 or ANSI"
            )


def _ordered(observation: Resource, place: int) -> Resource:
    """Without a place in the order, a preliminary result gives way to a final one, however late."""
    stage = STAGES.get(observation["status"], Stage.PENDING)
    meta = observation.pop("meta", {})
    return observation | ({"meta": meta | {"versionId": place}} if stage >= Stage.FINAL else {})


def _contents(path: Path) -> Iterator[bytes]:
    lines: list[str] = []
    size = 0
    try:
        with _open(path) as file:
            for written in iter(lambda: file.readline(_LARGEST_MESSAGE), ""):
                line = written.lstrip(_AROUND).rstrip("\n\x1c")
                if _HEADER.match(line):
                    if lines:
                        yield "\r".join(lines).encode("latin-1")
                    lines, size = [line] if line.startswith("MSH") else [], 0
                elif lines:
                    lines.append(line)
                if (size := size + len(written)) >= _LARGEST_MESSAGE:
                    raise InputError(f"{path} holds a message of over 64 MB; remove it")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is not a whole gzip file; copy or export it again") from None
    if lines:
        yield "\r".join(lines).encode("latin-1")


def _open(path: Path) -> IO[Any]:
    """Byte for byte, since each message names its own character set."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file: IO[Any] = opener(path, "rt", encoding="latin-1")
    return file
