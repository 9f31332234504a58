import numpy as np

from sepsis_engine.evaluation.scored import sampled_rows


def test_a_sample_keeps_every_eligible_positive_and_thins_the_rest():
    index = np.arange(100_000)
    eligible, positive = index < 60_000, index % 100 == 0
    rows = sampled_rows(eligible, positive)
    assert eligible[rows].all()
    assert (positive[rows].sum(), (~positive[rows]).sum()) == (600, 59_400 / 3)
