"""Opening a database to examine it. Nothing here creates, migrates or changes one."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import (
    Column,
    Connection,
    DefaultClause,
    Engine,
    NullPool,
    create_engine,
    inspect,
    make_url,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from sepsis_cds.store.database import Database, migrations
from sepsis_cds.store.schema import metadata
from sepsis_engine import InputError


@contextmanager
def examining(url: str) -> Iterator[Connection]:
    """Gives a read-only connection that sees one snapshot, whatever is written meanwhile."""
    file = sqlite_file(url)
    engine = _read_only(file) if file else Database(url).engine
    name = file or engine.url
    try:
        with engine.connect() as db:
            db.exec_driver_sql("BEGIN" if file else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            if not _is_current(db, str(name)):
                _show_as_current(db)
            db.exec_driver_sql("PRAGMA query_only = ON" if file else "SET TRANSACTION READ ONLY")
            yield db
    except DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
        raise InputError(f"cannot read the database {name}: {cause}") from None
    finally:
        engine.dispose()


def sqlite_file(url: str) -> Path | None:
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        return None
    if parsed.get_backend_name() != "sqlite":
        return None
    file = Path(parsed.database or "").expanduser()
    if not file.is_file():
        raise InputError(
            f"there is no database at {file.absolute()}; check the path "
            "(a full one has four slashes, as in sqlite:////var/lib/sepsis-cds.db)"
        )
    return file


def is_writable(file: Path) -> bool:
    """Returns whether the file and its folder may be written to.

    The permission bits count too, since root could write to a file that was marked read-only.
    """
    return all(os.access(p, os.W_OK) and p.stat().st_mode & 0o222 for p in (file, file.parent))


def _read_only(file: Path) -> Engine:
    if Path(f"{file.resolve()}-wal").exists():
        mode = "mode=ro"
    else:
        # Even reading makes SQLite create side files. It needs `rw` to clear them away, or
        # `immutable` to make none.
        mode = "mode=rw" if is_writable(file) else "immutable=1"

    def connect() -> sqlite3.Connection:
        address = f"{file.resolve().as_uri()}?{mode}"
        connection = sqlite3.connect(address, uri=True, isolation_level=None, timeout=10)
        # Invalid text is escaped, so that verification can reach a spoilt record and name it.
        connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=NullPool, hide_parameters=True)


def _is_current(db: Connection, name: str) -> bool:
    found = MigrationContext.configure(db).get_current_revision()
    if found is None:
        raise InputError(f"{name} is not a sepsis-cds database; check its name")
    head, *older = (
        s.revision for s in ScriptDirectory.from_config(migrations(db)).walk_revisions()
    )
    if found != head and found not in older:
        raise InputError(f"{name} is from another version of sepsis-cds; examine it with that one")
    return found == head


def _show_as_current(db: Connection) -> None:
    """Makes an older database look like the current schema, without changing it.

    A backup is never migrated, so temporary views give it the tables and columns added since.
    """
    tables, quote = inspect(db), db.dialect.identifier_preparer.quote
    for table in metadata.sorted_tables:
        if not tables.has_table(table.name):
            columns = ", ".join(_default_of(db, column) for column in table.c)
            db.exec_driver_sql(
                f"CREATE TEMPORARY VIEW {table.name} AS SELECT {columns} WHERE 1 = 0"
            )
            continue
        held = {column["name"] for column in tables.get_columns(table.name)}
        if added := [_default_of(db, column) for column in table.c if column.name not in held]:
            columns = ", ".join(["*", *added])
            own = f"{quote(tables.default_schema_name or '')}.{table.name}"
            db.exec_driver_sql(f"CREATE TEMPORARY VIEW {table.name} AS SELECT {columns} FROM {own}")


def _default_of(db: Connection, column: Column[Any]) -> str:
    default = (
        column.server_default.arg if isinstance(column.server_default, DefaultClause) else None
    )
    written = "NULL" if default is None else f"'{default}'"
    if db.dialect.name != "sqlite":
        written += f"::{column.type.compile(db.dialect)}"
    return f"{written} AS {column.name}"
