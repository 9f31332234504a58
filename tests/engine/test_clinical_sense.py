"""What the shipped model must and must not respond to."""

import math
from dataclasses import asdict, replace

import numpy as np
import pytest

from sepsis_engine import VARIABLES
from sepsis_engine.assessment import Tier
from sepsis_engine.evaluation.draws import Draws
from sepsis_engine.evaluation.shortcuts import shortcut_odds
from sepsis_engine.evaluation.worse_values import worse_values
from sepsis_engine.grid import NAMES, Windows, lacking
from sepsis_engine.hours import Hours
from sepsis_engine.stays import ON_A_WARD, UnitContext
from sepsis_engine.sufficiency import SIGNS
from tests.engine.draws import foreseen, ranked, recovered
from tests.engine.patients import NORMAL_LABS, NORMAL_VITALS, SEPTIC_VITALS, charted, reading, stay

NORMAL = charted(NORMAL_VITALS, range(24)) + charted(NORMAL_LABS, [2])
SEPTIC = [
    *charted(NORMAL_VITALS, range(16)),
    *charted(NORMAL_LABS, [2]),
    *charted(SEPTIC_VITALS, range(16, 24)),
    reading("lactate", 4.5, 22.5),
]


@pytest.fixture
def estimate(model):
    return lambda readings, hour=23: model.assess(stay(readings).case(hour)).estimate


def odds_ratio(estimate, before, after, hours):
    odds = [sum(math.exp(estimate(r, h).uncertainty.logit) for h in hours) for r in (before, after)]
    return odds[1] / odds[0]


def variance(estimate):
    return estimate.uncertainty.propagated + estimate.uncertainty.epistemic


def test_fever_tachycardia_hypotension_and_lactate_rank_far_above_normal(model):
    normal, septic = model.assess_many([stay(r).case(23) for r in (NORMAL, SEPTIC)])
    assert (normal.tier, septic.tier) == (Tier.LOW, Tier.HIGH)
    assert septic.estimate.risk > 8 * normal.estimate.risk


def test_drivers_name_the_measured_values_behind_a_high_risk(model):
    drivers = model.explain(stay(SEPTIC).case(23))
    fever = next(driver for driver in drivers[:3] if driver.reading.variable == "temperature")
    assert (fever.reading.value, fever.reading.time) == (39.2, reading("", 0, 23.5).time)
    assert fever.effect > 0.3
    assert {d.reading.variable for d in drivers} <= {*SEPTIC_VITALS, "mean_bp", "lactate"}
    assert all(driver.effect > 0 for driver in drivers)
    assert sorted(drivers, key=lambda driver: -abs(driver.effect)) == list(drivers)


@pytest.mark.parametrize("vitals", [NORMAL_VITALS, SEPTIC_VITALS])
@pytest.mark.parametrize("labs_every", [1, 24])
def test_an_unchanging_patient_has_the_same_risk_on_day_five_as_on_day_one(
    estimate, vitals, labs_every
):
    readings = charted(vitals, range(121)) + charted(NORMAL_LABS, range(4, 121, labs_every))
    assert 0.8 <= estimate(readings, 120).risk / estimate(readings, 24).risk <= 1.25


@pytest.mark.parametrize("patient", [NORMAL, SEPTIC[:-1]], ids=["normal", "septic"])
def test_a_lactate_raises_the_odds_by_its_value_and_not_by_being_drawn(estimate, patient):
    ordinary, grave = (
        odds_ratio(estimate, patient, [*patient, reading("lactate", value, 18.5)], range(18, 24))
        for value in (1.2, 15)
    )
    assert ordinary <= 1.1 < grave


def test_a_normal_patient_has_nothing_to_explain(model):
    assert model.explain(stay(NORMAL).case(23)) == ()


def test_a_worse_value_does_not_lower_real_patients_risk(model, real_stays):
    figures = worse_values(model, Hours.of(real_stays), most=150)
    assert np.mean([each.lowered for each in figures.values()]) <= 0.01
    assert min(figures[name].odds for name in ("White cells down", "Temperature down")) >= 2


@pytest.mark.parametrize("name", NAMES)
def test_each_variable_can_change_the_risk_or_the_status(assessor, name):
    feverish = charted(NORMAL_VITALS | {"heart_rate": 95, "resp_rate": 22}, range(24))
    others = [reading for reading in feverish if reading.variable != name]
    low, high = VARIABLES[name].plausible
    usual = np.mean(VARIABLES[name].normal or (low, high))
    findings = [
        assessor.find(stay(others + charted({name: value}, range(18, 24))).case(23))
        for value in (usual, (3 * low + usual) / 4, (high + 3 * usual) / 4)
    ]
    risks = [finding.risk for finding in findings]
    assert len({finding.status for finding in findings}) > 1 or max(risks) > 1.05 * min(risks)


