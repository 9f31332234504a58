"""Parses dates as people type them and as spreadsheets show them, refusing ambiguous ones."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Literal

from dateutil import parser

from fhir_adapter.datatypes import written_time
from sepsis_engine import InputError

DateOrder = Literal["month-first", "day-first"]

_NUMERIC = re.compile(r"(\d\d?)[/.\- ](\d\d?)[/.\- ](\d{4}|\d\d)(?![\d:])")
_WEEKDAY = re.compile(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?,? ")
# dateutil reads more than this, but would then guess the order of day, month and year.
_KNOWN_ORDER = re.compile(
    rf"\d{{4}}\D|\d{{8}}(?!\d)|{_NUMERIC.pattern}|(\d\d?\W*(\w\w OF )?)?[A-Z]{{3}}"
)
# dateutil would read UTC+2 as two hours behind UTC, as POSIX does, and 30M as half past midnight.
_MISREAD = re.compile(r"(UTC|GMT|Z) ?[+-]|\d ?[HMS]\b")
_DAY_AND_CLOCK = re.compile(r"(\d+[/.-]\w+[/.-]\d+),? +(?!\d+\.)(\S.*)")
_ORACLE = re.compile(r"^(\d\d?-[A-Z]{3}-\d+) (\d\d?)\.(\d\d)\.(\d\d)(?:[.,]\d+)?")
_SAS = re.compile(r"^(\d\d?)([A-Z]{3})(\d{4}|\d\d)(?::| |$)")
_DAYS_AGO = {"TODAY": 0, "YESTERDAY": 1}
_YEARS = range(1880, 2300)
_NO_ZONE = "-00:00"
_LONGEST = 60
_DAY, _MINUTE = timedelta(days=1), timedelta(minutes=1)
_FILLERS = (datetime(2000, 1, 1, 0, 0, 0), datetime(2004, 3, 3, 1, 1, 1))  # noqa: DTZ001


class _ThisCentury(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else 2000 + year


_PARSER = parser.parser(_ThisCentury())


def period(
    since: str | None, until: str | None, zone: tzinfo, now: datetime
) -> tuple[datetime | None, datetime | None]:
    """Parses a typed period into UTC times, from the start of `since` to the end of `until`.

    The last day or minute that is named is therefore part of the period.
    """
    start = _bounds(since, zone, now)[0] if since else None
    end = _bounds(until, zone, now)[1] if until else None
    if start and end and end <= start:
        raise InputError(f"{until!r} is before {since!r}; give the earlier date first")
    return start, end


def is_date(typed: str) -> bool:
    text = _tidy(typed)
    return text.partition(" ")[0] in _DAYS_AGO or _parse(text, None) is not None


def order_shown_by(cells: Iterable[str]) -> DateOrder | None:
    """Infers the order of day and month from dates such as 03/14/2026.

    The result is None if no date settles the order, or if the dates disagree.
    """
    starts = {cell.strip()[:20].partition(":")[0] for cell in cells}
    pairs = {(int(m[1]), int(m[2])) for start in starts if (m := _NUMERIC.match(_tidy(start)))}
    shown: set[DateOrder] = {"day-first" for first, second in pairs if first > 12 >= second}
    shown |= {"month-first" for first, second in pairs if second > 12 >= first}
    return shown.pop() if len(shown) == 1 else None


def without_zone(moment: datetime) -> str:
    """Writes a local time whose zone is unknown, marked so that `onset_time` can apply one."""
    return moment.replace(tzinfo=None).isoformat() + _NO_ZONE


def onset_time(cell: str, zone: tzinfo | None, order: DateOrder | None) -> datetime:
    """Parses a cell into one UTC time, or raises `InputError` if it could mean several."""
    cell = cell.removesuffix(_NO_ZONE) if zone else cell
    moment, typed = _as_written(cell, order), repr(cell[:_LONGEST])
    if not isinstance(moment, datetime):
        raise InputError(f"{typed} has no time of day; add it, as in 2026-03-14 16:30")
    if not (moment.tzinfo or zone):
        raise InputError(f"{typed} has no offset; give the site's, as in --zone America/Chicago")
    first, last = _in_utc(moment, zone)
    if first != last:
        raise InputError(
            f"the clocks of {zone} skipped or repeated {typed}; add its offset, such as -05:00"
        )
    return first


class Cells:
    """Parses the date and time cells of a large table, with a cache for speed.

    The function `order` is used only for a date in which the day and the month could be swapped.
    """

    def __init__(self, order: Callable[[], DateOrder | None]) -> None:
        self._order = order
        self._part = lru_cache(maxsize=2**17)(self._whole)

    def read(self, cell: str) -> date | datetime:
        if iso := written_time(cell):
            return iso
        # dateutil is slow, so the day and the time are cached apart: each has few distinct values.
        if not (parts := _DAY_AND_CLOCK.fullmatch(cell)):
            return self._part(cell)
        day = self._part(parts[1])
        with suppress(InputError):
            if isinstance(clock := self._part(f"2000-01-01 {parts[2]}"), datetime):
                return datetime.combine(day, clock.timetz())
        return self._whole(cell)

    def birth_date(self, cell: str) -> date:
        moment = self.read(cell)
        if str(moment.year) not in cell:
            raise InputError(f"write the year of the birth date {cell[:_LONGEST]!r} in full")
        return moment.date() if isinstance(moment, datetime) else moment

    def _whole(self, cell: str) -> date | datetime:
        text = _tidy(cell)
        # The order is asked for at the first numeric date, so that workers inherit the answer.
        order = self._order() if _NUMERIC.match(text) else None
        return _as_written(cell, order if _both_orders(text) else None)


def _as_written(cell: str, order: DateOrder | None) -> date | datetime:
    text, typed = _tidy(cell), repr(cell[:_LONGEST])
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        raise InputError(
            f"{typed} is Excel's number for a date; format the column as a date and time"
        )
    if order is None and _both_orders(text):
        raise InputError(
            f"{typed} is ambiguous: the day or the month could come first; "
            "say which with --date-order month-first or day-first"
        )
    if order and order_shown_by([text]) not in (order, None):
        raise InputError(f"{typed} is not a {order} date; mend it, or --date-order")
    if not (parsed := _parse(text, order)):
        raise InputError(f"{typed} is not a date and time; write it as 2026-03-14 16:30")
    return parsed[0].date() if parsed[1] == _DAY else parsed[0]


def _bounds(typed: str, zone: tzinfo, now: datetime) -> tuple[datetime, datetime]:
    today = now.astimezone(zone).date()
    text = re.sub("|".join(_DAYS_AGO), lambda m: f"{today - _DAYS_AGO[m[0]] * _DAY}", _tidy(typed))
    if not (parsed := _parse(text, None)):
        raise InputError(
            f"{typed[:_LONGEST]!r} is not a date; write it as 2026-03-14, 14 March 2026 "
            "or 2026-03-14 16:30"
        )
    moment, length = parsed
    if str(moment.year) not in text:
        raise InputError(f"write the year of {typed!r} in full, as in 2026-03-14")
    if _both_orders(text):
        days = (date(moment.year, moment.day, moment.month), moment.date())
        spelt = " or ".join(f"{day.day} {day:%B}" for day in days)
        raise InputError(f"{typed!r} could be {spelt}; write {days[0]} or {days[1]}")
    # Where the clocks repeat or skip an hour, the period takes in both of its meanings.
    first, last = _in_utc(moment, zone)
    return first, _in_utc(moment + _DAY, zone)[0] if length == _DAY else last + length


def _tidy(typed: str) -> str:
    text = _WEEKDAY.sub("", " ".join(typed[: _LONGEST + 1].upper().split()))
    text = _SAS.sub(r"\1-\2-\3 ", _ORACLE.sub(r"\1 \2:\3:\4", text))
    return re.sub(r"([AP])\.M\.?", r"\1M", text.replace("+00:00 UTC", "+00:00")).strip()


def _both_orders(text: str) -> bool:
    found = _NUMERIC.match(text)
    return bool(
        found and 12 >= max(int(found[1]), int(found[2])) > min(int(found[1]), int(found[2]))
    )


def _parse(text: str, order: DateOrder | None) -> tuple[datetime, timedelta] | None:
    """Parses a date, and returns it with its precision: a day, a minute or a second.

    The result is None if the text is not a date. To find the precision, the text is parsed twice
    with different defaults, and any part that then differs was not in the text.
    """
    day_first = order == "day-first" and bool(_NUMERIC.match(text))
    try:
        one, other = (
            _PARSER.parse(text, default=filler, dayfirst=day_first, tzinfos=_offset_only)
            for filler in _FILLERS
        )
    except (ValueError, ArithmeticError):
        return None
    whole = one.date() == other.date() and one.year in _YEARS and len(text) <= _LONGEST
    if not whole or _MISREAD.search(text) or not _KNOWN_ORDER.match(text):
        return None
    if one.hour != other.hour:
        return one, _DAY
    return one.replace(microsecond=0), _MINUTE if one.second != other.second else _MINUTE / 60


def _offset_only(name: str | None, seconds: int | None) -> tzinfo | None:
    if seconds is None and name:
        raise ValueError("a name such as CST stands for several zones")
    return None if seconds is None else timezone(timedelta(seconds=seconds))


def _in_utc(moment: datetime, zone: tzinfo | None) -> list[datetime]:
    """Returns the earliest and latest UTC time that a local time can mean as clocks change."""
    placed = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return sorted(placed.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
