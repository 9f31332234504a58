"""Connections and transactions. No transaction may span a network call."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import stamina
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, select, text
from sqlalchemy.exc import DBAPIError, InternalError, InvalidatePoolError, OperationalError
from sqlalchemy.pool import ConnectionPoolEntry

from sepsis_cds.config.settings import parse_url
from sepsis_cds.store.statements import Statement
from sepsis_engine import Clock, InputError, utc_now

_MIGRATION_LOCK = 0x5E9515
# Idle transactions time out, so that a replica that freezes while it holds the audit chain's lock
# cannot stop the others.
_BEGIN = Statement(
    text("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15s'"),
    sqlite=text("BEGIN IMMEDIATE"),
)
_TRUSTED_SECONDS = 1
_BUSY_SECONDS = 3
_DISTRUSTED = timedelta(seconds=30)
_FULL_OR_READ_ONLY = ("53100", "58", "25006")
"""PostgreSQL's codes for a full disk, a failing one, and a server that only reads."""


class _Turns:
    """A lock by which this process's SQLite writers take turns.

    SQLite itself makes a waiting writer sleep and try again, whereas a lock hands over at once.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._locked_out = False

    def __enter__(self) -> None:
        while not self._lock.acquire(timeout=0.1):
            # Fail at once while another program holds the file. Otherwise each writer in the queue
            # would wait out its own time-out.
            if self._locked_out:
                locked = sqlite3.OperationalError("database is locked")
                locked.sqlite_errorcode = sqlite3.SQLITE_BUSY
                raise OperationalError(None, None, locked)

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._locked_out = _is_busy(getattr(error, "orig", None))
        self._lock.release()


class Database:
    def __init__(self, url: str, clock: Clock = utc_now) -> None:
        self.engine, self._clock = _engine(url), clock
        self._refused: datetime | None = None
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._writer: AbstractContextManager[None] = _Turns() if self.is_sqlite else nullcontext()

    @classmethod
    def open(cls, url: str, clock: Clock = utc_now) -> Self:
        """Opens the database, and creates its tables or migrates them to this version."""
        database = cls(url, clock)
        try:
            with database.writing() as db:
                if not database.is_sqlite:
                    db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                command.upgrade(migrations(db), "head")
        except DBAPIError as error:
            cause = str(error.orig).splitlines()[0]
            raise InputError(f"cannot open the database {database.engine.url}: {cause}") from None
        except CommandError:
            raise InputError(
                f"the database {database.engine.url} is from a newer sepsis-cds; upgrade this one"
            ) from None
        return database

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Gives a connection with no transaction: a statement sees what is committed by then."""
        with self.engine.connect() as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Gives a transaction that commits on leaving the block, and rolls back on an exception."""
        with self._taking_turn(), self.engine.begin() as db:
            _BEGIN.run(db, {})
            yield db

    @contextmanager
    def writing_one(self) -> Iterator[Connection]:
        """Gives a connection for a single write, which commits itself.

        That takes one round trip, where a transaction takes three.
        """
        with self._taking_turn(), self.engine.connect() as db:
            yield db

    @property
    def refuses_writes(self) -> bool:
        """Whether the database has just refused a write.

        A later success does not clear this, because a full disk may still take the smallest writes.
        """
        return self.refused_within(_DISTRUSTED) is not None

    def refused_within(self, span: timedelta) -> datetime | None:
        """Returns when a write was last refused, or None if none was within `span` of now."""
        at = self._refused
        return at if at and abs(self._clock() - at) < span else None

    @contextmanager
    def _taking_turn(self) -> Iterator[None]:
        try:
            with self._writer:
                yield
        except (OperationalError, InternalError) as error:
            # A lock or a lost connection does not count as a refusal: it passes by itself, and the
            # health probe sees it while it lasts.
            state = getattr(error.orig, "sqlstate", "") or ""
            if not _is_busy(error.orig) if self.is_sqlite else state.startswith(_FULL_OR_READ_ONLY):
                self._refused = self._clock()
            raise

    def close(self) -> None:
        self.engine.dispose()


def migrations(db: Connection) -> Config:
    config = Config(attributes={"connection": db})
    folder = str(files("sepsis_cds.store") / "migrations")
    config.set_main_option("script_location", folder.replace("%", "%%"))
    return config


def _engine(address: str) -> Engine:
    url = parse_url(address)
    return _sqlite_engine(url) if url.get_backend_name() == "sqlite" else _postgres_engine(url)


def _postgres_engine(url: URL) -> Engine:
    """Creates the engine for a PostgreSQL database.

    Round trips are most of what a hook call costs, so connections send no BEGIN of their own and
    are pinged only after being idle.
    """
    try:
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            hide_parameters=True,
            pool_size=20,
            max_overflow=10,
            pool_use_lifo=True,
            # A Connection ends its own transaction, so the pool need not roll back again.
            pool_reset_on_return=None,
            connect_args={"autocommit": True, "connect_timeout": 5, "tcp_user_timeout": 20_000},
        )
    except ImportError:
        raise InputError("PostgreSQL needs a driver: run pip install 'psycopg[binary]'") from None

    @event.listens_for(engine, "connect", insert=True)
    def prepare_only_if_direct(connection: Any, _record: object) -> None:
        # PgBouncer loses prepared statements between transactions, so none are used behind it. It
        # gives itself away by reporting a made-up process id.
        answer = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
        if answer != (connection.info.backend_pid,):
            connection.prepare_threshold = None

    @event.listens_for(engine, "checkout")
    def ping_if_idle(connection: Any, entry: ConnectionPoolEntry, _proxy: object) -> None:
        now = time.monotonic()
        last, entry.info["used"] = entry.info.get("used", now), now
        if now - last > _TRUSTED_SECONDS:
            try:
                connection.execute("SELECT 1")
            except engine.dialect.loaded_dbapi.Error as error:
                raise InvalidatePoolError from error

    return engine


def _sqlite_engine(url: URL) -> Engine:
    file = Path(url.database or "")
    if not file.exists():
        # Only the owner may read the file, which will hold patient data. SQLite gives its side
        # files the same permissions.
        file.touch(mode=0o600)
    engine = create_engine(
        url,
        hide_parameters=True,
        pool_size=10,
        max_overflow=50,
        connect_args={"timeout": _BUSY_SECONDS},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None
        _switch_to_wal(connection)
        # Syncing is FULL, because a card must not outlive its audit record in a power cut.
        for pragma in ("synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _is_busy(error: object) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY


@stamina.retry(on=_is_busy, timeout=10, wait_initial=0.01, wait_jitter=0.05)
def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """Switches the file to write-ahead logging, and tries again while it is busy.

    When two processes switch a new file at once, SQLite refuses one without waiting.
    """
    connection.execute("PRAGMA journal_mode = WAL")