def test_the_icus_context_moves_the_risk_and_is_not_needed(model):
    case = stay(NORMAL).case(23)
    contexts = (ON_A_WARD, UnitContext("medical", 0), UnitContext("surgical", 5))
    risks = [model.assess(replace(case, unit=icu)).estimate.risk for icu in contexts]
    assert risks[1] > 1.1 * risks[2]
    assert risks[2] / 1.5 < risks[0] < 1.5 * risks[1]


@pytest.mark.parametrize("hours", [[18], range(17, 24)])
def test_retaking_normal_vital_signs_does_not_raise_the_odds(estimate, hours):
    ward = charted(NORMAL_VITALS, range(0, 24, 8)) + charted(NORMAL_LABS, [2])
    assert odds_ratio(estimate, ward, ward + charted(NORMAL_VITALS, hours), range(18, 24)) <= 1.1


def test_charting_room_air_is_the_same_as_charting_no_oxygen(estimate):
    on_air = estimate(NORMAL + charted({"fio2": 21}, range(24)))
    assert on_air.risk == pytest.approx(estimate(NORMAL).risk, abs=1e-6)
    assert estimate(NORMAL + charted({"fio2": 50}, range(24))).risk > 1.5 * on_air.risk


@pytest.mark.parametrize("absent", [*SIGNS.values(), ("bun", "creatinine"), tuple(NORMAL_LABS)])
def test_a_missing_device_or_unmapped_variable_widens_the_band(estimate, absent):
    without = estimate([r for r in NORMAL if r.variable not in absent])
    assert variance(without) > variance(estimate(NORMAL))
    assert {*absent} <= {guess.variable for guess in without.imputed}


def test_losing_any_routine_variable_widens_real_patients_bands_on_average(model, real_stays):
    windows = Windows.of([stay.case(stay.hours // 2) for stay in real_stays[::5]])

    def mean_variance(absent):
        said = model.predict(lacking(windows, absent))
        return np.mean(said.propagated + said.epistemic)

    whole = mean_variance(())
    for absent in (*SIGNS.values(), ["wbc"], ["platelets"], ["bun"], ["creatinine"]):
        assert mean_variance(absent) > whole


def test_a_guess_follows_the_last_result_and_loosens_as_that_ages(estimate):
    readings = [*charted(NORMAL_VITALS, range(40)), reading("creatinine", 3, 2.5)]
    fresh, old = (
        next(guess for guess in estimate(readings, hour).imputed if guess.variable == "creatinine")
        for hour in (4, 39)
    )
    assert fresh.low < 3 < fresh.high
    assert fresh.value == pytest.approx(3, rel=0.25)
    assert old.high / old.low > fresh.high / fresh.low


def test_a_variable_without_labels_informs_the_guess_of_one_with(estimate):
    def chloride(sodium):
        guesses = estimate([*NORMAL, reading("sodium", sodium, 23.5)]).imputed
        return next(guess.value for guess in guesses if guess.variable == "chloride")

    assert chloride(155) > chloride(125) + 5


def test_sending_normal_values_that_the_labelled_data_lacks_barely_moves_the_risk(estimate):
    more = charted({"gcs": 15, "urine_output": 80}, range(24))
    more += charted({"sodium": 139, "inr": 1.1, "pt": 12.5, "anion_gap": 12, "crp": 3}, [2])
    assert 0.8 <= estimate(NORMAL + more).risk / estimate(NORMAL).risk <= 1.25


def test_real_patients_show_neither_the_clock_nor_the_draw(model, real_stays):
    ratios = asdict(shortcut_odds(model, Hours.of(real_stays), most=800))
    assert 0.8 <= ratios.pop("hour_120_over_hour_24") <= 1.25
    assert max(ratios.values()) <= 1.1


def test_on_real_draws_the_band_is_true_and_the_ranking_finds_the_news(model, real_stays):
    draws = Draws.find(model, Hours.of(real_stays), most=2500)
    assert 0.92 <= draws.coverage(foreseen(draws)) <= 0.98
    at_random = (np.random.default_rng(0).random(draws.drawn.shape) * draws.drawn).argmax(axis=1)
    assert recovered(draws, ranked(draws, 1)) > 2 * recovered(draws, at_random[:, None])
