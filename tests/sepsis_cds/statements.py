"""Lets a test see each SQL statement as it reaches the driver, and make it fail there."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def before_each_statement(database, look):
    """Calls `look` with each statement's text. Whatever it raises comes from the driver."""
    dialect = database.engine.dialect

    def watched(execute):
        def run(cursor, statement, *rest):
            look(statement)
            return execute(cursor, statement, *rest)

        return run

    names = ("do_execute", "do_executemany")
    with patch.multiple(dialect, **{name: watched(getattr(dialect, name)) for name in names}):
        yield
