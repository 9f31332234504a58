"""Files as hospitals send them. The expected results are model-labelled."""

import csv
import json
from datetime import UTC

import pytest

from sepsis_cds.cli.terminal import progress
from sepsis_cds.cohorts import labels
from sepsis_cds.cohorts.sources import Source, from_files
from sepsis_cds.files import StayFiles, Tally, load_stays
from sepsis_cds.files.onsets import read_onsets
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.units import kind_by_name
from tests.fhir_adapter.samples import READER, bundle, encounter, patient
from tests.support import shared


@pytest.fixture
def scored(cli, tmp_path):
    def score(path):
        path = shared(f"cases/inputs/{path}") if isinstance(path, str) else path
        ran = cli("score", path, "--output", tmp_path / "rows.out")
        assert ran.code == 0, ran.err
        with (tmp_path / "rows.out").open() as file:
            return [row | {"stay": ""} for row in csv.DictReader(file)], ran.err

    return score


@pytest.mark.parametrize("name", ["file-contained-result.json", "file-subject-by-identifier.json"])
def test_the_lactate_counts_wherever_the_file_puts_it(scored, name):
    rows, _ = scored(name)
    assert (rows[-1]["red_flags"], bool(rows[-1]["risk"])) == ("high_lactate", True)


def test_pressures_whose_names_contradict_their_codes_are_refused(cli):
    ran = cli("readings", shared("cases/inputs/file-swapped-pressure-codes.json"), "--json")
    assert [json.loads(line)["rejected"] for line in ran.out.splitlines()] == [
        "conflicting_codes"
    ] * 2


def test_a_challenge_files_refused_values_and_unknown_columns_are_named(scored, cli, tmp_path):
    assert "temperature values refused as implausible" in scored("fahrenheit.psv")[1]
    assert "values refused" not in scored("celsius.psv")[1]
    (tmp_path / "p.psv").write_text("HR|Age|Temperature\n80|50|39\n")
    assert "unknown column 'temperature'" in scored(tmp_path / "p.psv")[1]
    assert '"rejected": "unmapped_code"' in cli("readings", tmp_path / "p.psv", "--json").out


def test_headings_with_spaces_give_the_same_scores(scored):
    assert scored("header-words.psv")[0] == scored("header-original.psv")[0]


def test_a_warehouse_extract_is_scored_however_it_was_saved(scored, tmp_path):
    rows, _ = scored("warehouse.csv")
    assert [(row["status"], bool(row["risk"])) for row in rows] == [("red_flag", True)] * 2
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "saved.csv").write_text(
        "\ufeffCSN;MRN;Time;Age;Gender;Heart rate;Respiratory rate;Temperature (°F);sys_bp;dias_bp;"
        "SpO2;Lactate;WBC\r\n"
        "900100;7000;14/03/2026 09:00;67;female;124;28;102,38;88;48;92;NULL;\r\n"
        "900100;7000;14/03/2026 08:00;67;female;118;26;102,02;92;51;93;3,1;17,2\r\n"
    )
    assert scored(tmp_path / "in")[0] == rows


def test_short_headings_flagged_cells_and_a_capped_age_are_read(scored, tmp_path):
    (tmp_path / "short.csv").write_text(
        "CSN,Time,Age,HR,RR,Temp,SBP,DBP,Lactate [mmol/L],Ferritin\n"
        "1.0,2026-03-14 08:00,>89,88,18,3.7E+01,120,70,6.2 (H),300\n"
    )
    (row,), notes = scored(tmp_path / "short.csv")
    assert (row["status"], bool(row["risk"])) == ("red_flag", True)
    assert [stay.id for stay in load_stays([tmp_path / "short.csv"])] == ["1"]
    assert "temperature" not in notes
    assert "(ferritin)" in notes.casefold()


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("onsets-mrn.csv", "2026-12-31", "2027-01-03"),
        ("onsets-sep1.csv", "2026-03-17", "2026-03-20"),
    ],
)
def test_lists_by_record_number_or_under_sep_1_headings_label_the_right_stay(
    tmp_path, name, start, end
):
    own = encounter("e", start, end, identifier=[{"value": "900116"}])
    earlier = encounter("before", "2025-01-01", "2025-01-05")
    (tmp_path / "x.json").write_text(
        json.dumps(bundle(patient(identifier=[{"value": "7016"}]), own, earlier))
    )
    onsets, paths = read_onsets(shared(f"cases/inputs/{name}"), UTC), [tmp_path / "x.json"]
    source = from_files(
        Source(""), StayFiles(paths, READER, Tally()), Definition.load(), kind_by_name, progress
    )
    found = labels.match(onsets, source.stays, source.encounters, Tally())
    assert list(found) == ["e"]
