"""Copying a whole database into an empty one, row for row."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, exists, func, select, text, tuple_
from sqlalchemy.exc import DBAPIError

from sepsis_cds.config.settings import parse_url
from sepsis_cds.store import audit_records
from sepsis_cds.store.database import Database
from sepsis_cds.store.read_only import examining, is_writable, sqlite_file
from sepsis_cds.store.schema import audit_head, metadata, patients
from sepsis_engine import InputError
from sepsis_engine.progress import Progress, silently

_PAGE = 2000


def copy_database(source: str, target: str, progress: Progress = silently) -> int:
    """Copies a database into an empty PostgreSQL one, and returns the number of rows.

    Every row is read back and compared. If anything fails, no rows are copied.
    """
    if parse_url(target).get_backend_name() != "postgresql":
        raise InputError("the target must be PostgreSQL, as in postgresql://USER@HOST/NAME")
    if (file := sqlite_file(source)) and is_writable(file) and _is_open_elsewhere(file):
        raise InputError(f"another program has {file} open; stop the service first")
    with examining(source) as old, closing(Database.open(target)) as database:
        name = database.engine.url
        try:
            with database.writing() as new:
                tables = [table for table in metadata.sorted_tables if table is not audit_head]
                if any(new.scalar(select(exists().select_from(table))) for table in tables):
                    raise InputError(f"{name} already holds data; copy into an empty database")
                new.execute(audit_head.delete())
                ordered = metadata.sorted_tables
                rows = sum(
                    _copy(old, new, ordered[n]) for n in progress(range(len(ordered)), "Copying")
                )
                with examining(source) as since:
                    if audit_records.head(since) != audit_records.head(old):
                        raise InputError("the source is being written to; stop the service first")
        except DBAPIError as error:
            raise InputError(f"cannot copy to {name}: {str(error.orig).splitlines()[0]}") from None
    return rows


def _is_open_elsewhere(file: Path) -> bool:
    """Returns whether another program has this SQLite file open.

    The test is an exclusive lock, because a quiet service may write nothing for minutes but keeps
    its connections.
    """
    with closing(sqlite3.connect(file, timeout=0)) as connection:
        try:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _copy(old: Connection, new: Connection, table: Table) -> int:
    count = checksum = 0
    merges = []
    for page in _pages(old, table):
        rows = [dict(zip(table.c.keys(), row, strict=True)) for row in page]
        if table is patients:
            # Merges are written last, since a record may have been merged into one that is yet to
            # be copied.
            merges += [
                {"which": r["key"], "merged_into": r["merged_into"]}
                for r in rows
                if r["merged_into"]
            ]
            rows = [row | {"merged_into": None} for row in rows]
        new.execute(table.insert(), rows)
        count, checksum = count + len(page), checksum + _checksum(page)
    if merges:
        new.execute(patients.update().where(patients.c.key == bindparam("which")), merges)
    if sum(map(_checksum, _pages(new, table))) != checksum:
        raise InputError(
            f"the copy of {table.name} differs; run `sepsis-cds audit verify` on the source"
        )
    _carry_numbering(old, new, table)
    return count


def _pages(db: Connection, table: Table) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    """Yields a table's rows a page at a time, in order of primary key.

    PostgreSQL would otherwise send the whole table at once.
    """
    keys = list(table.primary_key)
    query = first = select(table).order_by(*keys).limit(_PAGE)
    while page := db.execute(query).all():
        yield page
        query = first.where(tuple_(*keys) > tuple(page[-1]._mapping[key] for key in keys))


def _checksum(rows: Sequence[Row[*tuple[Any, ...]]]) -> int:
    """Returns a checksum of the rows that ignores their order, which differs between databases."""
    return sum(int.from_bytes(hashlib.sha256(ascii(tuple(row)).encode()).digest()) for row in rows)


def _carry_numbering(old: Connection, new: Connection, table: Table) -> None:
    """Makes the new table's automatic ids carry on after the last one that the old table gave.

    The trail cites the ids of rows that have since been pruned, so none may be given out again.
    """
    if (column := table.autoincrement_column) is None:
        return
    sequence, name = func.pg_get_serial_sequence(table.name, column.name), {"name": table.name}
    if old.dialect.name == "sqlite":
        given = old.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), name)
    else:
        given = old.scalar(select(func.pg_sequence_last_value(sequence)))
    last = max(given or 0, new.scalar(select(func.max(column))) or 0)
    if last:
        new.execute(select(func.setval(sequence, last)))
