"""Qiu et al.'s experiments with values removed at random, for a model of either outcome."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.evaluation.metrics import auroc, by_quantile
from sepsis_engine.grid import Windows
from sepsis_engine.progress import Progress

ALL, HALF = 1.0, 0.5

_SHARES = (ALL, 0.9, 0.7, HALF, 0.3, 0.1)
_QUARTERS = 4


@dataclass(frozen=True, eq=False)
class Scores:
    """What a model says of each row."""

    assessed: Flags
    risk: Doubles
    variances: Mapping[str, Doubles]

    def __getitem__(self, rows: Flags) -> "Scores":
        variances = {kind: values[rows] for kind, values in self.variances.items()}
        return Scores(self.assessed[rows], self.risk[rows], variances)


@dataclass(frozen=True, eq=False)
class Trial:
    """Rows known by half their values, of which a chosen group gets the other half back."""

    rows: Flags
    """Those that could be scored both ways."""
    label: Flags
    half: Scores
    full: Scores

    @classmethod
    def of(cls, label: Flags, said: Mapping[float, Scores]) -> "Trial":
        both = said[HALF].assessed & said[ALL].assessed
        return cls(both, label[both], said[HALF][both], said[ALL][both])

    def risk(self, group: np.ndarray) -> Doubles:
        mixed = self.half.risk.copy()
        mixed[group] = self.full.risk[group]
        return mixed

    def gain(self, group: np.ndarray) -> float | None:
        """In the AUROC of all rows."""
        before, after = auroc(self.label, self.half.risk), auroc(self.label, self.risk(group))
        return None if before is None or after is None else after - before


def sampled(windows: Windows, share: float, random: np.random.Generator) -> Windows:
    """Keeps each hour's value of each variable with this chance."""
    return windows.without(random.random(windows.values.shape, np.float32) >= share)


def at_each_share(
    say: Callable[[Callable[[Windows], Windows]], Scores], progress: Progress
) -> dict[float, Scores]:
    """`say` scores the rows after changing their windows in the way that it is given."""

    def keeping(share: float) -> Scores:
        # From one seed, so that each share keeps a part of what the share before it kept.
        random = np.random.default_rng(0)
        return say(lambda windows: sampled(windows, share, random))

    return {_SHARES[i]: keeping(_SHARES[i]) for i in progress(range(len(_SHARES)), "Less data")}


def less_data(label: Flags, said: Mapping[float, Scores]) -> dict[str, Any]:
    trial = Trial.of(label, said)
    shares = [_share(label, share, each, said[ALL]) for share, each in said.items()]
    first, last = shares[0]["medians"], shares[-1]["medians"]
    return {
        "shares": shares,
        "rises": {kind: None if last[kind] is None else last[kind] > first[kind] for kind in first},
        "gain_of_all": trial.gain(np.arange(len(trial.label))),
        "gains": {kind: _table(trial, values) for kind, values in trial.half.variances.items()},
    }


def _share(label: Flags, share: float, said: Scores, full: Scores) -> dict[str, Any]:
    rows = said.assessed & full.assessed
    return {
        "share": share,
        "declined": 1 - rows[full.assessed].mean(),
        "auroc": auroc(label[rows], said.risk[rows]),
        "mean_risk_ratio": said.risk[rows].sum() / full.risk[rows].sum() if rows.any() else None,
        "medians": {
            kind: float(np.median(values[rows])) if rows.any() else None
            for kind, values in said.variances.items()
        },
    }


def _table(trial: Trial, uncertainty: Doubles) -> list[list[float | None]]:
    """[quarter by uncertainty, quarter of that by risk]"""
    return [
        [trial.gain(rows[part]) for part in by_quantile(trial.half.risk[rows], _QUARTERS)]
        for rows in by_quantile(uncertainty, _QUARTERS)
    ]
