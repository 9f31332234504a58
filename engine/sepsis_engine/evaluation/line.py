"""The straight line that best turns a model's logits into those of the labels."""

from typing import NamedTuple

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.evaluation.scored import probability

_RIDGE = np.diag([0.01, 0.0])
"""Keeps the slope finite where the logits separate the labels."""
_MOST_STEPS = 200
_SETTLED = 1e-9


class FittedLine(NamedTuple):
    slope: float
    intercept: float


def fitted_line(logits: Doubles, label: Flags) -> FittedLine:
    """Logistic regression by Newton's method. The labels must be of both kinds."""
    x = np.column_stack([logits, np.ones(len(logits))])

    def loss(line: Doubles) -> float:
        return float(np.logaddexp(0, x @ line).sum() - label @ x @ line + line @ _RIDGE @ line / 2)

    line = np.zeros(2)
    for _ in range(_MOST_STEPS):
        risk = probability(x @ line)
        curvature = (x.T * risk * (1 - risk)) @ x + _RIDGE
        step = np.linalg.solve(curvature, x.T @ (risk - label) + _RIDGE @ line)
        while loss(line - step) > loss(line):
            step /= 2
        line -= step
        if np.abs(step).max() < _SETTLED:
            break
    return FittedLine(*line.tolist())
