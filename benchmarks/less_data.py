"""These are Qiu et al.'s experiments with values removed at random, for either outcome's model.

`sepsis_experiments` and `mortality_experiments` run them.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.variances import Scores
from sepsis_engine.arrays import Flags, Indices
from sepsis_engine.evaluation.metrics import auroc, by_quantile
from sepsis_engine.evaluation.report import number
from sepsis_engine.grid import Windows

SHARES = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1)
QUARTERS = 4

Scorer = Callable[[Callable[[Windows], Windows]], Scores]
"""A scorer scores the same rows each time, after changing their windows as it is told."""


def less_data(label: Flags, scorer: Scorer) -> None:
    """Print accuracy and uncertainty at each share of the values, and who gains from more."""
    scores = {share: _keeping(share, scorer) for share in SHARES}
    full = scores[1.0]
    print("Values kept: AUROC, mean risk times, more declined, and the median of each variance")
    for share, own in scores.items():
        if not (rows := own.assessed & full.assessed).any():
            print(f"  {share:4.0%}  every row is declined")
            continue
        print(
            f"  {share:4.0%}  {number(auroc(label[rows], own.risk[rows]))}",
            f"{own.risk[rows].sum() / full.risk[rows].sum():.2f}",
            f"{1 - rows[full.assessed].mean():5.1%}",
            *(f"{kind} {np.median(values[rows]):.3f}" for kind, values in own.variances.items()),
            sep="  ",
        )
    both = scores[0.5].assessed & full.assessed
    _who_gains(label[both], scores[0.5][both], full[both])


def _keeping(share: float, scorer: Scorer) -> Scores:
    """Keep each hour's value of each variable with this chance."""
    # Every share uses the same seed, so each keeps a part of what the larger shares kept.
    random = np.random.default_rng(0)
    return scorer(lambda w: w.without(random.random(w.values.shape, np.float32) >= share))


def _who_gains(label: Flags, half: Scores, full: Scores) -> None:
    """Score everyone on half their values, and give one group at a time the other half back."""
    before = auroc(label, half.risk)

    def gain(group: Indices) -> str:
        mixed = half.risk
        mixed[group] = full.risk[group]
        return f"{100 * (auroc(label, mixed) - before):+.2f}"

    everyone = gain(np.arange(len(label)))
    print(f"Hundredths of AUROC gained when values are given back: {everyone} for everyone")
    for kind, uncertainty in half.variances.items():
        print(f"  Rows are quarters by {kind} variance and columns by risk, lowest first")
        for rows in by_quantile(uncertainty, QUARTERS):
            print("   ", *(gain(rows[part]) for part in by_quantile(half.risk[rows], QUARTERS)))
