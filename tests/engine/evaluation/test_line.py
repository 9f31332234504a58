import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from sepsis_engine.arrays import probability
from sepsis_engine.evaluation.metrics import fitted_line


@given(
    seed=st.integers(0, 1000),
    rows=st.integers(5, 3000),
    slope=st.floats(-3, 30),
    centre=st.floats(-8, 3),
    spread=st.floats(0, 4),
)
def test_the_line_agrees_with_scikit_learn(seed, rows, slope, centre, spread):
    random = np.random.default_rng(seed)
    logits = random.normal(centre, spread, rows)
    label = random.random(rows) < probability(slope * (logits - centre) - 3)
    assume(label.any() and not label.all())
    theirs = LogisticRegression(C=100, solver="newton-cholesky", tol=1e-12, max_iter=1000)
    theirs.fit(logits[:, None], label)
    expected = (theirs.coef_[0, 0], theirs.intercept_[0])
    assert fitted_line(logits, label) == pytest.approx(expected, rel=1e-4, abs=1e-4)
