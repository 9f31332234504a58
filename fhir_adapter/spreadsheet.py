"""Reads tables as saved from a spreadsheet, and escapes cells that look like formulas."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import StringIO
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, NamedTuple

from sepsis_engine import InputError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_PROBLEMS_NAMED = 5
_LONGEST_LINE = 2**20
BLOCK_CHARACTERS = 2**21

Rows = Iterator[tuple[int, list[str]]]
Block = Callable[[], Rows]
"""A block is a run of a table's rows. It can be pickled, and is parsed only when it is called."""


class NoHeaderError(InputError):
    """A file has no header row with the required columns, so it is probably another table."""


class Layout(NamedTuple):
    name: str
    needs: str
    """The required columns, in words."""
    column: Callable[[str], str]
    """A function that returns the column which a heading stands for, or an empty string."""
    is_header: Callable[[Collection[str]], bool]
    largest_mb: int | None = 10


def as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Removes the apostrophe that `as_text` puts before a cell that looks like a formula."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def is_rounded(cell: str) -> bool:
    """Returns whether Excel has turned a long id into a number such as 1.23E+11."""
    return bool(re.fullmatch(r"\d([.,]\d+)?E\+\d+", cell, re.IGNORECASE))


def read_table(path: Path, layout: Layout) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's number, as a spreadsheet shows it, and its cells by column name."""
    with open_table(path, layout) as (header, blocks):
        for number, cells in chain.from_iterable(block() for block in blocks):
            named = zip(header, cells, strict=True)
            yield number, {name: from_text(cell.strip()) for name, cell in named if name}


@contextmanager
def open_table(path: Path, layout: Layout) -> Iterator[tuple[list[str], Iterator[Block]]]:
    """Opens a CSV or Parquet table, and yields its column names and its blocks of numbered rows.

    Each row is as long as the header, and its cells are not trimmed.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if layout.largest_mb and path.stat().st_size > layout.largest_mb * 2**20:
            raise InputError(
                f"{path} is larger than {layout.largest_mb} MB, too large for a {layout.name}"
            )
        if path.suffix.lower() == ".parquet":
            # pyarrow is slow to import, and most commands never need it.
            from fhir_adapter.parquet import open_parquet

            with open_parquet(path) as (headings, blocks):
                header = [layout.column(heading) for heading in headings]
                if not layout.is_header(header):
                    raise NoHeaderError(f"{path} lacks the columns {layout.needs}")
                yield header, blocks
            return
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield _table(file, path, layout)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is not a whole gzip file; copy or export it again") from None
    except OSError as error:
        raise InputError(f"cannot read the {layout.name} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}); save it as CSV UTF-8") from None


def refuse_rows(path: Path, problems: Sequence[str]) -> None:
    if problems:
        unnamed = len(problems) - _PROBLEMS_NAMED
        more = f" (and {unnamed} more rows)" if unnamed > 0 else ""
        raise InputError(f"{path}, {'. '.join(problems[:_PROBLEMS_NAMED])}{more}")


def _table(file: IO[str], path: Path, layout: Layout) -> tuple[list[str], Iterator[Block]]:
    """Finds a CSV file's header row and its delimiter, and returns the columns and its blocks.

    The delimiter is whichever one splits a line into a valid header.
    """
    for number, line in enumerate(islice(_lines(file), 100), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [layout.column(cell) for cell in cells]
            if not layout.is_header(header):
                continue
            if twice := [
                c for c, name in zip(cells, header, strict=True) if name and header.count(name) > 1
            ]:
                raise InputError(f"{path}, row {number}: two columns are {twice[0]!r}; keep one")
            return header, _blocks(file, _Csv(path, delimiter, cells), number + 1)
    raise NoHeaderError(
        f"{path} has no header row with the columns {layout.needs}; "
        "add one, and save the file as CSV UTF-8"
    )


class _Csv(NamedTuple):
    """This is what a worker must know of a CSV file to parse a block of it."""

    path: Path
    delimiter: str
    headings: list[str]

    def records(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)

    def rows(self, text: str, first: int) -> Rows:
        """Yields the rows padded to the header's width, skipping any repeat of the header."""
        headings = [heading.strip() for heading in self.headings]
        width, last = len(headings), headings[-1]
        # Where files were joined, a byte-order mark may stand before a repeat's first heading.
        compared = slice(1 if width > 1 else 0, None)
        for number, cells in enumerate(self._split(text), first):
            if len(cells) != width:
                if any(cell.strip() for cell in cells[width:]):
                    raise InputError(
                        f"{self.path}, row {number}: more cells than headings; check its commas"
                    )
                cells = (cells + [""] * width)[:width]
            if last not in cells[-1] or list(map(str.strip, cells[compared])) != headings[compared]:
                yield number, cells

    def _split(self, text: str) -> Iterator[list[str]]:
        if '"' in text:
            return self.records(StringIO(text))
        # Splitting takes half the time, and differs only in the spaces that callers trim.
        return map(str.split, text.removesuffix("\n").split("\n"), repeat(self.delimiter))


def _lines(file: IO[str]) -> Iterator[str]:
    return iter(partial(file.readline, _LONGEST_LINE), "")


def _blocks(file: IO[str], table: _Csv, first: int) -> Iterator[Block]:
    while text := file.read(BLOCK_CHARACTERS) + file.readline(_LONGEST_LINE):
        text, rows = _to_end_of_row(text, file, table) if '"' in text else (text, text.count("\n"))
        yield partial(table.rows, text, first)
        first += rows


def _to_end_of_row(text: str, file: IO[str], table: _Csv) -> tuple[str, int]:
    """Extends the text until no quoted cell is left open, and returns it with its count of rows."""
    given, added, rows = StringIO(text), [], 0

    def more() -> Iterator[str]:
        for line in _lines(file):
            added.append(line)
            yield line

    for _ in table.records(chain(given, more())):
        rows += 1
        if given.tell() == len(text):
            break
    return text + "".join(added), rows
