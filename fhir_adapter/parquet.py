"""Reads a Parquet file as rows of text, so that the rules for CSV files apply to it too."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from sepsis_engine import InputError

_BATCH = 8192


@contextmanager
def open_parquet(path: Path) -> Iterator[tuple[list[str], Iterator[tuple[int, list[str]]]]]:
    """Opens a Parquet file, and yields its headings and an iterator of numbered rows."""
    try:
        with parquet.ParquetFile(path) as file:
            batches = file.iter_batches(_BATCH)
            rows = (
                row for each in batches for row in zip(*map(_as_text, each.columns), strict=True)
            )
            yield file.schema_arrow.names, enumerate(map(list, rows), 1)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}); export it again") from None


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
