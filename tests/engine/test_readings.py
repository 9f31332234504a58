import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sepsis_engine import with_derived
from sepsis_engine.chart import Chart, in_seconds
from sepsis_engine.readings import CODES, DERIVED_FROM
from tests.engine.patients import reading


def derived(*readings):
    return sorted((r.variable, r.value) for r in with_derived(readings) if r.derived)


def test_mean_pressure_follows_from_systolic_and_diastolic():
    assert derived(reading("sys_bp", 120, 1), reading("dias_bp", 60, 1)) == [("mean_bp", 80)]


def test_pressures_of_different_times_or_in_the_wrong_order_give_no_mean():
    assert derived(reading("sys_bp", 120, 1), reading("dias_bp", 60, 2)) == []
    assert derived(reading("sys_bp", 60, 1), reading("dias_bp", 120, 1)) == []


def test_a_measured_mean_replaces_the_derived_one_only_once_it_is_known():
    parts = reading("sys_bp", 120, 1), reading("dias_bp", 60, 1)
    assert derived(*parts, reading("mean_bp", 75, 1)) == []
    assert derived(*parts, reading("mean_bp", 75, 1, known=3)) == [("mean_bp", 80)]


def test_a_cuff_is_never_paired_with_an_arterial_line():
    cuff = reading("sys_bp", 120, 1, source="cuff"), reading("dias_bp", 60, 1, source="cuff")
    line = reading("sys_bp", 90, 1, source="line"), reading("dias_bp", 45, 1, source="line")
    assert derived(*cuff, *line) == [("mean_bp", 60), ("mean_bp", 80)]


def test_the_coma_score_needs_all_three_parts_and_is_known_with_the_last():
    eye, verbal = reading("gcs_eye", 3, 1), reading("gcs_verbal", 4, 1)
    motor = reading("gcs_motor", 6, 1, known=2)
    assert with_derived([eye, verbal]) == []
    [total] = with_derived([eye, verbal, motor])
    assert (total.variable, total.value, total.known) == ("gcs", 13, motor.known)


@given(
    st.lists(
        st.builds(
            reading,
            st.sampled_from(["sys_bp", "dias_bp", "mean_bp", "urine_output", "urine_hourly"]),
            st.integers(40, 44),
            st.integers(0, 2),
            st.integers(2, 3),
            st.sampled_from("ab"),
        ),
        max_size=10,
    ),
    st.randoms(),
)
def test_the_order_of_arrival_never_changes_a_chart(readings, random):
    first, second = Chart.of(readings), Chart.of(random.sample(readings, len(readings)))
    for column in ("variable", "value", "time", "known", "derived"):
        np.testing.assert_array_equal(getattr(first, column), getattr(second, column))


@given(
    st.lists(
        st.builds(
            reading,
            st.sampled_from([*sorted(DERIVED_FROM), "heart_rate"]),
            st.integers(3, 6),
            st.integers(0, 1),
            st.integers(1, 3),
            st.sampled_from("01"),
        ),
        max_size=16,
    )
)
def test_a_chart_made_from_columns_equals_one_made_from_readings(readings):
    names, values, times, knowns, sources, _ = list(zip(*readings, strict=True)) or [()] * 6
    made = Chart.of_columns(
        np.array([CODES[name] for name in names], np.int8),
        np.array(values, np.float64),
        in_seconds(times),
        in_seconds(knowns),
        np.array(sources, np.intp),
    )
    rows = list(zip(made.time, made.variable, ~made.derived, made.value, made.known, strict=True))
    assert rows == sorted(rows)
    assert made.readings() == Chart.of(readings).readings()
