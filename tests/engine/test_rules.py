import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsis_engine import InputError
from sepsis_engine.assessor import Assessor
from sepsis_engine.chart import Chart
from sepsis_engine.rules import Rules
from sepsis_engine.status import Status
from sepsis_engine.stays import Case
from tests.cds_hooks.contexts import NOW, ago, fixed_model, reading

LACTATE = reading("lactate", 4.0, 2)


def finding(*readings, rules=None, age=60):
    case = Case(Chart.of(readings), NOW, age, None)
    return Assessor(fixed_model(0.01), rules or Rules.load()).find(case)


def raised(*readings, rules=None):
    return finding(*readings, rules=rules).flag_keys


def pressures(*values):
    return [reading("mean_bp", v, (len(values) - i) / 2) for i, v in enumerate(values)]


def test_sustained_low_pressure_with_a_high_lactate_is_shock():
    assert raised(*pressures(80, 62, 60), LACTATE) == ("shock", "high_lactate")


@pytest.mark.parametrize(
    "readings",
    [
        [*pressures(80, 80, 60), LACTATE],
        [*pressures(60, 60, 70), LACTATE],
        [*pressures(60, 70, 60), LACTATE],
        [*pressures(65, 65), LACTATE],
        [*pressures(60, 60), reading("lactate", 4.5, 7)],
        [*pressures(60, 60), LACTATE, reading("lactate", 2.0, 1)],
        [*pressures(60, 60), LACTATE._replace(known=ago(-1))],
    ],
)
def test_a_blip_a_recovery_and_an_old_or_unissued_lactate_are_not(readings):
    assert raised(*readings) in ((), ("high_lactate",))


def test_a_cuff_without_a_mean_counts_but_yields_to_a_measured_mean():
    cuff = [reading(name, v, h) for h in (1, 2) for name, v in (("sys_bp", 80), ("dias_bp", 45))]
    assert raised(*cuff, LACTATE) == ("shock", "high_lactate")
    measured = reading("mean_bp", 70, 1)._replace(known=NOW)
    assert raised(*cuff, LACTATE, measured) == ("high_lactate",)


def test_a_site_can_add_a_rule_and_disable_one(tmp_path):
    (tmp_path / "flags.toml").write_text(
        "shock.enabled = false\nhigh_lactate.enabled = false\n"
        '[lactate]\nlabel = "Lactate"\n'
        'when = [{variable = "lactate", at_least = 4, within_hours = 6}]'
    )
    rules = Rules.load(tmp_path / "flags.toml")
    assert raised(*pressures(60, 60), LACTATE, rules=rules) == ("lactate",)


def test_a_condition_without_a_bound_is_refused(tmp_path):
    (tmp_path / "flags.toml").write_text('shock.when = [{variable = "lactate", within_hours = 6}]')
    with pytest.raises(InputError, match=r"shock\.when\.0: give either below or at_least"):
        Rules.load(tmp_path / "flags.toml")


def round_of(hours_ago, **values):
    return [reading(name, value, hours_ago) for name, value in values.items()]


THREE_SIGNS = {"temperature": 35, "heart_rate": 120, "resp_rate": 28}
TWO_SIGNS = round_of(0.25, heart_rate=91, resp_rate=21)


@pytest.mark.parametrize(
    ("organ", "variable", "normal", "abnormal"),
    [
        ("lactate", "lactate", 2, 2.1),
        ("creatinine", "creatinine", 2, 2.1),
        ("bilirubin", "bilirubin_total", 2, 2.1),
        ("platelets", "platelets", 100, 99),
        ("clotting", "inr", 1.5, 1.6),
        ("clotting", "aptt", 60, 61),
        ("consciousness", "gcs", 14, 13),
        ("hypotension", "sys_bp", 90, 89),
        ("hypotension", "mean_bp", 65, 64),
    ],
)
def test_two_signs_and_one_organ_make_the_screen_positive(organ, variable, normal, abnormal):
    assert finding(*TWO_SIGNS, reading(variable, normal)).status is Status.LOW
    positive = finding(*TWO_SIGNS, reading(variable, abnormal))
    assert (positive.status, positive.screen.keys) == (
        "screen_positive",
        ("pulse", "breathing", organ),
    )
    one_too_few = () if organ == "hypotension" else TWO_SIGNS[:1]
    assert finding(*one_too_few, reading(variable, abnormal)).status is Status.LOW
    assert finding(*TWO_SIGNS, reading(variable, abnormal), age=17).screen.keys == ()


