"""Dates as people type them, in the site's time zone."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from engine.errors import InputError

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_CLOCK = re.compile(
    r"(?:t|,?\s+(?:at\s+)?)(?=\d+\s?[:ap])(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?\s?(?P<offset>z|utc|[+-]\d\d:?\d\d)?$"
)
_DAYS_AGO = {"today": 0, "yesterday": 1}
_YEARS = range(1970, 2200)
_LONGEST = 60
_DAY = timedelta(days=1)


def period(
    since: str | None, until: str | None, zone: tzinfo, now: datetime
) -> tuple[datetime | None, datetime | None]:
    """From the start of one to the end of the other, so a last day or minute is included."""
    start = _bounds(since, zone, now)[0] if since else None
    end = _bounds(until, zone, now)[1] if until else None
    if start and end and end <= start:
        raise InputError(f"{until!r} is before {since!r}; give the earlier date first")
    return start, end


def _bounds(typed: str, zone: tzinfo, now: datetime) -> tuple[datetime, datetime]:
    text = " ".join(typed[:_LONGEST].casefold().split())
    clock = _CLOCK.search(text)
    try:
        day = _day(text[: clock.start()] if clock else text, typed, now.astimezone(zone).date())
        if clock is None:
            first, last = (datetime.combine(d, time(), zone) for d in (day, day + _DAY))
            return first.astimezone(UTC), last.astimezone(UTC)
        moment = _moment(day, clock, zone)
    except ValueError:
        raise InputError(
            f"{typed[:_LONGEST]!r} is not a date; write it as 2026-03-14, 14 March 2026 "
            "or 2026-03-14 16:30"
        ) from None
    # Where the clocks repeat or skip an hour, the period takes in both of its meanings.
    first, last = sorted(moment.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    return first, last + timedelta(seconds=1 if clock["second"] else 60)


def _moment(day: date, clock: re.Match[str], zone: tzinfo) -> datetime:
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    moment = datetime.combine(day, time(hour, minute, second), zone)
    if offset := clock["offset"]:
        return moment.replace(
            tzinfo=UTC if offset.isalpha() else datetime.strptime(offset, "%z").tzinfo
        )
    return moment


def _day(text: str, typed: str, today: date) -> date:
    if text in _DAYS_AGO:
        return today - _DAYS_AGO[text] * _DAY
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b", "", text))
    first, second, third = parts
    if first.isdigit() and len(first) == 4:
        return _date(first, second, third)
    if len(third) != 4:
        raise InputError(f"write the year of {typed!r} in full, as in 2026-03-14")
    if not first.isdigit() or (second.isdigit() and int(second) > 12):
        return _date(third, first, second)
    day_first = _date(third, second, first)
    if not second.isdigit() or day_first.day > 12 or day_first.day == day_first.month:
        return day_first
    month_first = _date(third, first, second)
    raise InputError(
        f"{typed!r} could be {_spelt(day_first)} or {_spelt(month_first)}; "
        f"write {day_first} or {month_first}"
    )


def _date(year: str, month: str, day: str) -> date:
    if not month.isdigit():
        (month,) = (str(n) for n, name in enumerate(_MONTHS, 1) if name.startswith(month))
    if int(year) not in _YEARS or max(len(month), len(day)) > 2:
        raise ValueError
    return date(int(year), int(month), int(day))


def _spelt(day: date) -> str:
    return f"{day.day} {_MONTHS[day.month - 1].title()}"
