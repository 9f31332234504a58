"""The file commands give the same output however their input is divided between workers."""

import csv
import json

import pytest

from fhir_adapter import spreadsheet
from tests.sepsis_cds.cli.test_train_and_evaluate import write
from tests.sepsis_cds.files.warehouses import at, flat, save

STAYS = 40
"""This is enough for two batches."""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root, tables = tmp_path_factory.mktemp("inputs"), flat()
    for name, (header, rows) in tables.items():
        own = [(n, *row[1:]) for row in rows for n in range(1, STAYS + 1)]
        tables[name] = header, [(n, f"Z{n}", *r) for n, _, *r in own] if name == "stays" else own
    tables["results"][1].extend((n, at(3), "2160-0", 9999, "mg/dL") for n in (STAYS, 1))
    tables["moves"][1].append((1, at(60), 'Ward "B",\nnorth'))
    return {"extract": save(root / "extract", tables), "psv": write(root / "psv", range(STAYS + 5))}


@pytest.fixture
def on_one_core_and_on_two(cli, cores, monkeypatch):
    """Runs a command with each table as one block, and then in workers with many small blocks."""

    def run(*arguments):
        cores(1)
        yield cli(*arguments)
        cores(2)
        monkeypatch.setattr(spreadsheet, "BLOCK_CHARACTERS", 2000)
        yield cli(*arguments)

    return run


@pytest.mark.parametrize(
    ("command", "kind"),
    [("score", "extract"), ("score", "psv"), ("label", "extract"), ("review", "extract")],
)
def test_rows_and_notes_are_the_same(on_one_core_and_on_two, inputs, tmp_path, command, kind):
    runs = on_one_core_and_on_two(command, inputs[kind], "-o", output := tmp_path / "out.csv")
    one, two = ((ran, output.read_text()) for ran in runs)
    assert one == two
    assert len({row[0] for row in csv.reader(one[1].splitlines(keepends=True))}) > STAYS
    assert ("creatinine values refused as implausible: 2" in one[0].err) == (kind == "extract")


def test_a_report_has_the_same_figures(on_one_core_and_on_two, inputs, tmp_path):
    runs = on_one_core_and_on_two("evaluate", inputs["psv"], "-o", tmp_path / "report.html")
    one, two = ((ran, json.loads((tmp_path / "report.json").read_text())) for ran in runs)
    assert one == two
    assert "AUROC" in one[0].out


def test_a_unit_with_quotes_and_a_line_break_is_written_as_one_cell(cli, inputs, tmp_path):
    assert cli("score", inputs["extract"], "-o", tmp_path / "out.csv").code == 0
    with (tmp_path / "out.csv").open(newline="") as file:
        assert 'Ward "B",\nnorth' in {row["unit"] for row in csv.DictReader(file)}


@pytest.mark.parametrize("note", ["plain", "two\nlines, " * 30])
@pytest.mark.parametrize(
    ("last", "said"),
    [
        ((1, "soon", 80, 60, ""), "'soon' is not a date"),
        ((1, at(1), 80, 600, ""), "600 is not an age"),
        ((1, f"{at(1)}+01:00", 80, 60, ""), "some times have an offset"),
    ],
)
def test_a_bad_row_gives_the_same_error(on_one_core_and_on_two, tmp_path, note, last, said):
    rows = [(1, at(hour), 80, 60, note) for hour in range(300)]
    folder = save(tmp_path / "in", {"vitals": ("Encounter,Time,HR,Age,Remark", [*rows, last])})
    one, two = on_one_core_and_on_two("score", folder, "-o", tmp_path / "out.csv")
    assert one == two
    assert (one.code, f"row 302: {said}" in one.err, one.err.count("\n")) == (1, True, 1)
    assert list(tmp_path.iterdir()) == [folder]
