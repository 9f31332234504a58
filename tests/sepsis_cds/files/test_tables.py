"""A warehouse's tables as they come: their links, their headings, and what is said of them."""

import csv
import re
from pathlib import Path

import pytest
from pyarrow import csv as arrow_csv
from pyarrow import parquet

import sepsis_cds
from sepsis_cds.files import Tally
from sepsis_cds.files.headings import HEADINGS, column_of, is_known
from sepsis_engine import HOUR, InputError
from tests.sepsis_cds.files.warehouses import ARRIVED, at, clarity, clif, flat, omop, save

ROOT = Path(__file__).parents[3]


def outcome(folder, **options):
    options |= {"zone": "UTC", "tally": Tally()}
    (label,) = sepsis_cds.label(folder, **options)
    rows = sepsis_cds.score(folder, **options)
    return label.sepsis, label.onset, [(r.time, r.risk, r.status, r.question) for r in rows]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    sepsis, onset, rows = found = outcome(save(tmp_path_factory.mktemp("flat"), flat()))
    assert (sepsis, onset, rows[0][3], len(rows)) == ("yes", ARRIVED + 48 * HOUR, "this_visit", 150)
    assert all(risk for _, risk, *_ in rows)
    return found


def starter(cli, folder, *more):
    path = folder.parent / f"starter-{len(more)}.csv"
    ran = cli("readings", folder, "--starter", path, *more)
    assert ran.code == 0, ran.err
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file)), ran


def accepted(rows, path):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"variable": row["variable"] or row["suggested"]} for row in rows)
    return path


def test_claritys_raw_tables_need_one_pass_over_the_mapping_and_no_join(cli, tmp_path, expected):
    folder = save(tmp_path / "clarity", clarity())
    rows, ran = starter(cli, folder)
    assert {(r["system"], r["code"]): (r["suggested"], r["unit"]) for r in rows} == {
        ("flowsheet", "8"): ("heart_rate", ""),
        ("flowsheet", "6"): ("temperature", "[degF]"),
        ("flowsheet", "5"): ("blood_pressure", ""),
        ("flowsheet", "9"): ("resp_rate", ""),
        ("flowsheet", "77"): ("", ""),
        ("component", "8"): ("creatinine", ""),
        ("component", "1504"): ("platelets", ""),
    }
    assert (rows[-1]["name"], "ignored: BILLING_FLAG" in ran.out) == ("R PAIN SCORE", True)
    unaccepted = sepsis_cds.readings(folder, mapping=tmp_path / "starter-0.csv", tally=Tally())
    assert all(row.rejected for row in unaccepted)

    mapping = accepted(rows, tmp_path / "site.csv")
    assert outcome(folder, mapping=mapping) == expected
    again, _ = starter(cli, folder, "--mapping", mapping)
    assert [row["variable"] for row in again] == [row["suggested"] for row in rows]


@pytest.mark.parametrize("as_parquet", [False, True])
@pytest.mark.parametrize("tables", [omop, clif])
def test_omop_and_clif_need_no_mapping(tmp_path, expected, tables, as_parquet):
    for file in save(tmp_path, tables()).iterdir() if as_parquet else ():
        parquet.write_table(arrow_csv.read_csv(file), file.with_suffix(".parquet"))
        file.unlink()
    assert outcome(tmp_path if as_parquet else save(tmp_path, tables())) == expected


