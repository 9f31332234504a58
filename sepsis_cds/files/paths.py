"""Finds the files that some paths stand for, and counts whatever reading them leaves out."""

import filecmp
import os
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from fhir_adapter.codes import TEXT
from fhir_adapter.results import UNREADABLE, Refusal
from fhir_adapter.vocabulary import Word
from sepsis_cds.files.messages import holds_messages
from sepsis_cds.files.tables import Use, is_extract
from sepsis_engine import InputError

UNFINISHED = ".unfinished"
"""A file of this name marks a folder that `fetch` has not finished, and that is not read."""
_MOST_WORDS = 12
_FHIR = (".json", ".ndjson", ".jsonl")
_TABLES = (".csv", ".tsv", ".txt", ".parquet")
_PACKED = (".zip", ".tar", ".tgz", ".xz", ".bz2", ".7z", ".tar.gz", ".psv.gz", ".txt.gz")
_COMPANIONS = ("readme", "license", "licence", "outcomes", "sha256sums", "index.html")
_FORMATS = (
    "FHIR .json or .ndjson, HL7 v2 messages, warehouse .csv or .parquet, "
    "or PhysioNet .psv or .txt files"
)


@dataclass
class Tally:
    refusals: Counter[str] = field(default_factory=Counter)
    """This counts the refused values by reason."""
    zoneless: bool = False
    """This is true if times without an offset were taken as UTC."""
    tables: list[Use] = field(default_factory=list)
    """This says how each table of an extract was used."""
    unrecognised: Counter[Word] = field(default_factory=Counter)
    """This counts the routes, actions, dispositions and likely antimicrobials not understood."""
    _counts: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)

    def note(self, what: str, example: object, count: int = 1) -> None:
        self._counts[what] += count
        self._examples.setdefault(what, str(example))

    def add(self, other: "Tally") -> None:
        """Takes in the notes and refusals that a worker counted for a later part of the input."""
        self.refusals += other.refusals
        for what, count in other._counts.items():
            self.note(what, other._examples[what], count)

    def refuse(self, refusal: Refusal, example: object) -> None:
        self.refusals[refusal.reason] += 1
        if refusal.variable and refusal.reason in UNREADABLE:
            self.note(f"{refusal.variable} values refused as {refusal.reason}", example)
        elif refusal.reason == "unmapped_code" and refusal.code.startswith(TEXT):
            self.note("values under a name that is no variable's", refusal.code.partition("|")[2])

    def notes(self) -> list[str]:
        """Returns the notes for the terminal. They name files and ids, so never log them."""
        unknown = self.unrecognised.most_common()
        words = [f"{word} is not recognised, and can be mapped: {n:,}" for word, n in unknown]
        more = f"{len(words) - _MOST_WORDS} more words are not recognised; --starter lists them all"
        return (
            words[:_MOST_WORDS]
            + [more] * (len(words) > _MOST_WORDS)
            + [
                f"{what}: {count:,} ({'first: ' if count > 1 else ''}{self._examples[what]})"
                for what, count in self._counts.items()
            ]
        )


class Files(NamedTuple):
    fhir: list[Path]
    extracts: list[Path]
    challenge: list[Path]
    messages: list[Path]


def find_files(paths: Sequence[Path], tally: Tally) -> Files:
    """Returns the files under the paths by format, each once however many paths lead to it."""
    fhir: list[Path] = []
    extracts: list[Path] = []
    messages: list[Path] = []
    challenge: dict[str, Path] = {}
    seen: set[Path] = set()
    for path in paths:
        if not path.is_dir():
            _check_named_file(path)
        for file in _walk(path, path.resolve(), seen):
            name = file.name.lower()
            if name.removesuffix(".gz").endswith(_FHIR):
                fhir.append(file)
            elif name.removesuffix(".gz").endswith(".hl7") or (
                not name.endswith((".psv", ".parquet")) and holds_messages(file)
            ):
                messages.append(file)
            elif name.endswith(".psv") or (name.endswith(".txt") and _is_stay(file, file == path)):
                first = challenge.setdefault(file.stem, file)
                if first != file and not filecmp.cmp(first, file, shallow=False):
                    raise InputError(f"{first} and {file} are two stays of one name; rename one")
            elif _is_table(file, named=file == path):
                extracts.append(file)
            elif file == path:
                fhir.append(file)
            elif not name.startswith(_COMPANIONS):
                tally.note(
                    "files skipped as not FHIR JSON, HL7 v2, an extract or a challenge's", file
                )
    if not (fhir or extracts or challenge or messages):
        names = ", ".join(map(str, paths))
        raise InputError(f"nothing to read in {names}; give {_FORMATS}, out of any archive")
    return Files(fhir, extracts, list(challenge.values()), messages)


def _is_table(file: Path, named: bool) -> bool:
    """Says whether to read a file as a table of an extract.

    A .csv that the user named always is, so that they are told why it cannot be read.
    """
    name = file.name.lower().removesuffix(".gz")
    if not name.endswith(_TABLES) or name.startswith(_COMPANIONS):
        return False
    return (named and not name.endswith(".txt")) or is_extract(file)


def _check_named_file(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, but is read twice; save it as a file")
    if path.name.lower().endswith(_PACKED):
        raise InputError(f"{path} is an archive; unpack it and give the folder")


def _walk(path: Path, real: Path, seen: set[Path]) -> Iterator[Path]:
    """Yields the files under a path. `real` is that path with its links resolved."""
    if real in seen:
        return
    seen.add(real)
    if not path.is_dir():
        yield path
        return
    if (path / UNFINISHED).exists():
        raise InputError(f"the fetch into {path} is unfinished; run `sepsis-cds fetch` again")
    for entry in sorted(os.scandir(path), key=attrgetter("name")):
        if not entry.name.startswith((".", "__MACOSX")):
            own = real / entry.name
            yield from _walk(path / entry.name, own.resolve() if entry.is_symlink() else own, seen)


def _is_stay(text_file: Path, named: bool) -> bool:
    """Says whether a .txt file is a stay of the 2012 challenge.

    A name made of digits is enough, so that a damaged stay is reported and not skipped.
    """
    if text_file.stem.isdigit():
        return True
    with text_file.open("rb") as file:
        start = file.readline(200).removeprefix(BOM_UTF8).lstrip().lower()
    return b"parameter" in start or (
        named and not start.startswith(b"{") and not is_extract(text_file)
    )
