import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsis_cds.files.challenge import ADMITTED, MAX_BYTES, read_challenge
from sepsis_engine import HOUR, InputError
from sepsis_engine.stays import SepsisLabel

PSV = """\
HR|SBP|DBP|FiO2|Calcium|Age|Gender|ICULOS|SepsisLabel
NaN|NaN|NaN|4000|9|71.5|1|3|0
95|120|60|0.4|NaN|71.5|1|4|1
"""
TXT = """\
Time,Parameter,Value
00:00,RecordID,132539
00:00,Age,54
00:00,Gender,-1
00:30,NISysABP,150
00:30,NIDiasABP,60
00:30,SysABP,120
00:30,DiasABP,60
01:00,Temp,-1
25:15,Na,139
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("challenge")

    def read(text, name="p100001.psv"):
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_challenge(folder / name)

    return read


def values(stay):
    return {(r.variable, r.value, (r.time - ADMITTED) / HOUR) for r in stay.chart.readings()}


def test_a_2019_row_is_read_halfway_through_its_hour_without_implausible_values(read):
    stay = read(PSV)
    expected = {"heart_rate": 95, "sys_bp": 120, "dias_bp": 60, "mean_bp": 80, "fio2": 40}
    assert values(stay) == {(name, value, 1.5) for name, value in expected.items()}
    assert (stay.id, stay.hours, stay.age, stay.sex) == ("p100001", 2, 71.5, "male")
    assert (stay.hospital, stay.hours_before) == ("B", 2)


def test_onset_is_six_hours_after_the_first_label_and_no_column_means_unlabelled(read):
    assert read(PSV).sepsis == SepsisLabel(7)
    assert read(PSV.replace("|4|1", "|4|0")).sepsis == SepsisLabel(None)
    assert read("HR|Age\n80|50\n").sepsis is None


def test_a_2012_record_keeps_cuff_and_line_apart_and_takes_minus_one_as_missing(read):
    stay = read(TXT, "132539.txt")
    assert {("mean_bp", 90, 0.5), ("mean_bp", 80, 0.5), ("sodium", 139, 25.25)} < values(stay)
    assert len(values(stay)) == 6
    assert (stay.hours, stay.age, stay.sex, stay.sepsis) == (26, 54, None, None)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + PSV.replace("\n", "\r\n") + "\r\n",
        PSV.replace("NaN", ""),
        PSV.replace("|", " | ").lower(),
        "\n".join("|".join(line.split("|")[::-1]) for line in PSV.splitlines()),
    ],
)
def test_a_file_saved_another_way_reads_the_same(read, saved):
    assert values(read(saved)) == values(read(PSV))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "first line must name the columns"),
        (PSV.replace("|", ";"), r"'\|' between them"),
        (PSV.splitlines()[0], "no rows"),
        (PSV[:-5], "line 3 has 7 cells, not 9"),
        (PSV.replace("0.4", "0,4"), "line 3 has '0,4' for fio2"),
        (PSV.replace("Calcium", "HR"), "'hr' appears twice"),
        (PSV.replace("|4|1", "|6|1"), "ICULOS goes from 3 to 6 on line 3"),
        (PSV.replace("|4|1", "|4|2"), "neither 0 nor 1"),
        (PSV.replace("71.5|1|3", "71.5|M|3"), "'M' for gender"),
        (PSV.encode("utf-16"), "not UTF-8"),
        pytest.param(" " * (MAX_BYTES + 1), "too large", id="huge"),
    ],
)
def test_a_malformed_file_is_refused_with_its_name_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"p100001\.psv.*{cause}"):
        read(text)


def test_a_2012_time_that_a_spreadsheet_turned_into_a_date_is_refused(read):
    with pytest.raises(InputError, match="line 10 has the time"):
        read(TXT.replace("25:15", "1/1/1900 1:15"), "132539.txt")


def test_a_misspelt_2012_parameter_is_refused_rather_than_lost(read):
    with pytest.raises(InputError, match="line 10 has the unknown parameter 'sodium'"):
        read(TXT.replace("Na,", "Sodium,"), "132539.txt")


@given(st.integers(0, len(TXT)), st.text(max_size=4), st.booleans())
def test_damage_anywhere_gives_a_stay_or_an_input_error(read, place, noise, old):
    text, name = (TXT, "1.txt") if old else (PSV, "1.psv")
    try:
        stay = read(text[:place] + noise + text[place + 1 :], name)
    except InputError:
        return
    assert stay.hours >= 1
