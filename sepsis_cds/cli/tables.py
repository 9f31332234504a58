"""Writing a table of results as CSV, which takes the place of the output only once it is whole."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, tzinfo
from io import StringIO
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from fhir_adapter.spreadsheet import as_text
from sepsis_engine import InputError

_DATA = (".psv", ".txt", ".json", ".ndjson", ".jsonl", ".gz", ".hl7")


def check_output(output: Path, inputs: Iterable[Path | None]) -> None:
    """`--output *.psv` or a slip of the shell must not cost the user a file."""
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
    """Returns the rows as lines of CSV, with their times in `zone` if that is given."""
    cells: dict[type, Callable[[Any], str]] = {
        float: "{:.7f}".format,
        tuple: " ".join,
        str: as_text,
        datetime: lambda at: (at.astimezone(zone) if zone else at).isoformat(timespec="seconds"),
        type(None): lambda _: "",
    }
    table = csv.writer(text := StringIO(), lineterminator="\n")
    table.writerows([cells.get(type(cell), str)(cell) for cell in row] for row in rows)
    return text.getvalue()


@contextmanager
def _replacing(path: Path) -> Iterator[IO[str]]:
    """Only its owner can read it."""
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
