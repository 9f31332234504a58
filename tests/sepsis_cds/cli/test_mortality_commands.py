import csv
import json
import random

import pytest

from sepsis_engine.mortality.model import MortalityModel
from tests.sepsis_cds.cli.test_score import as_fhir, assert_same

MORTALITY = ("--outcome", "mortality")


def measured(seed, hours, ill=False):
    rng = random.Random(seed)
    typical = {"HR": 120 if ill else 80, "Temp": 37, "WBC": 9, "Lactate": 4 if ill else 1.5}
    return [
        {name: round(value * rng.uniform(0.96, 1.04), 1) for name, value in typical.items()}
        for _ in range(hours)
    ]


def as_2012(hours, age=66):
    lines = [
        f"{index:02}:12,{name},{value}"
        for index, hour in enumerate(hours)
        for name, value in hour.items()
    ]
    return "\n".join(["Time,Parameter,Value", f"00:00,Age,{age}", "00:00,Gender,1", *lines])


def write(folder, seeds):
    folder.mkdir()
    for seed in seeds:
        (folder / f"{seed}.txt").write_text(as_2012(measured(seed, 6, ill=seed % 3 == 0)))
    outcomes = "\n".join(f"{seed},{int(seed % 3 == 0)}" for seed in seeds)
    (folder / "Outcomes.txt").write_text(f"RecordID,In-hospital_death\n{outcomes}")
    return folder


@pytest.fixture
def score(cli, tmp_path):
    def run(name, content):
        (tmp_path / name).write_text(content)
        ran = cli("score", tmp_path / name, *MORTALITY, "-o", tmp_path / "scores.csv")
        assert ran.code == 0, ran.err
        with (tmp_path / "scores.csv").open() as file:
            return list(csv.DictReader(file))

    return run


@pytest.mark.parametrize(
    ("hours", "scored", "caution"), [(60, "47", ""), (48, "47", ""), (30, "29", "short_record")]
)
def test_a_stay_has_one_row_and_the_same_from_either_format(score, hours, scored, caution):
    values = measured(0, hours, ill=True)
    (row,) = rows = score("s.txt", as_2012(values))
    assert (row["stay"], row["hour"], row["labs"], row["orders"]) == ("s", scored, "", "")
    assert 0 < float(row["low"]) < float(row["risk"]) < float(row["high"]) < 1
    assert (row["caution"], row["tier"] == "unknown") == (caution, False)
    assert_same(rows, score("s.ndjson", as_fhir(values)))


def test_labs_alone_keep_their_number_but_get_no_tier(score):
    (row,) = score("s.txt", as_2012([{"WBC": 9, "Lactate": 1.5}] * 30))
    assert (row["tier"], row["caution"], row["declined"]) == ("unknown", "too_little_data", "")
    assert 0 < float(row["risk"]) < 1


def test_a_child_has_a_row_without_numbers(score):
    (row,) = score("s.txt", as_2012(measured(0, 48), age=16))
    assert (row["tier"], row["risk"], row["declined"]) == ("unknown", "", "under_18")


def test_a_trained_model_is_judged_and_flattery_is_noted(cli, tmp_path):
    seen, unseen = write(tmp_path / "a", range(60)), write(tmp_path / "<b>", range(100, 145))
    folder, report = tmp_path / "model", tmp_path / "report.html"
    ran = cli("train", seen, *MORTALITY, "--credit", "Us", "-o", folder)
    assert ran.code == 0, ran.err
    manifest = MortalityModel.load(folder).manifest
    assert [(data.stays, data.deaths) for data in manifest.data] == [(60, 20)]
    assert manifest.content_hash in (folder / "model-card.md").read_text()

    ran = cli("evaluate", unseen, *MORTALITY, "--model", folder, "-o", report)
    assert (ran.code, "flatters" in ran.err) == (0, False), ran.err
    figures = json.loads(report.with_suffix(".json").read_text())
    assert figures["auroc"]["value"] > 0.9
    assert "evaluation: &lt;b&gt;" in report.read_text()
    assert "a (60 stays)." in report.read_text()

    assert "flatters" in cli("evaluate", seen, *MORTALITY, "--model", folder, "-o", report).err


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_stays_without_outcomes_are_refused_with_the_remedy(cli, tmp_path, command):
    (write(tmp_path / "a", range(3)) / "Outcomes.txt").unlink()
    ran = cli(command, tmp_path / "a", *MORTALITY, "-o", tmp_path / "out.html")
    assert (ran.code, "Outcomes file" in ran.err) == (1, True)
    assert not (tmp_path / "out.html").exists()
