import csv
import json
import random
from datetime import timedelta

import pytest

from tests.fhir_adapter.samples import MOMENT, encounter, observation, patient

HOURS = 60
# Column: variable, a typical value and how often it is measured, then how an EHR might send it.
COLUMNS = {
    "HR": ("heart_rate", 105, 0.9, "bpm", lambda v: v),
    "Resp": ("resp_rate", 24, 0.9, "/min", lambda v: v),
    "O2Sat": ("spo2", 90, 0.9, "%", lambda v: v),
    "SBP": ("sys_bp", 100, 0.9, "mmHg", lambda v: v),
    "DBP": ("dias_bp", 55, 0.8, "mmHg", lambda v: v),
    "Temp": ("temperature", 38, 0.4, "degF", lambda v: v * 1.8 + 32),
    "WBC": ("wbc", 15, 0.1, "/uL", lambda v: v * 1000),
    "Lactate": ("lactate", 3, 0.1, "mmol/L", lambda v: v),
}


def measured():
    rng = random.Random(0)
    return [
        {
            column: round(typical * rng.uniform(0.95, 1.05), 1)
            for column, (_, typical, often, _, _) in COLUMNS.items()
            if rng.random() < often
        }
        for _ in range(HOURS)
    ]


def as_psv(hours):
    rows = ("|".join(str(hour.get(c, "NaN")) for c in COLUMNS) + "|66|1" for hour in hours)
    return "\n".join(["|".join([*COLUMNS, "Age", "Gender"]), *rows])


def as_fhir(hours, stay="s", extra=()):
    resources = [patient(), encounter(stay, after(0), after(len(hours))), *extra]
    for index, hour in enumerate(hours):
        for column, value in hour.items():
            variable, _, _, unit, sent = COLUMNS[column]
            more = {"id": f"{column}{index}", "effectiveDateTime": after(index + 0.2)}
            resources.append(observation(variable, sent(value), unit, **more))
    return "\n".join(map(json.dumps, resources[::-1]))


def after(hours):
    return (MOMENT + timedelta(hours=hours)).isoformat()


@pytest.fixture
def score(cli, tmp_path):
    def run(name, content):
        (tmp_path / name).write_text(content)
        ran = cli("score", tmp_path / name, "--output", tmp_path / "scores.csv")
        assert ran.code == 0, ran.err
        with (tmp_path / "scores.csv").open() as file:
            return list(csv.DictReader(file))

    return run


def assert_same(rows, others):
    for row, other in zip(rows, others, strict=True):
        for key in ("stay", "hour", "tier", "labs", "orders"):
            assert row[key] == other[key]
        for key in ("risk", "low", "high"):
            assert float(row[key] or -1) == pytest.approx(float(other[key] or -1), abs=1e-5)


def test_each_hour_has_a_risk_inside_its_band_and_ranked_orders(score):
    rows = score("s.psv", as_psv(measured()))
    assert [(row["stay"], row["hour"]) for row in rows] == [("s", str(h)) for h in range(HOURS)]
    for row in rows[3:]:
        assert 0 < float(row["low"]) <= float(row["risk"]) <= float(row["high"]) < 1
        assert row["labs"].split()
        assert row["orders"].split()


def test_a_stay_scores_the_same_from_a_challenge_file_and_from_fhir(score):
    assert_same(score("s.psv", as_psv(measured())), score("s.ndjson", as_fhir(measured())))


@pytest.mark.parametrize(("name", "written"), [("s.psv", as_psv), ("s.ndjson", as_fhir)])
def test_cutting_a_stay_short_never_changes_its_earlier_scores(score, name, written):
    whole = score(name, written(measured()))
    for hours in (1, 7, 50):
        assert_same(score(name, written(measured()[:hours])), whole[:hours])


def test_a_result_moves_no_score_before_it_is_issued(score):
    late = observation("creatinine", 6, "mg/dL", effectiveDateTime=after(2.5), issued=after(5.5))
    without = score("s.ndjson", as_fhir(measured()[:8]))
    rows = score("s.ndjson", as_fhir(measured()[:8], extra=[late]))
    assert_same(rows[:5], without[:5])
    assert rows[5]["risk"] != without[5]["risk"]


def test_an_hour_without_data_is_unknown_and_has_no_numbers(score):
    (row,) = score("s.ndjson", as_fhir([{}]))
    assert [row[key] for key in ("tier", "risk", "low", "high")] == ["unknown", "", "", ""]


def test_an_id_that_looks_like_a_formula_stays_text(score):
    assert score("s.ndjson", as_fhir([{}], stay="=1+1"))[0]["stay"] == "'=1+1"


def test_what_was_refused_or_left_out_is_reported(cli, tmp_path):
    stranger = observation("inr", 1, id="x", subject={"reference": "Patient/q"})
    (tmp_path / "s.json").write_text(as_fhir([{}], extra=[observation("crp", 9), stranger]))
    err = cli("score", tmp_path, "--output", tmp_path / "scores.csv").err
    assert "refused: no_unit 1" in err
    assert "patient has no Encounter: 1" in err


def test_a_failed_run_leaves_the_earlier_table_and_nothing_else(cli, tmp_path):
    files = {"a.psv": as_psv(measured()[:2]), "b.psv": "HR|Age\nfast|60", "scores.csv": "earlier"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert cli("score", tmp_path, "--output", tmp_path / "scores.csv").code == 1
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    ("output", "cause"), [("a.psv", "overwrite"), (".", "folder"), ("no/s.csv", "does not exist")]
)
def test_an_output_that_cannot_be_right_is_refused(cli, tmp_path, output, cause):
    (tmp_path / "a.psv").write_text(as_psv(measured()))
    ran = cli("score", tmp_path, "--output", tmp_path / output)
    assert (ran.code, cause in ran.err) == (1, True)


def test_a_measured_emergency_is_flagged_whatever_the_tier(cli, tmp_path):
    hours = [f"70|37|{lactate}|66|1" for lactate in ("NaN", 9, *["NaN"] * 6)]
    (tmp_path / "p.psv").write_text("\n".join(["HR|Temp|Lactate|Age|Gender", *hours]))
    assert cli("score", tmp_path / "p.psv", "--output", tmp_path / "rows.csv").code == 0
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert [row["red_flags"] for row in rows] == ["", *["high_lactate"] * 6, ""]
