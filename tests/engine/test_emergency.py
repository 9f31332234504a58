"""The emergency risk, where it applies, and how visits are told apart from stays."""

from dataclasses import replace
from datetime import timedelta
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_hooks.replay import ReplayedPolicy
from sepsis_engine import HOUR
from sepsis_engine.evaluation.emergency import JudgedVisits
from sepsis_engine.graph import GraphInputs
from sepsis_engine.grid import Windows
from sepsis_engine.rules import Rules
from sepsis_engine.stays import IN_EMERGENCY, ON_A_WARD, SepsisLabel, StaySet, value_at
from sepsis_engine.units import unit_contexts
from sepsis_engine.visits import emergency_visits, inpatient_stays
from tests.engine.patients import ADMITTED, NORMAL_VITALS, SEPTIC_VITALS, charted, reading, stay

ALWAYS = ADMITTED + timedelta(days=9999)
WORSE = {"heart_rate": 25, "resp_rate": 8, "sys_bp": -25, "dias_bp": -15, "spo2": -6}


def visit(values, age=70, hours=1, **facts):
    return stay(charted(values, [0]), hours, age, **{"units": ((None, IN_EMERGENCY),)} | facts)


def test_it_has_a_band_and_drivers_and_no_forecast(assessor):
    finding = assessor.find(visit(SEPTIC_VITALS).case(0))
    estimate = finding.assessment.estimate
    assert (finding.question, finding.tier, estimate.forecast) == ("this_visit", "high", ())
    assert estimate.band.low < estimate.risk < estimate.band.high
    assert {"temperature", "heart_rate"} <= {each.reading.variable for each in finding.drivers}


@given(
    st.integers(18, 95),
    st.fixed_dictionaries({name: st.floats(0, 1.5) for name in WORSE}),
    st.floats(36.8, 40),
    st.sampled_from(list(WORSE)),
)
def test_a_worse_vital_sign_never_lowers_it(assessor, age, steps, temperature, name):
    values = {n: NORMAL_VITALS[n] + WORSE[n] * steps[n] for n in WORSE}
    values["temperature"] = temperature
    worlds = (values, values | {name: values[name] + WORSE[name] / 2})
    before, after = (assessor.model.assess(visit(v, age).case(0)).estimate.risk for v in worlds)
    assert after >= 0.99 * before


def test_a_fever_counts_until_it_is_taken_again(assessor):
    fever = visit(NORMAL_VITALS | {"temperature": 39}, hours=4)
    retaken = stay([*fever.chart.readings(), reading("temperature", 37, 3.5)], units=fever.units)
    first, later, cooled = (
        assessor.model.assess(replace(s, age=70).case(hour)).estimate.risk
        for s, hour in ((fever, 0), (fever, 3), (retaken, 3))
    )
    assert later > first / 2 > 2 * cooled


def test_its_gradient_is_the_slope_of_its_logit(assessor):
    model = assessor.model
    window = Windows.of([visit(NORMAL_VITALS | {"sys_bp": 100}).case(0)])
    inputs, column = GraphInputs.of(window, model.scales), model.scales.names.index("sys_bp")
    moved = inputs._replace(z=inputs.z.copy())
    moved.z[0, -1, column] += 0.01
    outputs = ("emergency_logits", "emergency_gradients", "completed")
    (before, slopes, was), (after, _, now) = (model.graph.run(i, outputs) for i in (inputs, moved))
    assert after.mean() - before.mean() == pytest.approx(
        (slopes[0].mean(axis=0) * (now - was)[0]).sum(), rel=0.05
    )


def test_companions_from_other_units_change_nothing(assessor):
    cases = [visit(SEPTIC_VITALS).case(0), stay(charted(SEPTIC_VITALS, [0])).case(0)]
    together = [finding.risk for finding in assessor.find_many(cases)]
    assert together == [assessor.find(case).risk for case in cases]
    assert together[0] > together[1]


@pytest.mark.parametrize(
    ("units", "until", "expected"),
    [
        ([], ALWAYS, "EEE"),
        ([("Pod B", 0)], ALWAYS, "EEE"),
        ([("Pod B", 0)], ADMITTED + 3 * HOUR, "EWW"),
        ([("Pod B", 0), ("Medical ICU", 3), ("5 North", 20)], ALWAYS, "EIW"),
        ([("Triage", 0), ("5 North", 3)], ALWAYS, "EEW"),
        ([("Emergency Department", 0), ("Emergency General Surgery", 3)], None, "EWW"),
        ([("Medical ICU", 0)], ALWAYS, "III"),
    ],
)
def test_the_class_decides_until_the_patient_is_known_to_be_upstairs(units, until, expected):
    contexts = unit_contexts([(n, ADMITTED + h * HOUR) for n, h in units], ADMITTED, until)
    areas = (value_at(contexts, ADMITTED + h * HOUR, ON_A_WARD).area for h in (1, 10, 30))
    assert "".join(area[0].upper() for area in areas) == expected


@pytest.mark.parametrize(
    ("onset", "of_visit", "upstairs"), [(1, 1, []), (10, 10, [7]), (30, None, [27])]
)
def test_a_stay_is_split_where_it_leaves_the_department(onset, of_visit, upstairs):
    units = ((None, IN_EMERGENCY), (ADMITTED + 3.5 * HOUR, ON_A_WARD))
    data = StaySet("", [visit(NORMAL_VITALS, hours=40, units=units, sepsis=SepsisLabel(onset))])
    assert [(v.hours, v.sepsis.onset_hour) for v in emergency_visits(data).stays] == [(3, of_visit)]
    assert [each.sepsis.onset_hour for each in inpatient_stays(data).stays] == upstairs


def test_a_warning_is_in_time_only_if_it_could_come_before_the_first_treatment(assessor):
    def septic(hour, treated):
        values = [*charted(NORMAL_VITALS, range(hour)), *charted(SEPTIC_VITALS, [hour])]
        facts = {"sepsis": SepsisLabel(0), "hours_to_treatment": treated}
        return stay(values, 4, 70, units=((None, IN_EMERGENCY),), **facts)

    visits = [septic(0, 0.75), septic(0, 0.25), septic(2, 1.5), septic(2, inf)]
    visits.append(visit(NORMAL_VITALS, sepsis=SepsisLabel(None)))
    rules = Rules.load()
    policy = ReplayedPolicy(lambda _: rules, 8, lambda *_: True)
    judged = JudgedVisits.of(assessor.model, policy, visits)
    assert judged.within_an_hour.tolist() == [True, True, False, False, False]
    np.testing.assert_array_equal(judged.before_treatment, [1, 0, 0, 1, np.nan])
    assert judged.figures().overall.caught_during_visit == 1
