import os
import sqlite3
import subprocess
import sys
import threading

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sepsis_cds.store import Database
from sepsis_cds.store.schema import metadata
from sepsis_engine import InputError


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The address of a database without tables, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'site.db'}"
    return request.getfixturevalue("postgres").new_database()


def test_the_migrations_build_exactly_the_schema(database):
    with Database.open(database).reading() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_a_new_sqlite_file_is_private(tmp_path):
    Database.open(f"sqlite:///{tmp_path}/a.db")
    assert (tmp_path / "a.db").stat().st_mode & 0o077 == 0


def test_replicas_that_start_at_once_migrate_once(database):
    script = "from sepsis_cds.store.database import Database; print(); Database.open(input())"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    replicas = [subprocess.Popen([sys.executable, "-uc", script], **pipes) for _ in range(2)]
    for replica in replicas:
        replica.stdout.readline()
    for replica in replicas:
        os.write(replica.stdin.fileno(), f"{database}\n".encode())
    assert [replica.wait() for replica in replicas] == [0, 0]
    with Database.open(database).reading() as db:
        assert db.exec_driver_sql("SELECT count(*) FROM audit_head").scalar() == 1


def test_a_new_sqlite_file_that_another_process_is_setting_up_is_waited_for(tmp_path):
    other = sqlite3.connect(tmp_path / "a.db", check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(0.2, other.close).start()
    with Database.open(f"sqlite:///{tmp_path}/a.db").reading() as db:
        assert db.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_database_from_a_newer_release_is_left_alone(database):
    with Database.open(database).writing() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer sepsis-cds"):
        Database.open(database)


@pytest.mark.parametrize("url", ["a.db", "sqlite://", "mysql://user:secret@localhost/a"])
def test_an_address_that_would_not_keep_the_records_is_refused(url):
    with pytest.raises(InputError, match=r"^the database must be sqlite:///FILE"):
        Database.open(url)


def test_a_file_that_is_not_a_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("notes " * 100)
    with pytest.raises(InputError, match="not a database"):
        Database.open(f"sqlite:///{tmp_path}/notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "notes " * 100
