"""`review` on files, and `evaluate --against`."""

import csv
import json

import pytest

from sepsis_engine.model import Model
from tests.sepsis_cds.audit.scenes import other_model
from tests.sepsis_cds.cli.test_train_and_evaluate import write
from tests.sepsis_cds.review.stays import outcomes_by_review, outcomes_by_score


def table(file):
    return list(csv.DictReader(file.open(encoding="utf-8-sig")))


@pytest.fixture(scope="module")
def stays(tmp_path_factory):
    return write(tmp_path_factory.mktemp("review") / "stays", range(45))


@pytest.fixture
def model():
    return Model.load()


def against(cli, stays, proposed, folder):
    ran = cli("evaluate", stays, "--against", proposed, "-o", folder / "change.html")
    assert ran.code == 0, ran.err
    return json.loads((folder / "change.json").read_text()), table(folder / "change.csv")


def test_review_agrees_with_score_and_the_labels_stay_by_stay(cli, stays, tmp_path):
    for command in ("score", "review"):
        assert cli(command, stays, "-o", tmp_path / f"{command}.csv").code == 0
    expected = outcomes_by_score(stays, table(tmp_path / "score.csv"))
    assert outcomes_by_review(table(tmp_path / "review.csv")) == expected
    assert len({outcome for outcome, _, _ in expected.values()}) > 1


def test_the_same_settings_change_nothing(cli, stays, model, tmp_path):
    same = tmp_path / "same"
    same.mkdir()
    for name, content in model.files.items():
        (same / name).write_bytes(content)
    figures, changed = against(cli, stays, same, tmp_path)
    assert changed == []
    assert {(d["difference"], d["low"], d["high"]) for d in figures["differences"].values()} == {
        (0, 0, 0)
    }


def test_another_model_changes_the_stays_that_review_says_it_does(cli, stays, model, tmp_path):
    proposed, outcomes = other_model(model, tmp_path / "proposed"), []
    for name, more in (("present", ()), ("proposed", ("--model", proposed))):
        assert cli("review", stays, "-o", tmp_path / f"{name}.csv", *more).code == 0
        outcomes.append(outcomes_by_review(table(tmp_path / f"{name}.csv")))
    before, after = outcomes
    figures, changed = against(cli, stays, proposed, tmp_path)
    moved = {name for name in before | after if before.get(name) != after.get(name)}
    assert set() < moved <= {row["encounter"] for row in changed}
    alerts = figures["differences"]["per_100_patient_days"]
    assert 0 < alerts["low"] < alerts["difference"] < alerts["high"]
    assert alerts["difference"] == pytest.approx(alerts["proposed"] - alerts["present"])
