from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsis_cds.dates import period
from sepsis_engine import InputError

CHICAGO = ZoneInfo("America/Chicago")
NOW = datetime(2026, 3, 16, 2, tzinfo=UTC)


def whole(text):
    return period(text, text, CHICAGO, NOW)


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-14", "2026/3/14", "20260314", "3/14/2026", "14/03/2026", "14.03.2026"),
        *(" 14 March 2026", "March 14th, 2026", "14-MAR-2026", "14th of march 2026", "Yesterday"),
    ],
)
def test_a_day_runs_from_local_midnight_to_local_midnight(text):
    assert whole(text) == tuple(datetime(2026, 3, day, 5, tzinfo=UTC) for day in (14, 15))


@pytest.mark.parametrize(
    "text",
    ["2026-03-14 16:00", "2026-03-14T21:00Z", "3/14/2026 4:00 PM", "14 Mar 2026 at 4pm",
     "2026-03-14T23:00+02:00", "March 14, 2026, 4 p.m."],
)  # fmt: skip
def test_a_time_covers_its_minute(text):
    assert whole(text) == tuple(datetime(2026, 3, 14, 21, m, tzinfo=UTC) for m in (0, 1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "could be 3 April or 4 March; write 2026-04-03 or 2026-03-04"),
        ("14/3/26", "year"),
        ("30 February 2026", "not a date"),
        ("1 ju 2026", "not a date"),
        ("March 2026", "not a date"),
        ("10:00 03/04/2026", "not a date"),
        ("03 - 04 - 2026", "not a date"),
        ("2026-03-14 30m", "not a date"),
        ("2026-03-14 13pm", "not a date"),
        ("2026-03-14 16:00 CST", "not a date"),
        ("2026-03-14 16:00 UTC+2", "not a date"),
    ],
)
def test_what_is_ambiguous_or_impossible_is_refused_by_name(text, cause):
    with pytest.raises(InputError, match=cause):
        whole(text)


def test_a_backwards_period_is_refused():
    with pytest.raises(InputError, match="earlier date first"):
        period("2026-03-14", "2026-03-13", CHICAGO, NOW)


def test_a_repeated_hour_and_a_long_day_are_covered_whole():
    for text, length in (("2026-11-01 01:30", 61), ("2026-11-01", 25 * 60)):
        start, end = whole(text)
        assert end - start == timedelta(minutes=length)


@given(st.dates(date(1971, 1, 1), date(2199, 1, 1)), st.sampled_from(["%d/%m/%Y", "%m/%d/%Y"]))
def test_a_date_in_either_order_is_read_rightly_or_not_at_all(day, form):
    if day.day <= 12 and day.day != day.month:
        with pytest.raises(InputError, match="could be"):
            whole(day.strftime(form))
    else:
        assert whole(day.strftime(form))[0].astimezone(CHICAGO).date() == day


@given(st.text("0123456789-/:. +tzapmé²", min_size=1))
def test_any_text_gives_a_period_or_a_clear_error(text):
    with suppress(InputError):
        start, end = whole(text)
        assert start < end
