"""Opening a database to examine it. Nothing here creates or migrates one."""

import getpass
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, NullPool, create_engine, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, NoResultFound

from engine.errors import InputError
from sepsis_cds.audit import trail
from sepsis_cds.audit.chain import Chain, Entry, Event, key_id
from sepsis_cds.secret_files import read_secret
from sepsis_cds.settings import with_password
from sepsis_cds.store.database import Database, migrations, parse_url


def read_keys(paths: Iterable[Path]) -> dict[str, bytes]:
    return {key_id(key): key for key in map(read_secret, paths)}


def database_url(typed: str) -> str:
    """A path alone means an SQLite file."""
    if "://" not in typed:
        return f"sqlite:///{typed}"
    return typed if parse_url(typed).password else with_password(typed)


@contextmanager
def examining(url: str) -> Iterator[Connection]:
    """One read-only snapshot, however much the service writes meanwhile."""
    file = _file(url)
    engine = _read_only(file) if file else Database(url).engine
    name = file or engine.url
    try:
        with engine.connect() as db:
            db.exec_driver_sql(
                "BEGIN" if file else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
            )
            _require_our_tables(db, str(name))
            yield db
    except DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
        raise InputError(f"cannot read the database {name}: {cause}") from None
    finally:
        engine.dispose()


def _file(url: str) -> Path | None:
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


def _is_writable(file: Path) -> bool:
    """The mode counts too, since root could write to a file that was marked read-only."""
    return all(os.access(p, os.W_OK) and p.stat().st_mode & 0o222 for p in (file, file.parent))


def _read_only(file: Path) -> Engine:
    if Path(f"{file.resolve()}-wal").exists():
        mode = "mode=ro"
    else:
        # A reader makes side files. It needs `rw` to clear them away, or `immutable` to make none.
        mode = "mode=rw" if _is_writable(file) else "immutable=1"

    def connect() -> sqlite3.Connection:
        address = f"{file.resolve().as_uri()}?{mode}"
        connection = sqlite3.connect(address, uri=True, isolation_level=None, timeout=10)
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.execute("PRAGMA query_only = ON")
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=NullPool, hide_parameters=True)


def _require_our_tables(db: Connection, name: str) -> None:
    found = MigrationContext.configure(db).get_current_revision()
    if found is None:
        raise InputError(f"{name} is not a sepsis-cds database; check its name")
    if found != ScriptDirectory.from_config(migrations(db)).get_current_head():
        raise InputError(
            f"{name} is from another version of sepsis-cds; examine it with that version, "
            "or start the newer one on a copy to migrate it"
        )


def site_zone(db: Connection) -> ZoneInfo:
    """That of the settings last recorded."""
    change = trail.newest(db, trail.general(Event.CHANGE))
    name = trail.config(db, change.facts["config"])["settings"]["ehr"]["zone"] if change else "UTC"
    return ZoneInfo(name)


def record_view(
    url: str,
    keys: Mapping[str, bytes],
    now: datetime,
    view: Mapping[str, object],
    patient: int | None,
) -> str | None:
    """Returns why it could not be recorded, if so."""
    with examining(url) as db:
        in_use = db.scalar(select(trail.column.key_id).order_by(trail.column.seq.desc()).limit(1))
    if in_use not in keys:
        return "the key that seals the trail was not given"
    file = _file(url)
    if file and not _is_writable(file):
        return "the database is read-only"
    entry = Entry(Event.VIEW, {**view, "outcome": "shown"}, patient, f"login:{_login()}")
    try:
        database = Database(f"sqlite:///{file}" if file else url)
        with closing(database), database.writing() as db:
            Chain(keys[in_use]).append(db, now, [entry])
    except DBAPIError as error:
        return f"the database refused it ({str(error.orig).splitlines()[0]})"
    except (NoResultFound, TypeError):
        return "the trail's head is damaged; run `sepsis-cds audit verify`"
    return None


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())  # A container's user often has no name.
