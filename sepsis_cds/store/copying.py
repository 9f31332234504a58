"""Copying a whole database into an empty one, row for row."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Row,
    Table,
    exists,
    func,
    select,
    text,
    tuple_,
    type_coerce,
)
from sqlalchemy.exc import DBAPIError

from sepsis_cds.config.settings import parse_url
from sepsis_cds.store import audit_records
from sepsis_cds.store.columns import Moment
from sepsis_cds.store.database import Database
from sepsis_cds.store.read_only import examining, is_writable, sqlite_file
from sepsis_cds.store.schema import audit_head, metadata
from sepsis_engine import InputError
from sepsis_engine.progress import Progress, silently

_PAGE = 2000
_Page = Sequence[Row[*tuple[Any, ...]]]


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
    # One COPY takes the whole table, because a patient may have been merged into a later row and
    # PostgreSQL checks such references only when the statement ends.
    with _loading(new, table) as write:
        for page in _pages(old, table):
            write(page)
            count, checksum = count + len(page), checksum + _checksum(page)
    if sum(map(_checksum, _pages(new, table))) != checksum:
        raise InputError(
            f"the copy of {table.name} differs; run `sepsis-cds audit verify` on the source"
        )
    _carry_numbering(old, new, table)
    return count


@contextmanager
def _loading(db: Connection, table: Table) -> Iterator[Callable[[_Page], None]]:
    """Gives a function that adds rows with PostgreSQL's COPY, which is far quicker than INSERT."""
    dialect, quote = db.dialect, db.dialect.identifier_preparer.quote
    senders = (each.type.dialect_impl(dialect).bind_processor(dialect) for each in _as_kept(table))
    conversions = [(place, convert) for place, convert in enumerate(senders) if convert]
    sql = f"COPY {quote(table.name)} ({', '.join(quote(c.name) for c in table.c)}) FROM STDIN"

    def write(page: _Page) -> None:
        for row in map(list, page):
            for place, convert in conversions:
                row[place] = convert(row[place])
            copy.write_row(row)

    try:
        with db.connection.cursor().copy(sql) as copy:
            yield write
    except dialect.loaded_dbapi.Error as error:
        raise DBAPIError(sql, None, error) from error


def _as_kept(table: Table) -> list[ColumnElement[Any]]:
    """Returns a table's columns, with times left as the numbers that both databases hold."""
    return [type_coerce(c, BigInteger) if isinstance(c.type, Moment) else c for c in table.c]


def _pages(db: Connection, table: Table) -> Iterator[_Page]:
    """Yields a table's rows a page at a time, in order of primary key.

    PostgreSQL would otherwise send the whole table at once.
    """
    columns = _as_kept(table)
    places = [table.c.keys().index(key.key) for key in table.primary_key]
    keys = [columns[place] for place in places]
    query = first = select(*columns).order_by(*keys).limit(_PAGE)
    while page := db.execute(query).all():
        yield page
        query = first.where(tuple_(*keys) > tuple(page[-1][place] for place in places))


def _checksum(rows: _Page) -> int:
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
