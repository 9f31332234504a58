"""Writes a table of results as CSV, which takes the place of the output only once it is whole."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, tzinfo
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from fhir_adapter.spreadsheet import as_text
from sepsis_engine import InputError

_DATA = (".psv", ".txt", ".json", ".ndjson", ".jsonl", ".gz", ".hl7")


def check_output(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses an output that could overwrite an input, as `--output *.psv` would."""
    if output.exists() and not output.is_file():
        raise InputError(f"--output {output} is a folder or a device; name a .csv file")
    if output.suffix.lower() in _DATA or output.resolve() in (p.resolve() for p in inputs if p):
        raise InputError(f"--output {output} could overwrite an input; name another .csv file")
    if not output.parent.is_dir():
        raise InputError(f"the folder of --output {output} does not exist; create it first")


def write_table(
    path: Path, columns: Sequence[str], rows: Iterable[Iterable[Any]], zone: tzinfo | None
) -> None:
    write_csv(path, columns, [as_csv(rows, zone)])


def write_csv(path: Path, columns: Sequence[str], parts: Iterable[str]) -> None:
    """Writes a header, and then the parts that `as_csv` has made."""
    with _replacing(path) as file:
        file.write(as_csv([columns], None))
        file.writelines(parts)


def as_csv(rows: Iterable[Iterable[Any]], zone: tzinfo | None) -> str:
    """Returns the rows as lines of CSV, with their times in `zone` if that is given.

    The cells are written column by column, which takes half the time of `csv.writer`.
    """
    columns = [_written(column, zone) for column in zip(*rows, strict=True)]
    return "".join([f"{line}\n" for line in map(",".join, zip(*columns, strict=True))])


def _written(column: Sequence[Any], zone: tzinfo | None) -> list[str]:
    """Returns one column's cells as CSV. All that are not None must be of one type."""
    sample = next((cell for cell in column if cell is not None), None)
    if isinstance(sample, float):
        return ["" if cell is None else f"{cell:.7f}" for cell in column]
    if isinstance(sample, datetime):
        return ["" if at is None else _in_iso(at, zone) for at in column]
    if isinstance(sample, tuple):
        column = list(map(" ".join, column))
    texts = {cell: _as_cell(cell) for cell in set(column)}
    return list(map(texts.__getitem__, column))


def _in_iso(at: datetime, zone: tzinfo | None) -> str:
    return (at.astimezone(zone) if zone else at).isoformat(timespec="seconds")


def _as_cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = as_text(str(value))
    is_plain = not ("," in text or '"' in text or "\n" in text or "\r" in text)
    return text if is_plain else '"{}"'.format(text.replace('"', '""'))


@contextmanager
def _replacing(path: Path) -> Iterator[IO[str]]:
    """Yields a temporary file that only its owner can read, and moves it to `path` on success."""
    path = path.resolve()
    with NamedTemporaryFile(
        "w", encoding="utf-8", newline="", dir=path.parent, prefix=f".{path.name}.", delete=False
    ) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
