import csv
import gzip
import io
import json
import random
from collections import defaultdict
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sepsis_cds
from fhir_adapter.mapping import CodeMap
from sepsis_cds.cli.labelled import Loader
from sepsis_cds.cli.options import StayOptions
from sepsis_cds.dates import Cells
from sepsis_cds.files import Tally, load_stays
from sepsis_engine import HOUR, READABLE, InputError
from tests.engine.patients import ADMITTED, wandering
from tests.fhir_adapter.samples import bundle, encounter, observation, patient

HEADINGS = "Encounter ID,Patient ID,Birth date,Sex,Admitted,Discharged,Time,LOINC,Value,Unit"
WHO = "e,p,1960-03-01,M,2026-03-14 08:00,2026-03-14 12:00"
READINGS = [r for r in wandering(3, 12, onset=9).chart.readings() if not r.derived]
LEFT = ADMITTED + 12 * HOUR


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def long_rows(when=lambda at: f"{at:%Y-%m-%d %H:%M:%S}", born="1960-03-01", number=repr):
    who = ("e", "p", born, "M", when(ADMITTED), when(LEFT))
    return [
        (
            *who,
            when(r.time),
            CodeMap.loinc_of(r.variable),
            number(r.value),
            READABLE[r.variable].unit,
        )
        for r in READINGS
    ]


def wide():
    by_time, names = defaultdict(dict), sorted({r.variable for r in READINGS})
    for reading in READINGS:
        by_time[reading.time][reading.variable] = reading.value
    who = ("e", "p", "1960-03-01", "male", ADMITTED.isoformat(), LEFT.isoformat())
    rows = [(*who, at.isoformat(), *map(own.get, names)) for at, own in by_time.items()]
    return as_csv([[*HEADINGS.split(",")[:7], *names], *rows])


def saved(rows, **dialect):
    return as_csv([HEADINGS.split(","), *rows], **dialect)


@pytest.fixture(scope="module")
def from_fhir(tmp_path_factory):
    values = [
        observation(
            r.variable,
            r.value,
            READABLE[r.variable].unit,
            id=f"o{n}",
            effectiveDateTime=r.time.isoformat(),
        )
        for n, r in enumerate(READINGS)
    ]
    path = tmp_path_factory.mktemp("fhir") / "stay.json"
    path.write_text(
        json.dumps(
            bundle(patient(), encounter("e", ADMITTED.isoformat(), LEFT.isoformat()), *values)
        )
    )
    (stay,) = load_stays([path])
    return stay, list(sepsis_cds.score(path))


@pytest.fixture
def extract(tmp_path):
    def write(content, name="extract.csv"):
        packed = gzip.compress(content.encode()) if name.endswith(".gz") else content.encode()
        (tmp_path / name).write_bytes(packed)
        return tmp_path / name

    return write


@pytest.mark.parametrize("content", [saved(long_rows()), wide()], ids=["long", "wide"])
def test_a_stay_gets_the_same_scores_from_fhir_and_from_an_extract(from_fhir, extract, content):
    rows = list(sepsis_cds.score(extract(content)))
    assert rows == from_fhir[1]
    assert (rows[0].time, rows[0].patient, rows[-1].risk > 0) == (ADMITTED + HOUR, "p", True)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (saved(random.Random(0).sample(long_rows(), len(READINGS))), "a.csv"),
        (saved(long_rows() * 2), "a.csv.gz"),
        (saved(long_rows()[:9]) + saved(long_rows()[9:]), "a.csv"),
        (
            "\ufeffVitals\n\n" + saved([["---"] * 10, *long_rows(), [], ["(99 rows affected)"]]),
            "a.csv",
        ),
        (saved(long_rows(), delimiter="\t"), "a.txt"),
        (saved(long_rows(lambda at: f"{at:%m/%d/%Y %I:%M:%S %p}", "March 1, 1960")), "a.csv"),
        (
            saved(
                long_rows(
                    lambda at: f"{at:%d-%b-%y %H:%M:%S}",
                    "01-Mar-1960",
                    lambda v: repr(v).replace(".", ","),
                ),
                delimiter=";",
            ),
            "a.csv",
        ),
    ],
    ids=["shuffled", "doubled", "joined", "sql server", "tabs", "american", "european"],
)
def test_an_extract_reads_the_same_however_it_was_saved(from_fhir, extract, content, name):
    (stay,) = load_stays([extract(content, name).parent], date_order="month-first")
    same = from_fhir[0]
    assert (stay.admitted, stay.hours, stay.age, stay.sex) == (
        same.admitted,
        same.hours,
        same.age,
        same.sex,
    )
    assert stay.chart.readings() == same.chart.readings()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"{WHO},03/04/2026 10:00,8867-4,80,", "row 2: '03/04/2026' is ambiguous"),
        (f"{WHO},46095.4,8867-4,80,", "Excel's number for a date"),
        (f"{WHO},2026-03-14 09:00,Jul-24,2.1,mmol/L", "made a date, Jul-24, of a LOINC"),
        (f"1.2E+11{WHO[1:]},2026-03-14 09:00,8867-4,80,", "Excel has rounded an id"),
        (f"{WHO.replace('1960-03-01', '3/14/60')},2026-03-14 09:00,8867-4,80,", "year .* in full"),
        (f"{WHO},2026-03-14T09:00-05:00,8867-4,80,", "some times have an offset"),
        (f"{WHO},,,,\n{WHO.replace(',p,', ',q,')},,,,", "row 3: its 'patient' differs"),
        (f"{WHO},2026-03-14 09:00,8310-5,38,9,Cel", "more cells than headings"),
    ],
)
def test_what_could_be_misread_stops_with_its_row_and_cause(extract, row, cause):
    with pytest.raises(InputError, match=cause):
        list(load_stays([extract(f"{HEADINGS}\n{row}\n")]))