def test_a_count_and_its_bands_are_one_sign_between_them():
    labs = round_of(1, wbc=19, bands=24, lactate=3)
    assert finding(*labs).screen.keys == ()
    assert finding(*labs, TWO_SIGNS[0]).screen.keys == ("pulse", "white_cells", "lactate")


@pytest.mark.parametrize(("hours_since_normal", "counts"), [(1, False), (4, True)])
def test_one_low_pressure_counts_only_where_no_other_is_near_it(hours_since_normal, counts):
    pressures = [reading("sys_bp", 120, hours_since_normal), reading("sys_bp", 85)]
    assert bool(finding(*TWO_SIGNS, *pressures).screen.keys) is counts


@pytest.mark.parametrize(
    ("variable", "by_hours_ago", "rate"),
    [
        ("urine_output", {3: 80, 2: 10, 1: 20}, 15),
        ("urine_output", {9: 300, 5: 300, 1: 100}, 25),
        ("urine_hourly", {5: 20, 1: 10}, 15),
        ("urine_output", {3: 80, 2: 60, 1: 10}, None),
        ("urine_output", {1.5: 20, 1.25: 5, 1: 5}, None),
        ("urine_output", {1: 10}, None),
        ("urine_output", {20: 300, 1: 100}, None),
        ("urine_hourly", {9: 70, 5: 70, 1: 70}, None),
    ],
)
def test_urine_is_judged_by_its_rate_over_two_hours_or_more(variable, by_hours_ago, rate):
    amounts = (reading(variable, amount, hours) for hours, amount in by_hours_ago.items())
    organs = finding(*TWO_SIGNS, *amounts).screen.organs
    assert [met.evidence[0].value for met in organs] == ([rate] if rate else [])


def test_shock_is_flagged_without_any_laboratory_result_once_it_is_charted_twice():
    first, second = (round_of(hours, **THREE_SIGNS, sys_bp=80, dias_bp=45) for hours in (4, 0.25))
    assert raised(*first, *second) == ("septic_shock",)
    assert finding(*second).status is Status.SCREEN_POSITIVE
    assert raised(*round_of(4, heart_rate=70, resp_rate=14, sys_bp=80), *second) == ()
    assert raised(*round_of(4, **THREE_SIGNS), *round_of(1, **THREE_SIGNS, sys_bp=120)) == ()


def test_a_site_can_amend_the_screen(tmp_path):
    (tmp_path / "screen.toml").write_text("signs_needed = 1\norgans.lactate.enabled = false")
    rules = Rules.load(screen_file=tmp_path / "screen.toml")
    assert finding(TWO_SIGNS[0], reading("gcs", 9), rules=rules).status is Status.SCREEN_POSITIVE
    assert finding(*TWO_SIGNS, reading("lactate", 3), rules=rules).status is Status.LOW


@given(st.integers(0, 2**32 - 1))
def test_the_chance_of_a_positive_screen_is_the_mean_over_the_facts_that_could_come(seed):
    rules, random = Rules.load(), np.random.default_rng(seed)
    chances = random.random(len(rules.conditions)) ** 4
    facts = (random.random((4000, len(chances))) < chances).astype(float)
    sampled = rules.holding(facts, np.zeros(len(facts))).screen
    assert set(sampled) <= {0, 1}
    assert rules.holding(chances, np.zeros(())).screen == pytest.approx(sampled.mean(), abs=0.04)


@pytest.mark.parametrize(
    ("count", "temperatures", "is_raised"),
    [
        (("neutrophils", 0.4), [38.3], True),
        (("wbc", 0.9), [38.5], True),
        (("neutrophils", 0.4), [38.1, 38.0], True),
        (("neutrophils", 0.4), [37.0, 38.1], False),
        (("neutrophils", 0.5), [39.5], False),
    ],
)
def test_neutropenic_fever_is_a_red_flag_that_offers_cultures(count, temperatures, is_raised):
    fever = [reading("temperature", value, 2 - hour) for hour, value in enumerate(temperatures)]
    found = finding(reading(*count, 20), *fever)
    assert found.flag_keys == ("neutropenic_fever",) * is_raised
    assert ("blood_cultures" in found.orders) == is_raised


@pytest.mark.parametrize(
    ("temperatures", "flags"),
    [
        ([(39.2, 2), (37.7, 1)], ("neutropenic_fever",)),
        ([(39.2, 13), (37.7, 1)], ()),
        ([(35.2, 1)], ("neutropenic_hypothermia",)),
    ],
)
def test_neutropenia_warns_after_an_antipyretic_and_with_hypothermia(temperatures, flags):
    taken = (reading("temperature", *each) for each in temperatures)
    assert raised(*taken, reading("neutrophils", 0.1, 0.5)) == flags
