"""Tables as people save them from a spreadsheet, and cells that one shows and never runs."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sepsis_engine import InputError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_PROBLEMS_NAMED = 5


class Layout(NamedTuple):
    name: str
    needs: str
    """The required columns, in words."""
    column: Callable[[str], str]
    """The column that a heading stands for, or nothing."""
    is_header: Callable[[Collection[str]], bool]
    largest_mb: int = 10


def as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def is_rounded(cell: str) -> bool:
    """Whether Excel has made a long id into a number such as 1.23E+11."""
    return bool(re.fullmatch(r"\d([.,]\d+)?E\+\d+", cell, re.IGNORECASE))


def read_table(path: Path, layout: Layout) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's cells by column, with the number that a spreadsheet gives the row."""
    try:
        if path.stat().st_size > layout.largest_mb * 2**20:
            raise InputError(
                f"{path} is larger than {layout.largest_mb} MB, too large for a {layout.name}"
            )
        header, rows = _table(path.read_text("utf-8-sig"), path, layout)
        for number, cells in rows:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, row {number}: more cells than headings; check its commas"
                )
            if not layout.is_header([layout.column(cell) for cell in cells]):
                named = zip(header, cells, strict=False)
                yield number, {name: from_text(cell.strip()) for name, cell in named if name}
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


def _table(
    content: str, path: Path, layout: Layout
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header and the rows below it. The delimiter is the one that makes a header."""
    lines = io.StringIO(content).readlines()
    for index, line in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [layout.column(cell) for cell in cells]
            if not layout.is_header(header):
                continue
            if twice := [
                c for c, name in zip(cells, header, strict=True) if name and header.count(name) > 1
            ]:
                raise InputError(f"{path}, row {index + 1}: two columns are {twice[0]!r}; keep one")
            below = lines[index + 1 :]
            rows = csv.reader(below, delimiter=delimiter, skipinitialspace=True, strict=True)
            return header, enumerate(rows, index + 2)
    raise InputError(
        f"{path} has no header row with the columns {layout.needs}; "
        "add one, and save the file as CSV UTF-8"
    )
