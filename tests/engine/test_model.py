import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from sepsis_engine import VARIABLES, InputError
from sepsis_engine.assessment import Declined, Tier
from sepsis_engine.chart import Chart
from sepsis_engine.manifest import GRAPH_FILE, MANIFEST_FILE, VariableRole, sealed
from sepsis_engine.model import Model
from sepsis_engine.orders import ORDERS, rank_by_variance
from sepsis_engine.packaging import SHIPPED_MODELS
from sepsis_engine.scoring import hourly_rows
from tests.engine.patients import NORMAL_VITALS, charted, reading, stay, wandering


def risks(assessments):
    return [assessment.estimate.risk for assessment in assessments]


def test_the_shipped_model_is_small_and_says_where_it_came_from(model):
    assert sum(path.stat().st_size for path in (SHIPPED_MODELS / "sepsis").iterdir()) < 5_000_000
    assert {entry.role for entry in model.manifest.data} == {"risk", "imputer", "calibration"}
    assert "PhysioNet" in model.manifest.credit
    assert set(model.manifest.variables) == set(VARIABLES)


def test_serving_imports_no_training_library():
    code = (
        "import sys, sepsis_engine.scoring, sepsis_engine.model; sepsis_engine.model.Model.load();"
        "print({'torch', 'onnx', 'sklearn', 'lightgbm'} & set(sys.modules))"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout.strip() == "set()"


def test_a_saved_model_loads_as_the_same_even_with_windows_line_endings(model, tmp_path):
    model.save(tmp_path)
    (tmp_path / MANIFEST_FILE).write_bytes(model.files[MANIFEST_FILE].replace(b"\n", b"\r\n"))
    assert Model.load(tmp_path).manifest == model.manifest


def test_an_edited_threshold_or_weight_is_refused(model):
    manifest = json.loads(model.files[MANIFEST_FILE])
    manifest["tiers"]["high"] = 0.5
    graph = bytearray(model.files[GRAPH_FILE])
    graph[len(graph) // 2] ^= 1
    for change in ({MANIFEST_FILE: json.dumps(manifest).encode()}, {GRAPH_FILE: bytes(graph)}):
        with pytest.raises(InputError, match="content hash"):
            Model.from_files(model.files | change)


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": 3}', b"\xff"])
def test_an_unreadable_manifest_is_refused(model, content):
    with pytest.raises(InputError, match="damaged, or from a newer version"):
        Model.from_files(model.files | {MANIFEST_FILE: content})


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nothing.*no manifest\.json"):
        Model.load(tmp_path / "nothing")


def test_a_graph_that_answers_differently_than_in_training_is_refused(model):
    drifted = {"self_test": tuple(x + 0.01 for x in model.manifest.self_test)}
    with pytest.raises(InputError, match="self-test"):
        Model.from_files(sealed(model.manifest.model_copy(update=drifted), model.files[GRAPH_FILE]))


def test_a_score_depends_neither_on_its_batch_nor_on_other_threads(model):
    cases = [wandering(seed, 30).case(hour) for seed in range(5) for hour in range(3, 30)]
    together = model.assess_many(cases)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(model.assess, cases))
    assert risks(alone) == pytest.approx(risks(together), abs=1e-6)
    assert [a.tier for a in alone] == [a.tier for a in together]


def test_cutting_a_stay_short_never_changes_its_earlier_rows(assessor):
    whole = wandering(1, 70, onset=66)
    kept = [r for r in whole.chart.readings() if r.time <= whole.case(29).at]
    short = replace(whole, hours=30, chart=Chart.of(kept))
    for early, late in zip(
        hourly_rows(assessor, short), hourly_rows(assessor, whole), strict=False
    ):
        assert early.risk == pytest.approx(late.risk, abs=1e-6)
        assert (early.tier, early.orders) == (late.tier, late.orders)


def test_nothing_older_than_the_window_matters(model):
    recent = charted(NORMAL_VITALS, range(60, 100))
    old = charted({"heart_rate": 170, "lactate": 9}, range(52))
    assert len({*risks(model.assess(stay(r).case(99)) for r in (recent, old + recent))}) == 1


def test_a_row_says_what_the_assessment_says(assessor, model):
    patient = wandering(2, 20, onset=18)
    *_, row = hourly_rows(assessor, patient)
    assessment = model.assess(patient.case(19))
    estimate = assessment.estimate
    assert [row.risk, row.low, row.high, row.risk_24h] == pytest.approx(
        [estimate.risk, *estimate.band, estimate.forecast[-1].risk], abs=1e-6
    )
    assert row.tier == assessment.tier
    finding = assessor.find(patient.case(19))
    assert (row.status, row.orders) == (finding.status, finding.orders)


def test_only_unmeasured_labs_that_reach_the_risk_are_ranked(assessor, model):
    patient = stay([*charted(NORMAL_VITALS, range(3)), reading("wbc", 9, 2.5)], hours=3)
    *_, row = hourly_rows(assessor, patient)
    labs, facts = row.labs, model.manifest.variables
    assert "bun" in labs
    assert "wbc" not in labs
    assert len(set(labs)) == len(labs)
    assert not any(VARIABLES[lab].bedside or facts[lab].reach is VariableRole.NONE for lab in labs)


def test_the_forecast_rises_with_the_horizon_and_stays_inside_its_band(model):
    for assessment in model.assess_many([wandering(s, 24, onset=20).case(23) for s in range(30)]):
        forecast = assessment.estimate.forecast
        assert [point.hours for point in forecast] == [4, 6, 12, 24]
        assert (np.diff([point.risk for point in forecast]) > 0).all()
        assert all(0 < point.band.low < point.risk < point.band.high < 1 for point in forecast)


@pytest.mark.parametrize("end", [0, 1])
def test_the_most_extreme_plausible_values_still_give_a_probability(model, end):
    extremes = {name: variable.plausible[end] for name, variable in VARIABLES.items()}
    estimate = model.assess(stay(charted(extremes, range(48)), age=120).case(47)).estimate
    assert 0 < estimate.band.low < estimate.risk < estimate.band.high < 1
    assert rank_by_variance(estimate.uncertainty, ORDERS.values()) == []


@pytest.mark.parametrize(
    ("readings", "age", "reason"),
    [
        (charted(NORMAL_VITALS, range(24)), 17.9, Declined.UNDER_18),
        (charted(NORMAL_VITALS, range(24)), None, Declined.AGE_UNKNOWN),
        ([], 60, Declined.TOO_LITTLE_DATA),
        (charted({"sys_bp": 120, "dias_bp": 70, "lactate": 2}, [23]), 60, Declined.TOO_LITTLE_DATA),
        (charted(NORMAL_VITALS, range(12)), 60, Declined.STALE_VITALS),
    ],
)
def test_a_declined_hour_gives_its_reason_and_no_number(assessor, model, readings, age, reason):
    patient = stay(readings, age=age)
    assessment = model.assess(patient.case(23))
    assert (assessment.tier, assessment.declined) == (Tier.UNKNOWN, reason)
    assert assessment.estimate is None
    *_, row = hourly_rows(assessor, patient)
    assert {name for name, cell in row._asdict().items() if cell} == {
        "stay",
        "hour",
        "time",
        "tier",
        "status",
        "declined",
        "question",
    }


def test_an_adult_of_unknown_sex_charted_every_eight_hours_is_always_scored(assessor):
    patient = stay(charted(NORMAL_VITALS, range(0, 40, 8)), hours=40, age=18, sex=None)
    assert all(row.risk for row in hourly_rows(assessor, patient))


def test_the_shipped_card_describes_the_shipped_model(model):
    card = (SHIPPED_MODELS / "sepsis" / "model-card.md").read_text()
    assert f"`{model.manifest.content_hash}`" in card


def test_a_finding_is_the_same_to_the_last_digit_whatever_it_is_made_with(assessor):
    cases = [wandering(seed, 30).case(29) for seed in range(19)]
    together = [(f.risk, f.assessment.estimate.band, f.orders) for f in assessor.find_many(cases)]
    alone = [(f.risk, f.assessment.estimate.band, f.orders) for f in map(assessor.find, cases)]
    assert together == alone
