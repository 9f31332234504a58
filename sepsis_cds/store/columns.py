"""Column types that behave the same on SQLite and PostgreSQL."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from zipfile import BadZipFile

from sqlalchemy import BigInteger, ColumnElement, Dialect, Integer, Text, TypeDecorator
from sqlalchemy.exc import NoResultFound

UNREADABLE = (ValueError, TypeError, LookupError, OverflowError, BadZipFile, NoResultFound)
"""What reading a row can raise once someone has removed it, or put the wrong thing in it."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

Condition = ColumnElement[bool]

# SQLite numbers rows by itself only in a column of exactly this type.
Serial = BigInteger().with_variant(Integer, "sqlite")


class Moment(TypeDecorator[datetime]):
    """A time column, stored as microseconds since 1970 UTC.

    That form is exact, small, and immune to the connection's time zone.
    """

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else microseconds_of(value)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], datetime | None]:
        """Returns the function that turns a stored number into a time.

        This is overridden in place of `process_result_value`, whose wrapper costs more than the
        conversion.
        """
        return moment_of


def microseconds_of(moment: datetime) -> int:
    return (moment - _EPOCH) // MICROSECOND


@lru_cache(maxsize=1024)
def moment_of(microseconds: int | None) -> datetime | None:
    """Converts microseconds since 1970 to a time.

    The results are cached, since the readings of a window share a few dozen moments.
    """
    return None if microseconds is None else _EPOCH + microseconds * MICROSECOND


class SafeText(TypeDecorator[str]):
    """A column for text from outside, which replaces characters that cannot be stored.

    PostgreSQL would otherwise refuse the whole transaction over one NUL.
    """

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


def storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")
