"""An onset as a spreadsheet shows it. Unlike the edge of a period, it must be one moment."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal

from engine.clock import HOUR
from engine.errors import InputError
from sepsis_cds.dates import period

_NUMERIC = re.compile(r"(\d\d?)[/.\- ](\d\d?)[/.\- ](\d{4}|\d\d)(?![\d:])")
_RESPELLINGS = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"(:\d\d:\d\d)[.,]\d+", r"\1"),
    (r"^(\d\d?[- ][a-z]{3,}[- ])(\d\d) ", r"\g<1>20\2 "),
    # Epic shows 16:30 as 1630.
    (r"^(.*\d{4}.*|\d\d?/\d\d?/\d\d) ([0-2]\d)([0-5]\d)$", r"\1 \2:\3"),
)
_LONGEST = 60
_ANY_DAY = datetime(2000, 1, 1, tzinfo=UTC)

DateOrder = Literal["month-first", "day-first"]


def order_shown_by(cells: Iterable[str]) -> DateOrder | None:
    """What dates such as 03/14/2026 prove, if they all agree."""
    pairs = [(int(m[1]), int(m[2])) for cell in cells if (m := _NUMERIC.match(_respelt(cell)))]
    shown: set[DateOrder] = {"day-first" for first, second in pairs if first > 12 >= second}
    shown |= {"month-first" for first, second in pairs if second > 12 >= first}
    return shown.pop() if len(shown) == 1 else None


def onset_time(cell: str, zone: tzinfo | None, order: DateOrder | None) -> datetime:
    text, typed = _respelt(cell), repr(cell[:_LONGEST])
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        raise InputError(
            f"{typed} is Excel's number for a date; format the column as a date and time"
        )
    if numeric := _NUMERIC.match(text):
        text = _year_first(numeric, order, typed) + text[numeric.end() :]
    first, length = _span(text, zone or UTC, typed)
    if length > 2 * HOUR:
        raise InputError(f"{typed} has no time of day; add it, as in 2026-03-14 16:30")
    if length > timedelta(minutes=1):
        raise InputError(
            f"the clocks of {zone} skipped or repeated {typed}; add its offset, such as -05:00"
        )
    if zone is None and first != _span(text, timezone(HOUR), typed)[0]:
        raise InputError(f"{typed} has no offset; give the site's, as in --zone America/Chicago")
    return first


def _respelt(cell: str) -> str:
    text = " ".join(cell[: _LONGEST + 1].casefold().split())
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def _year_first(numeric: re.Match[str], order: DateOrder | None, typed: str) -> str:
    first, second, year = int(numeric[1]), int(numeric[2]), numeric[3]
    if order is None and first != second and max(first, second) <= 12:
        raise InputError(
            f"{typed} is ambiguous: the day or the month could come first; "
            "say which with --date-order month-first or day-first"
        )
    day_first = order == "day-first" if order else first > 12
    month, day = (second, first) if day_first else (first, second)
    if order and month > 12:
        raise InputError(f"{typed} is not a {order} date; mend it, or --date-order")
    return f"{year if len(year) == 4 else '20' + year}-{month}-{day}"


def _span(text: str, zone: tzinfo, typed: str) -> tuple[datetime, timedelta]:
    """The first moment that the text could mean, and how long it could mean."""
    unreadable = InputError(f"{typed} is not a date and time; write it as 2026-03-14 16:30")
    # Nobody knows on which day "yesterday" was typed.
    if len(text) > _LONGEST or not re.search(r"\d{4}", text) or re.match("today|yesterday", text):
        raise unreadable
    try:
        first, end = period(text, text, zone, _ANY_DAY)
    except InputError:
        raise unreadable from None
    assert first
    assert end
    return first, end - first