def test_rows_meet_the_mapping_and_the_refusals_that_fhir_does(extract):
    mapping = extract("system,code,variable,unit\n(none),6,temperature,[degF]\n", "mapping.csv")
    path = extract(
        "CSN,Time,LOINC,Code,Value,Unit,Status,Specimen\n"
        "1,2026-03-14 09:00,,6,102.2,,,\n"
        "1,2026-03-14 09:00,85354-9,,120/80,mmHg,,\n"
        "1,2026-03-14 09:00,2524-7,,>15,mmol/L,Final result,\n"
        "1,2026-03-14 09:00,2524-7,,4,mmol/L,Canceled,\n"
        "1,2026-03-14 09:00,2524-7,,4,mmol/L,,CSF\n"
        "1,2026-03-14 09:00,2160-0,,88,,,\n"
        "1,2026-11-01 01:30,8867-4,,80,,,\n"
        "1,NULL,8867-4,,80,,,\n"
    )
    rows = sepsis_cds.readings(path, mapping=mapping, zone="America/Chicago", tally=Tally())
    assert [row.rejected or round(row.value) for row in rows] == [
        *(
            39,
            80,
            120,
            15,
            "retracted",
            "wrong_specimen",
            "no_unit",
            "ambiguous_time",
            "no_time",
            93,
        )
    ]


def test_units_follow_the_rows_and_separate_files_make_one_stay(extract, cli, tmp_path):
    extract(
        "Encounter ID,MRN,Age,Sex,Admitted,Discharged\n"
        "7,007,70,F,2026-03-14 08:00,2026-03-14 11:00\n",
        "who.csv",
    )
    extract(
        "Encounter ID,Time,Unit,HR,RR\n"
        "7,2026-03-14 10:30,=ICU,99,20\n7,2026-03-14 08:30,4 West,80,16\n"
    )
    assert (
        cli("score", tmp_path, "--zone", "America/Chicago", "-o", tmp_path / "rows.csv").code == 0
    )
    with (tmp_path / "rows.csv").open() as file:
        rows = [(r["time"], r["patient"], r["unit"], bool(r["risk"])) for r in csv.DictReader(file)]
    assert rows == [
        ("2026-03-14T09:00:00-05:00", "007", "4 West", True),
        ("2026-03-14T10:00:00-05:00", "007", "4 West", True),
        ("2026-03-14T11:00:00-05:00", "007", "'=ICU", True),
    ]


def test_an_extract_with_medications_and_cultures_is_labelled(extract, tmp_path):
    who = WHO.replace("03-14 12:00", "03-24 12:00")
    extract(f"{HEADINGS}\n{who},2026-03-14 11:00,600-7,,\n{who},2026-03-14 12:30,777-3,60,K/uL\n")
    doses = "".join(f"e,2026-03-{day} 12:00,Cefepime 2 g,IV,Given\n" for day in range(14, 18))
    extract(f"Encounter ID,Time,Medication,Route,Action\n{doses}", "doses.csv")
    (row,) = sepsis_cds.label(tmp_path, zone="America/Chicago")
    assert row.onset.isoformat() == "2026-03-14T11:00:00-05:00"
    extract(f"Encounter ID,Time,Medication,Route,Action\n{doses[:-6]}Held\n", "doses.csv")
    assert next(sepsis_cds.label(tmp_path, zone="America/Chicago")).sepsis != "yes"


