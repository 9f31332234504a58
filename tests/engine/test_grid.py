import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsis_engine import VARIABLES
from sepsis_engine.grid import COLUMN, NAMES, Windows, lacking, thinned
from sepsis_engine.manifest import scales_of
from tests.engine.patients import charted, reading, stay


def course(variable, readings, hour=59):
    """{hours ago: value}"""
    values = Windows.of([stay(readings).case(hour)]).values[0, ::-1, COLUMN[variable]]
    return {ago: value for ago, value in enumerate(values.tolist()) if not np.isnan(value)}


@pytest.mark.parametrize(
    ("time", "expected"),
    [(60, {0: 80}), (59.01, {0: 80}), (59, {1: 80}), (12.01, {47: 80}), (12, {}), (60.01, {})],
)
def test_a_bin_holds_its_end_but_not_its_start(time, expected):
    assert course("heart_rate", [reading("heart_rate", 80, time)]) == expected


def test_a_result_counts_from_when_it_was_known_but_in_the_hour_it_was_drawn():
    late = [reading("lactate", 4, 50.5, known=55.5)]
    assert course("lactate", late, hour=54) == {}
    assert course("lactate", late, hour=55) == {5: 4}


def test_the_latest_value_of_an_hour_stands_for_it():
    readings = [reading("heart_rate", 130, 59.9), reading("heart_rate", 150, 59.1)]
    assert course("heart_rate", readings) == {0: 130}


def test_a_measured_mean_pressure_outranks_a_derived_one():
    parts = [reading("sys_bp", 120, 59.5), reading("dias_bp", 60, 59.5)]
    assert course("mean_bp", [*parts, reading("mean_bp", 70, 59.5, known=59.9)]) == {0: 70}


def test_amounts_of_urine_add_up_but_hourly_totals_do_not():
    amounts = [reading("urine_output", 30, 59.2), reading("urine_output", 45, 59.7)]
    totals = [reading("urine_hourly", 60, 50.2), reading("urine_hourly", 50, 50.7)]
    assert course("urine_output", amounts + totals) == {0: 75, 9: 50}


def test_age_is_in_whole_years_and_unknown_sex_lies_between_the_two():
    windows = Windows.of([stay([], age=64.99, sex=sex).case(0) for sex in ("female", None, "male")])
    assert windows.age.tolist() == [64, 64, 64]
    assert windows.male.tolist() == [0, 0.5, 1]


def test_thinning_keeps_the_same_rounds_in_every_window_and_spares_the_labs():
    patient = stay(charted({"heart_rate": 80, "wbc": 9}, range(12)))
    windows = thinned(Windows.of([patient.case(9), patient.case(11)]), np.array([9, 11]), 4)
    ago = [
        np.flatnonzero(~np.isnan(w[::-1, COLUMN["heart_rate"]])).tolist() for w in windows.values
    ]
    assert ago == [[1, 5, 9], [3, 7, 11]]
    assert np.isfinite(windows.values[1, :, COLUMN["wbc"]]).sum() == 12
    assert np.isnan(lacking(windows, {"wbc"}).latest()[:, COLUMN["wbc"]]).all()


@given(st.floats(0, 1))
def test_every_normal_value_survives_the_trip_to_the_models_scale_and_back(model, place):
    scales = scales_of(model.manifest.variables)
    ranges = np.array([VARIABLES[name].normal or (30, 200) for name in NAMES])
    values = (ranges @ (1 - place, place)).astype(np.float32)
    z, mask = scales.standardise(values)
    assert mask.all()
    np.testing.assert_allclose(scales.restore(z), values[scales.columns], rtol=1e-4, atol=1e-4)
