"""Judging the variance ranking on hidden blood draws."""

from dataclasses import replace

import numpy as np

from sepsis_engine.evaluation.draws import predicted
from sepsis_engine.ranking import greedy_singly


def foreseen(draws):
    """The variance that the engine said measuring just these results would remove."""
    names = np.array(draws.before.names)
    removed = [
        draws.before.uncertainty(i).removed_by(set(names[row])) for i, row in enumerate(draws.drawn)
    ]
    return np.array(removed)


def ranked(draws, limit):
    """The engine's choice among the results of each draw."""
    return greedy_singly(draws.before.covariance, draws.before.gradients, draws.drawn, limit)


def recovered(draws, picks):
    """The share of the squared move that revealing these [draw, pick] results recovers."""
    shown = (picks[:, :, None] == np.arange(draws.drawn.shape[1])).any(axis=1)
    values = draws.windows.values.copy()
    draw, variable = np.nonzero(draws.drawn & ~shown)
    values[draw, -1, draws.model.scales.columns[variable]] = np.nan
    logits = predicted(draws.model, replace(draws.windows, values=values)).logits[:, 0]
    return float(1 - np.mean((draws.after - logits) ** 2) / np.mean(draws.moves**2))
