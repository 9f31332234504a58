"""Manages the folder that a fetch fills. Files appear only when whole, so a stop loses nothing."""

import gzip
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from fhir_adapter.datatypes import Resource
from sepsis_cds.files.paths import UNFINISHED
from sepsis_engine import InputError

_STATE = ".fetch.json"
_WITHHELD = ".withheld"


class FetchState(BaseModel):
    asked: str
    """This is a digest of the request, so that two cohorts are never mixed in one folder."""
    job: str | None = None
    exported: bool = False
    patients: list[str] | None = None
    """These are the patients who must be searched for one by one."""
    missing_types: dict[str, tuple[str, ...]] = {}
    """This maps each patient whom an export covers to the types that are left to search for."""


class Folder:
    def __init__(self, path: Path, request: object) -> None:
        self.path, asked = path, _digest(ascii(request))
        if (path / _STATE).exists():
            try:
                self.state = FetchState.model_validate_json((path / _STATE).read_bytes())
            except ValidationError:
                raise InputError(f"{path / _STATE} is damaged; fetch into a new folder") from None
            if self.state.asked != asked:
                self._begin_again(asked)
        elif path.exists() and (
            not path.is_dir() or any(p.name != UNFINISHED for p in path.iterdir())
        ):
            raise InputError(f"--output {path} is not empty; name a new folder")
        else:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (path / UNFINISHED).touch()
            self.state = FetchState(asked=asked)
            self.save()

    def _begin_again(self, asked: str) -> None:
        """Takes a corrected request in place of one that failed before it had brought anything."""
        if self.state.job or {each.name for each in self.path.iterdir()} != {_STATE, UNFINISHED}:
            raise InputError(
                f"{self.path} holds another fetch; repeat its options, or name a new folder"
            )
        self.state = FetchState(asked=asked)
        self.save()

    def save(self) -> None:
        with self._replacing(self.path / _STATE) as file:
            file.write(self.state.model_dump_json().encode())

    def finish(self) -> None:
        (self.path / UNFINISHED).unlink(missing_ok=True)

    def of_patient(self, patient_id: str) -> Path:
        """Return a patient's file. Its name is a digest, since some file systems ignore case."""
        return self.path / f"patient-{_digest(patient_id)}.ndjson.gz"

    def of_export(self, number: int, is_error: bool) -> Path:
        return self.path / f"{'.errors' if is_error else 'export'}-{number:04}.ndjson.gz"

    def of_references(self, names: Iterable[str]) -> Path:
        """Return the file for these Medications and Locations, which counts as exported."""
        return self.path / f"export-read-{_digest(' '.join(names))}.ndjson.gz"

    def write(
        self, path: Path, resources: Iterable[Resource], withheld: Iterable[str] = ()
    ) -> None:
        """Write a file, and remember what the EHR withheld from it, each as `Type/id`.

        The id is the patient's if a search was refused.
        """
        if lines := "".join(f"{name.partition('/')[0]} {_digest(name)}\n" for name in withheld):
            (self.path / _WITHHELD).touch(mode=0o600)
            with (self.path / _WITHHELD).open("ab", buffering=0) as file:
                file.write(lines.encode())
        with self.writing(path) as packed:
            packed.writelines(to_json(resource) + b"\n" for resource in resources)

    def withheld(self) -> Counter[str]:
        """Count by type what the EHR withheld, in this run and in earlier ones."""
        path = self.path / _WITHHELD
        lines = set(path.read_text("ascii").splitlines()) if path.exists() else set()
        return Counter(line.partition(" ")[0] for line in sorted(lines))

    def exported(self, errors: bool = False) -> list[Path]:
        return sorted(self.path.glob(".errors-*.gz" if errors else "export-*.gz"))

    @contextmanager
    def writing(self, path: Path) -> Iterator[IO[bytes]]:
        with self._replacing(path) as file, gzip.GzipFile("", "wb", 3, file) as packed:
            yield cast(IO[bytes], packed)

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[IO[bytes]]:
        partial = path.with_name(f".{path.name}.{os.getpid()}.part")
        try:
            partial.touch(mode=0o600)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
