"""Statements that run so often that they are compiled once and handed straight to the driver.

SQLAlchemy's own `execute` costs more than the round trip, so it took a third of a hook call. A
statement that runs only now and then should still use it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from sqlalchemy import ARRAY, JSON, ClauseElement, Column, Connection, Dialect, Table, bindparam
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from sepsis_cds.store.columns import Condition

Upsert = postgresql.Insert | sqlite.Insert
"""An INSERT that can say ON CONFLICT."""
Values = Mapping[str, object]
_Conversion = Callable[[Any], Any]

_MOST_ROWS_KEPT = 100
_INSERTS: dict[str, Callable[[Table], Upsert]] = {
    "postgresql": postgresql.insert,
    "sqlite": sqlite.insert,
}


def upsert(db: Connection, table: Table) -> Upsert:
    return _INSERTS[db.dialect.name](table)


class _Compiled(NamedTuple):
    sql: str
    defaults: Values
    to_driver: list[tuple[str, _Conversion]]
    order: Sequence[str] | None
    """The order of the parameters, for a driver that takes them by position."""
    from_driver: list[tuple[int, _Conversion]]

    @classmethod
    def of(cls, statement: ClauseElement, names: Sequence[str], dialect: Dialect) -> Self:
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        assert isinstance(compiled, SQLCompiler)
        assert not compiled.prefetch
        assert not compiled.post_compile_params
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        sent = {n: b.type.dialect_impl(dialect).bind_processor(dialect) for n, b in binds.items()}
        received = [
            # Both drivers return floats as they are, and PostgreSQL's would want to know the type.
            None if c.type.python_type is float else kind.result_processor(dialect, None)
            for c in getattr(statement, "exported_columns", ())
            for kind in [c.type.dialect_impl(dialect)]
        ]
        return cls(
            compiled.string,
            {name: bind.value for name, bind in binds.items() if not bind.required},
            [(name, convert) for name, convert in sent.items() if convert],
            compiled.positiontup,
            [(place, convert) for place, convert in enumerate(received) if convert],
        )

    def parameters(self, values: Values) -> Any:
        given = {**self.defaults, **values}
        for name, convert in self.to_driver:
            given[name] = convert(given[name])
        return given if self.order is None else [given[name] for name in self.order]

    def converted(self, row: Sequence[Any]) -> tuple[Any, ...]:
        values = list(row)
        for place, convert in self.from_driver:
            values[place] = convert(values[place])
        return tuple(values)


class Statement:
    """A SQLAlchemy statement with the same conversions and errors, but plain tuples for rows.

    As with `execute`, an INSERT or UPDATE sets the columns that its values name. A list must be
    passed through `among`, and a column that has a default in Python must be given a value.
    """

    def __init__(self, statement: ClauseElement, **by_dialect: ClauseElement) -> None:
        self._statement, self._by_dialect = statement, by_dialect
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    @classmethod
    def upsert(cls, table: Table, build: Callable[[Upsert], ClauseElement]) -> Self:
        """Returns the statement that `build` makes from each dialect's own kind of INSERT."""
        return cls(build(postgresql.insert(table)), sqlite=build(sqlite.insert(table)))

    def run(self, db: Connection, *rows: Values) -> None:
        """Runs the statement once for each row of values. All the rows must have the same names."""
        if rows:
            self._execute(db, rows, fetch=False)

    def rows(self, db: Connection, values: Values) -> list[Any]:
        return self._execute(db, [values], fetch=True)

    def scalar(self, db: Connection, values: Values) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        rows = self.rows(db, values)
        return rows[0][0] if rows else None

    def _execute(self, db: Connection, rows: Sequence[Values], fetch: bool) -> list[Any]:
        dialect, driver = db.dialect, db.connection
        key = (dialect.name, *rows[0])
        if (compiled := self._compiled.get(key)) is None:
            statement = self._by_dialect.get(dialect.name, self._statement)
            compiled = self._compiled[key] = _Compiled.of(statement, key[1:], dialect)
        sent = list(map(compiled.parameters, rows))
        # Each connection keeps a cursor for each statement, which then keeps its converters.
        kept, found = driver.info, None
        try:
            cursor = kept.get(self) or kept.setdefault(self, driver.cursor())
            if len(sent) == 1:
                dialect.do_execute(cursor, compiled.sql, sent[0])
            else:
                dialect.do_executemany(cursor, compiled.sql, sent)
            found = cursor.fetchall() if fetch else []
        except dialect.loaded_dbapi.Error as error:
            if dialect.is_disconnect(error, driver, None):
                # When SQLAlchemy meets the loss itself, it stops trusting all of its connections.
                with suppress(DBAPIError):
                    db.exec_driver_sql("SELECT 1")
            raise DBAPIError.instance(
                compiled.sql, None, error, dialect.loaded_dbapi.Error, dialect=dialect
            ) from error
        finally:
            # A cursor holds its rows, and one that failed holds SQLite on an old snapshot.
            if (found is None or len(found) > _MOST_ROWS_KEPT) and self in kept:
                kept.pop(self).close()
        return list(map(compiled.converted, found)) if compiled.from_driver else found


class _Among(FunctionElement[bool]):
    inherit_cache = True


def among(column: Column[Any], name: str) -> Condition:
    """Returns the condition that the column is in the list that is passed under this name.

    Unlike with `in_`, the SQL is the same for a list of any length, so it is prepared only once.
    """
    values = bindparam(name, type_=ARRAY(column.type).with_variant(JSON, "sqlite"))
    return _Among(column, values).as_comparison(1, 2)


@compiles(_Among)
def _write_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(each, **options) for each in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    return f"{column} = ANY({values})"
