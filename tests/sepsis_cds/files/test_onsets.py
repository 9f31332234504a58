from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsis_cds.dates import onset_time
from sepsis_cds.files.onsets import read_onsets
from sepsis_engine import InputError

CHICAGO = ZoneInfo("America/Chicago")
ONSET = datetime(2026, 3, 14, 21, 30, tzinfo=UTC)
HEADER = "encounter,onset\n"


@pytest.fixture
def read(tmp_path):
    def run(content, zone=CHICAGO, order=None):
        (tmp_path / "onsets.csv").write_bytes(content.encode())
        return [(o.encounter, o.at) for o in read_onsets(tmp_path / "onsets.csv", zone, order)]

    return run


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "e1,2026-03-14 16:30",
        "\ufeffCases\r\n\r\nUnit;Encounter ID;Sepsis onset\r\nICU;e1;14.03.2026 16:30\r\n;;",
        "PAT_ENC_CSN_ID\tONSET_DTTM\n e1 \t2026-03-14 16:30:00.000\n",
        "Onset time|Onset date|Visit #|Notes\n4:30 PM|3/14/26|e1|septic shock\n",
        'encounterId,Time zero\nEncounter/e1,"Saturday, March 14, 2026 4:30 pm"\n',
        "Encounter,Onset (UTC)\ne1,14-Mar-26 21:30\nEncounter,Onset (UTC)\n",
        "CSN,Sepsis?,Onset date/time\ne1,Yes,03/14/2026 1630\n",
        HEADER + "e1,2026-03-14T22:30:00+01:00",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == [("e1", ONSET)]


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2099, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.sampled_from(
        [
            ("%m/%d/%Y %I:%M %p", "month-first"),
            ("%m/%d/%y %H%M", "month-first"),
            ("%d.%m.%y %H:%M", "day-first"),
            ("%d %B %Y %H:%M", None),
            ("%Y/%m/%d %H:%M", "day-first"),
        ]
    ),
)
def test_any_moment_survives_being_written_down(moment, spelling):
    pattern, order = spelling
    written = moment.strftime(pattern)
    assert onset_time(written, UTC, order) == moment.replace(second=0, microsecond=0)


def test_an_ambiguous_day_and_month_is_refused_by_name_unless_the_order_is_known(read):
    doubtful = HEADER + "e1,03/04/2026 10:00\n"
    with pytest.raises(InputError, match=r"row 2: '03/04/2026 10:00' is ambiguous.*--date-order"):
        read(doubtful)
    assert read(doubtful, order="day-first")[0][1].month == 4
    assert read(doubtful + "e2,03/14/2026 10:00")[0][1].month == 3
    with pytest.raises(InputError, match="is ambiguous"):
        read(doubtful + "e2,03/14/2026 10:00\ne3,15/03/2026 10:00")


def test_a_row_may_say_that_there_was_no_sepsis(read):
    found = read(HEADER + "e1,2026-03-14 16:30\ne2,\ne3,none\ne4,N/A\n")
    assert [at for _, at in found] == [ONSET, None, None, None]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + "e1,2026-03-14", "no time of day"),
        (HEADER + "e1,2026-11-01 01:30", "skipped or repeated"),
        (HEADER + "e1,yesterday 16:30", "not a date"),
        (HEADER + "e1,46095.6875", "format the column"),
        (HEADER + "e1,?", "not a date"),
        (HEADER + "e1,16:30 3/4/26", "not a date"),
        (HEADER + "e1,'03/04/2026 10:00", "not a date"),
        (HEADER + "e1,260314 1000", "not a date"),
        (HEADER + ",2026-03-14 16:30", "encounter is empty"),
        (HEADER + "1.23457E+11,2026-03-14 16:30", "Excel has rounded"),
        (HEADER + "e1,March 14, 2026 16:30", "more cells than headings"),
        (HEADER + "".join(f"e{n},2026-03-1{n} 00:00\n" for n in range(5)), "at midnight"),
        (HEADER, "has no onset"),
        ("encounter,sepsis,onset\ne1,yes,", "sepsis but no onset"),
        ("encounter,sepsis,onset\ne1,no,2026-03-14 16:30", "onset but no sepsis"),
        ("e1,2026-03-14 16:30", "no header row"),
    ],
)
def test_a_list_that_could_mislabel_a_stay_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_only_a_time_with_an_offset_is_read_without_a_zone(read):
    assert read(HEADER + "e1,2026-03-14T21:30Z", zone=None) == [("e1", ONSET)]
    with pytest.raises(InputError, match="--zone"):
        read(HEADER + "e1,2026-03-14 16:30", zone=None)
