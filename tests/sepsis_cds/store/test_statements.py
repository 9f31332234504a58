"""A precompiled statement must behave as SQLAlchemy's own `execute` does."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import bindparam, select, text
from sqlalchemy.exc import IntegrityError, OperationalError

from sepsis_cds.store import Database
from sepsis_cds.store.schema import leases, sessions
from sepsis_cds.store.statements import Statement, among

AT = datetime(2026, 3, 14, 16, 30, 0, 123456, tzinfo=UTC)
NAMES = select(leases.c.name)


@pytest.fixture
def opened(database):
    with closing(Database.open(database)) as made:
        yield made


def test_times_json_and_bytes_come_back_as_they_were_written(opened):
    rows = [{"digest": bytes([n]), "state": {"é": [n, None]}, "expires": AT} for n in range(3)]
    query = select(*(sessions.c[name] for name in rows[0])).order_by(sessions.c.digest)
    with opened.writing() as db:
        Statement(sessions.insert()).run(db, *rows)
        expected = [tuple(row.values()) for row in rows]
        assert Statement(query).rows(db, {}) == expected
        assert list(map(tuple, db.execute(query))) == expected


@pytest.mark.parametrize("asked", [[], ["a"], ["b", "it's", "absent"], ['"]', "{a,b}", "NULL"]])
def test_among_takes_any_list_as_plain_values(opened, asked):
    names = {"a", "b", "it's", '"]', "NULL"}
    query = Statement(select(leases.c.name).where(among(leases.c.name, "asked")))
    with opened.writing() as db:
        Statement(leases.insert()).run(db, *({"name": name, "due": AT} for name in names))
        assert {name for (name,) in query.rows(db, {"asked": asked})} == names.intersection(asked)


def test_a_failed_transaction_keeps_nothing_and_its_error_quotes_no_parameter(opened):
    def add_twice():
        with opened.writing() as db:
            for name in ("first", "first"):
                Statement(leases.insert()).run(db, {"name": name, "due": AT, "error": "Ann Lee"})

    with pytest.raises(IntegrityError) as raised:
        add_twice()
    assert "Ann Lee" not in str(raised.value)
    with opened.reading() as db:
        assert db.scalar(select(leases.c.name).where(leases.c.name == "first")) is None


def test_a_row_that_cannot_be_fetched_leaves_sqlite_on_no_old_snapshot(tmp_path):
    url, not_utf8 = f"sqlite:///{tmp_path}/a.db", "CAST(x'62ff' AS TEXT)"
    with closing(Database.open(url)) as one, closing(Database(url)) as other, one.reading() as db:
        db.exec_driver_sql(
            f"INSERT INTO {leases.name}(name, due) VALUES ('a', 0), ({not_utf8}, 0), ('c', 0)"
        )
        with pytest.raises(OperationalError):
            Statement(NAMES).rows(db, {})
        with other.writing() as elsewhere:
            elsewhere.execute(leases.delete())
        assert db.execute(NAMES).all() == []


def test_lost_connections_are_replaced_after_one_failure_and_none_is_left_open(postgres):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    echo, url = Statement(select(bindparam("value", 0))), postgres.new_database()
    with (
        closing(Database(url)) as pool,
        closing(Database(url)) as watcher,
        watcher.reading() as own,
        ExitStack() as stack,
    ):
        lost, idle, busy = (stack.enter_context(pool.reading()) for _ in range(3))
        idle.close()
        spared = busy.scalar(text("SELECT pg_backend_pid()"))
        own.execute(text(f"SELECT pg_terminate_backend(pid, 9000) {others} AND pid <> {spared}"))
        with pytest.raises(OperationalError):
            echo.scalar(lost, {})
        with pool.reading() as fresh:
            assert echo.scalar(fresh, {"value": 7}) == 7
        driver = busy.connection.dbapi_connection
    assert driver.closed
