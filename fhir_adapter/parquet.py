"""Reads a Parquet file as rows of text, so that the rules for CSV files apply to it too."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import parquet

from sepsis_engine import InputError

if TYPE_CHECKING:
    from fhir_adapter.spreadsheet import Block, Rows

_BLOCK_ROWS = 2**14


@contextmanager
def open_parquet(path: Path) -> Iterator[tuple[list[str], Iterator["Block"]]]:
    """Opens a Parquet file, and yields its headings and its blocks of numbered rows."""
    try:
        with parquet.ParquetFile(path) as file:
            yield file.schema_arrow.names, _blocks(file)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}); export it again") from None


def _blocks(file: Any) -> Iterator["Block"]:
    first = 1
    for batch in file.iter_batches(_BLOCK_ROWS):
        yield partial(_rows, batch, first)
        first += len(batch)


def _rows(batch: Any, first: int) -> "Rows":
    return enumerate(map(list, zip(*map(_as_text, batch.columns), strict=True)), first)


def _as_text(column: Any) -> list[str]:
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return [""] * len(column)
    if pa.types.is_floating(column.type):
        # pandas stores a column of ids as floats if one is missing, and text would round them.
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("s", column.type.tz and "UTC"), safe=False)
    cells: list[str] = column.cast(pa.string()).fill_null("").to_pylist()
    return cells