def test_a_parquet_file_that_is_cut_short_is_named(tmp_path):
    (tmp_path / "labs.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(InputError, match=r"labs\.parquet is not a whole Parquet file"):
        list(sepsis_cds.readings(tmp_path))


@pytest.mark.parametrize(
    ("table", "old", "named"),
    [
        ("results", "Value", "no column for Value. These headings are not recognised: ODD"),
        ("results", "Time", "no column for Time"),
        ("results", "Encounter", "no column for Encounter ID"),
        ("doses", "Time", "no column for Time"),
    ],
)
def test_a_table_that_lacks_one_column_is_never_passed_over(cli, tmp_path, table, old, named):
    tables = flat()
    tables[table] = tables[table][0].replace(old, "ODD"), tables[table][1]
    ran = cli("readings", save(tmp_path, tables))
    assert (ran.code != 0, named in " ".join(ran.err.split())) == (True, True), ran.err


def test_reading_nothing_is_an_error(cli, tmp_path):
    ran = cli("readings", save(tmp_path, {"stays": flat()["stays"]}), "--starter", tmp_path / "s")
    assert (ran.code != 0, "Value" in ran.err, (tmp_path / "s").exists()) == (True, True, False)


def test_a_flowsheet_without_the_table_of_its_charts_says_what_is_missing(tmp_path):
    tables = {name: each for name, each in clarity().items() if name != "IP_FLWSHT_REC"}
    with pytest.raises(InputError, match=r"Encounter ID.*beside FSD_ID"):
        list(sepsis_cds.readings(save(tmp_path, tables)))


def test_a_mapping_without_a_system_serves_unless_two_tables_share_the_code(tmp_path):
    mapping = tmp_path / "site.csv"
    mapping.write_text("system,code,variable\n(none),9,resp_rate\n(none),8,heart_rate")
    rows = sepsis_cds.readings(save(tmp_path / "c", clarity()), mapping=mapping, tally=Tally())
    assert {row.variable for row in rows} == {"resp_rate", None}


def test_a_units_name_is_the_same_in_any_letter_case(tmp_path, expected):
    tables = flat()
    tables["moves"][1].extend([(1, at(60), "micu"), (1, at(64), "MICU")])
    assert outcome(save(tmp_path, tables)) == expected


def test_score_applies_the_units_and_rules_of_a_sites_settings(tmp_path, cli):
    screen = tmp_path / "screen.toml"
    screen.write_text("organs.creatinine.enabled = false")
    config = tmp_path / "sepsis-cds.toml"
    assert cli("init", "--ehr", "generic", "--config", config).code == 0
    units = '\n[units.WARD]\nkind = "emergency"\n[units.micu]\nscreen_file = "screen.toml"\n'
    config.write_text(config.read_text() + units)
    folder = save(tmp_path / "flat", flat())
    usual, own = (
        list(sepsis_cds.score(folder, zone="UTC", config=c, tally=Tally())) for c in (None, config)
    )
    assert (usual[20].question, own[20].question) == ("within_4_hours", "this_visit")
    assert ("creatinine" in usual[60].screen, "creatinine" in own[60].screen) == (True, False)


@pytest.mark.parametrize("name", ["clarity", "omop"])
def test_every_column_of_the_shipped_queries_is_read(name):
    sql = (ROOT / "examples" / "warehouse" / f"{name}.sql").read_text()
    selected = re.findall(r"-- \w+\.csv[^\n]*\nSELECT (.*?)\sFROM", sql, re.DOTALL)
    headings = [re.split(r"[ .]", each.strip())[-1] for own in selected for each in own.split(",")]
    assert len(selected) == 8
    assert [each for each in headings if not is_known(column_of(each).fact)] == []


def test_the_manual_lists_every_heading():
    manual = (ROOT / "docs" / "headings.md").read_text()
    assert [heading for heading in HEADINGS if f"`{heading}`" not in manual] == []


@pytest.mark.parametrize(
    ("order", "status", "reason"),
    [
        ("LACTIC ACID", "Sent", None),
        ("LACTIC ACID, CSF", "", "wrong_specimen"),
        ("LACTIC ACID", "Canceled", "retracted"),
    ],
)
def test_an_order_can_show_that_its_result_does_not_count(tmp_path, order, status, reason):
    tables = {
        "orders": (
            "ORDER_PROC_ID,CSN,DESCRIPTION,ORDER_STATUS,SPECIMN_TAKEN_TIME",
            [(5, 1, order, status, at(1))],
        ),
        "labs": (
            "ORDER_PROC_ID,COMPONENT_NAME,ORD_VALUE,REFERENCE_UNIT",
            [(5, "Lactate", 6, "mmol/L")],
        ),
    }
    (row,) = sepsis_cds.readings(save(tmp_path, tables), tally=Tally())
    assert row.rejected == reason


def test_a_flowsheet_rows_name_on_the_screen_can_show_it_to_be_a_look_alike(cli, tmp_path):
    header = "CSN,FLO_MEAS_ID,FLO_MEAS_NAME,DISP_NAME,RECORDED_TIME,MEAS_VALUE"
    rows = [
        (1, 1, "R RESP RATE", "Resp", at(1), 16),
        (1, 2, "R RESP RATE", "Rate (Set)", at(1), 16),
    ]
    found, _ = starter(cli, save(tmp_path / "in", {"flowsheet": (header, rows)}))
    assert {row["code"]: row["suggested"] for row in found} == {"1": "resp_rate", "2": ""}
