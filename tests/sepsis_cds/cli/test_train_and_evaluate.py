import json
import re

import numpy as np
import pytest

from sepsis_engine.grid import COLUMN, Windows
from sepsis_engine.model import Model
from tests.engine.patients import cohort

pytestmark = pytest.mark.slow

COLUMNS = {"HR": "heart_rate", "Temp": "temperature", "Resp": "resp_rate", "WBC": "wbc"}


def write(folder, seeds, labelled=True, labels_from=None):
    folder.mkdir()
    for stay, other in zip(cohort(seeds), cohort(labels_from or seeds), strict=True):
        grid = Windows.of([stay.case(stay.hours - 1)], stay.hours).values[0]
        columns = {name: grid[:, COLUMN[variable]] for name, variable in COLUMNS.items()}
        columns["Age"] = np.full(stay.hours, stay.age)
        if labelled:
            columns["SepsisLabel"] = np.arange(stay.hours) >= (other.sepsis.onset_hour or 99) - 6
        table = np.column_stack(list(columns.values()))
        np.savetxt(
            folder / f"{stay.id}.psv", table, "%g", "|", header="|".join(columns), comments=""
        )
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("stays")
    write(root / "train", range(90))
    write(root / "<b>valid", range(100, 145))
    write(root / "unlabelled", range(200, 205), labelled=False)
    return root


def test_the_same_seed_trains_the_same_model_from_several_data_sets(cli, data, tmp_path):
    for name in ("first", "second"):
        sources = (
            data / "train",
            data / "unlabelled",
            "--valid",
            data / "<b>valid",
            "--whole-cohort",
        )
        ran = cli("train", *sources, "--effort", 0.005, "--credit", "Us", "-o", tmp_path / name)
        assert ran.code == 0, ran.err
    first, second = (Model.load(tmp_path / name).manifest for name in ("first", "second"))
    assert first == second
    assert first.content_hash[:12] in ran.out
    assert [(d.name, d.role, d.stays, d.septic) for d in first.data] == [
        ("train", "risk", 90, 30),
        ("unlabelled", "imputer", 5, None),
        ("<b>valid", "calibration", 45, 15),
    ]


def test_training_never_overwrites_a_model(cli, data, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    ran = cli("train", data / "train", "--valid", data / "<b>valid", "--output", tmp_path)
    assert (ran.code, (tmp_path / "manifest.json").read_text()) == (1, "{}")
    assert "not empty" in ran.err


def test_evaluate_writes_one_self_contained_page_and_the_same_figures_as_json(cli, data, tmp_path):
    stays = [path.stem for path in (data / "<b>valid").iterdir()]
    scores = (f"{stay};{hour};{hour % 7},5\n" for stay in stays for hour in range(0, 40, 4))
    (tmp_path / "present.csv").write_text("".join(["Stay;Hour;Epic sepsis score\n", *scores]))
    compared = ("--compare", tmp_path / "present.csv", "--compare-threshold", 6)
    ran = cli("evaluate", data / "<b>valid", *compared, "--output", tmp_path / "report.html")
    assert ran.code == 0, ran.err
    page = (tmp_path / "report.html").read_text("utf-8")
    figures = json.loads((tmp_path / "report.json").read_text("utf-8"))

    assert list(figures["discrimination"]) == [
        "Model",
        "Clock only",
        "SIRS",
        "qSOFA",
        "MEWS",
        "NEWS",
    ]
    assert (figures["data"]["stays"], figures["data"]["septic"]) == (45, 15)
    auroc = figures["discrimination"]["Model"]["auroc"]
    assert 0.5 < auroc["low"] < auroc["value"] < auroc["high"]
    ranking, calibration, said = ran.out.splitlines()
    assert ranking.removeprefix("AUROC ") in page
    ratio = calibration.removeprefix("Observed over expected ")
    verdict = "outside 0.8 to 1.25, so on these stays the risks were too low"
    assert said == f"That is {verdict}."
    headline = page.partition('<p class="summary">')[2].partition("</p>")[0]
    assert all(words in headline for words in (ratio, verdict, "hour of onset", "alerts per 100"))
    assert "physionet2019-valid (3,255 stays)" in page
    assert [address[:5] for address in re.findall(r'(?:src|href)="(.*?)"', page)] == ["data:"] * 4
    assert "<b>valid" not in page
    theirs = figures["present_score"]["auroc"]["value"]
    assert f"against {theirs:.3f}" in page.partition("The committee's decision")[0]


def test_evaluate_refuses_stays_without_labels(cli, data, tmp_path):
    ran = cli("evaluate", data / "unlabelled", "--output", tmp_path / "report.html")
    assert ran.code == 1
    assert "5 stays of unlabelled have no sepsis label" in ran.err


def test_evaluate_never_overwrites_a_json_file_that_is_not_its_own(cli, data, tmp_path):
    (tmp_path / "bundle.json").write_text("{}")
    ran = cli("evaluate", data / "train", "--output", tmp_path / "bundle.html")
    assert (ran.code, (tmp_path / "bundle.json").read_text()) == (1, "{}")


def test_stays_that_seem_picked_for_sepsis_are_refused_before_training(cli, tmp_path):
    picked = write(tmp_path / "picked", [*range(0, 450, 3), *range(1, 180, 3)])
    ran = cli("train", picked, "-o", tmp_path / "model")
    assert (ran.code, "picked for sepsis" in ran.err, "--whole-cohort" in ran.err) == (
        1,
        True,
        True,
    )


def test_a_tuned_model_that_does_no_better_on_held_out_stays_is_not_written(cli, data, tmp_path):
    """The labels to tune on are given to the wrong stays."""
    wrong = write(tmp_path / "wrong", range(90), labels_from=range(1, 91))
    asked = ("--valid", data / "<b>valid", "--whole-cohort", "--effort", 0.1)
    ran = cli("train", wrong, "--from", "shipped", *asked, "-o", tmp_path / "model")
    assert (ran.code, "tuning did not help" in ran.err) == (1, True)
    assert not (tmp_path / "model").exists()
