import numpy as np
import pytest

from sepsis_engine.evaluation.less_data import ALL, HALF, Scores, at_each_share, less_data
from sepsis_engine.grid import Windows
from sepsis_engine.progress import silently

ROWS = 1600


def test_each_share_keeps_about_that_much_of_what_the_last_one_kept():
    windows = Windows(
        np.ones((20, 48, 10), np.float32),
        np.zeros(20),
        np.zeros(20),
        np.zeros((20, 2)),
        np.zeros(20, bool),
    )
    kept = at_each_share(lambda recharted: ~np.isnan(recharted(windows).values), silently)
    assert [mask.mean() for mask in kept.values()] == pytest.approx(list(kept), abs=0.02)
    assert not (kept[0.1] & ~kept[HALF]).any()


def test_the_gain_is_found_where_the_missing_data_misled_the_model():
    random = np.random.default_rng(0)
    truth, uncertainty = random.random((2, ROWS))
    misled = uncertainty > np.quantile(uncertainty, 0.75)
    guess, everyone = np.where(misled, random.random(ROWS), truth), np.ones(ROWS, np.bool_)
    said = {
        ALL: Scores(everyone, truth, {"knowing": uncertainty / 2, "blind": uncertainty}),
        HALF: Scores(everyone, guess, {"knowing": uncertainty, "blind": uncertainty}),
    }
    figures = less_data(truth > 0.7, said)
    table = np.array(figures["gains"]["knowing"])
    assert table.shape == (4, 4)
    assert (table[:3] == 0).all()
    assert table[3].sum() == pytest.approx(figures["gain_of_all"], abs=0.02)
    assert figures["rises"] == {"knowing": True, "blind": False}
    assert figures["shares"][0]["auroc"] == 1


def test_a_share_at_which_every_row_is_declined_has_no_figures():
    risk, everyone = np.linspace(0.1, 0.9, 32), np.ones(32, np.bool_)
    scored = Scores(everyone, risk, {"kind": risk})
    said = {ALL: scored, HALF: scored, 0.1: Scores(~everyone, risk, {"kind": risk})}
    figures = less_data(risk > 0.5, said)
    assert (figures["shares"][-1]["declined"], figures["shares"][-1]["auroc"]) == (1, None)
    assert figures["rises"] == {"kind": None}
