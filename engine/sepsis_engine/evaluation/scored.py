"""A model's output for every hour of labelled stays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, probability
from sepsis_engine.grid import Windows
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.uncertainty import Z95

Recharting = Callable[[Windows, NDArray[np.intp]], Windows]
"""Changes windows, given the hour of the stay at which each ends."""

_BATCH = 256
_MOST_QUIET_HOURS = 20_000


@dataclass(frozen=True, eq=False)
class Scored:
    hours: Hours
    assessed: NDArray[np.bool_]
    """False where the model declined. The numbers of those rows mean nothing."""
    logits: Doubles
    """[row, horizon]"""
    propagated: Doubles
    epistemic: Doubles
    aleatoric: Doubles

    @property
    def risk(self) -> Doubles:
        """At four hours. Zero where declined, since such an hour warns nobody."""
        return np.where(self.assessed, probability(self.logits[:, 0]), 0)

    @property
    def band_width(self) -> Doubles:
        """In log odds."""
        return 2 * Z95 * np.sqrt(self.propagated + self.epistemic)


def sampled_rows(eligible: NDArray[np.bool_], positive: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Every eligible positive row and an even sample of the others, which leaves AUROC as it is."""
    quiet = np.flatnonzero(eligible & ~positive)
    sample = quiet[:: len(quiet) // _MOST_QUIET_HOURS + 1]
    return np.union1d(sample, np.flatnonzero(eligible & positive))


def score(
    model: Model, hours: Hours, progress: Progress = silently, recharted: Recharting | None = None
) -> Scored:
    moments, parts = hours.moments(), []
    for start in progress(range(0, len(moments), _BATCH), "Scoring"):
        rows = slice(start, start + _BATCH)
        cases = [stay.case(hour) for stay, hour in moments[rows]]
        windows = Windows.of(cases, model.manifest.window_hours)
        said = model.predict(recharted(windows, hours.hour[rows]) if recharted else windows)
        parts.append((said.scored, said.logits, said.propagated, said.epistemic, said.aleatoric))
    return Scored(hours, *(np.concatenate(column) for column in zip(*parts, strict=True)))