def test_a_notebook_is_warned_of_what_was_left_out(extract):
    with pytest.warns(UserWarning, match="heart_rate values refused as implausible"):
        list(sepsis_cds.score(str(extract(f"{HEADINGS}\n{WHO},2026-03-14 09:00,8867-4,800,\n"))))


@given(
    st.datetimes(
        ADMITTED.replace(tzinfo=None, year=2001),
        ADMITTED.replace(tzinfo=None, year=2099),
        timezones=st.just(ZoneInfo("UTC")),
    ),
    st.sampled_from(
        ["%d/%m/%Y %H:%M", "%d.%m.%y %I:%M %p", "%d-%b-%Y %H%M", "%Y/%m/%d %H:%M", "%Y-%m-%d %H:%M"]
    ),
)
def test_a_cell_read_in_parts_is_the_moment_that_was_written(moment, form):
    found = Cells(lambda: "day-first").read(moment.strftime(form))
    assert found == moment.replace(second=0, microsecond=0, tzinfo=None)


def test_any_heading_may_say_utc_and_a_long_file_keeps_its_other_columns(extract):
    path = extract(
        "CSN,Time (UTC),Resulted UTC,HR,LOINC,Value,Unit\n"
        "1,2026-03-14 08:30,3/14/2026 8:40 AM,99,2524-7,3,mmol/L\n1,2026-03-14 09:00Z,,,,5,\n"
    )
    *read, nameless = sepsis_cds.readings(path, zone="America/Chicago", tally=Tally())
    assert {(row.variable, row.known.isoformat()) for row in read} == {
        (name, "2026-03-14T08:40:00+00:00") for name in ("lactate", "heart_rate")
    }
    assert nameless.rejected == "unmapped_code"


def test_ids_that_differ_only_in_leading_zeros_are_refused(extract):
    with pytest.raises(InputError, match="0123 and 123"):
        list(
            load_stays(
                [extract("CSN,Time,HR\n0123,2026-03-14 08:30,80\n123,2026-03-14 09:30,80\n")]
            )
        )


def test_onsets_keep_their_place_in_the_stay_whichever_command_was_given_the_zone(
    extract, cli, tmp_path
):
    who = WHO.replace("03-14 12:00", "03-24 12:00")
    doses = "".join(f"e,2026-03-{day} 12:00,Cefepime,0-125\n" for day in range(14, 18))
    paths = [
        extract(
            f"{HEADINGS}\n{who},2026-03-14 11:00,600-7,,\n{who},2026-03-14 12:30,777-3,60,K/uL\n"
        ),
        extract(f"Encounter ID,Time,Medication,Rate\n{doses}", "doses.csv"),
    ]
    onsets, zone = tmp_path / "onsets.csv", "America/Chicago"

    def onset_hour(given):
        (data,) = Loader(StayOptions(paths, onsets, zone=given)).load([paths]).sets
        return data.stays[0].sepsis.onset_hour

    cli("label", *paths, "-o", onsets)
    assert onset_hour(None) == onset_hour(zone) == 3
    cli("label", *paths, "--zone", zone, "-o", onsets)
    with pytest.raises(InputError, match="give the extract's zone"):
        onset_hour(None)


@pytest.mark.parametrize(
    ("row", "excused"),
    [
        ("N18.6,,", True),
        ("N18.6 End stage renal disease,Active,", True),
        ("N18.6 ruled out,,", False),
        ("N17.9 AKI and not N18.6,,", False),
        ("Z99.2,Resolved,", False),
        ("Z99.2,,2021-01-30", False),
    ],
)
def test_only_a_standing_diagnosis_excuses(tmp_path, row, excused):
    (tmp_path / "values.csv").write_text("Encounter,Time,Age,creatinine\n1,2026-03-14 08:00,60,3")
    (tmp_path / "problems.csv").write_text(f"Encounter,Diagnosis,Problem Status,End\n1,{row}")
    (stay,) = load_stays([tmp_path])
    assert bool(stay.case(0).history.find("dialysis")) is excused
