"""What the shipped model must and must not respond to."""

import math

import numpy as np
import pytest

from sepsis_engine.assessment import Tier
from sepsis_engine.evaluation.draws import Draws
from sepsis_engine.evaluation.shortcuts import shortcut_odds
from sepsis_engine.grid import Windows, lacking
from sepsis_engine.hours import Hours
from sepsis_engine.sufficiency import SIGNS
from tests.engine.draws import ranked, recovered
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


def test_drivers_name_the_measured_values_behind_a_high_risk(estimate):
    drivers = estimate(SEPTIC).drivers
    fever = next(driver for driver in drivers[:3] if driver.variable == "temperature")
    shown = stay(SEPTIC).chart.latest(reading("", 0, 24).time)[fever.variable]
    assert (shown.value, shown.time) == (39.2, reading("", 0, 23.5).time)
    assert fever.effect > 0.3
    assert {d.variable for d in drivers} <= {r.variable for r in SEPTIC} | {"mean_bp"}
    assert sorted(drivers, key=lambda driver: -abs(driver.effect)) == list(drivers)


@pytest.mark.parametrize("vitals", [NORMAL_VITALS, SEPTIC_VITALS])
@pytest.mark.parametrize("labs_every", [1, 24])
def test_an_unchanging_patient_has_the_same_risk_on_day_five_as_on_day_one(
    estimate, vitals, labs_every
):
    readings = charted(vitals, range(121)) + charted(NORMAL_LABS, range(4, 121, labs_every))
    assert 0.8 <= estimate(readings, 120).risk / estimate(readings, 24).risk <= 1.25


@pytest.mark.parametrize("patient", [NORMAL, SEPTIC[:-1]], ids=["normal", "septic"])
def test_an_ordinary_lactate_does_not_raise_the_odds(estimate, patient):
    drawn = [*patient, reading("lactate", 1.2, 18.5)]
    assert odds_ratio(estimate, patient, drawn, range(18, 24)) <= 1.1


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
    ratios = shortcut_odds(model, Hours.of(real_stays), most=800)
    assert 0.8 <= ratios.pop("hour_120_over_hour_24") <= 1.25
    assert max(ratios.values()) <= 1.1


def test_on_real_draws_the_band_is_true_and_the_ranking_finds_the_news(model, real_stays):
    draws = Draws.find(model, Hours.of(real_stays), most=2500)
    assert 0.92 <= draws.coverage(draws.before.propagated) <= 0.98
    at_random = (np.random.default_rng(0).random(draws.drawn.shape) * draws.drawn).argmax(axis=1)
    assert recovered(draws, ranked(draws, 1)) > 2 * recovered(draws, at_random[:, None])
