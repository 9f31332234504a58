"""The model benchmarks score hours with this, since it keeps the variances of each hour."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, Indices, probability
from sepsis_engine.grid import Windows
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.uncertainty import Z95

Recharting = Callable[[Windows, Indices], Windows]
"""A recharting changes a batch of windows, given the hour of the stay at which each ends."""

_BATCH = 256


@dataclass(frozen=True, eq=False)
class Scores:
    """This is what a sepsis or a mortality model said of each row."""

    assessed: Flags
    logit: Doubles
    variances: Mapping[str, Doubles]

    @property
    def risk(self) -> Doubles:
        return np.where(self.assessed, probability(self.logit), 0)

    @property
    def band_width(self) -> Doubles:
        """Return the width of a sepsis model's band, in log odds."""
        return 2 * Z95 * np.sqrt(self.variances["propagated"] + self.variances["epistemic"])

    def __getitem__(self, rows: Flags | Indices) -> "Scores":
        variances = {kind: values[rows] for kind, values in self.variances.items()}
        return Scores(self.assessed[rows], self.logit[rows], variances)


def with_variances(model: Model, hours: Hours, recharted: Recharting | None = None) -> Scores:
    moments, parts = hours.moments(), []
    for start in range(0, len(moments), _BATCH):
        rows = slice(start, start + _BATCH)
        cases = [stay.case(hour) for stay, hour in moments[rows]]
        windows = Windows.of(cases, model.manifest.window_hours)
        said = model.predict(recharted(windows, hours.hour[rows]) if recharted else windows)
        variances = (said.propagated, said.epistemic, said.aleatoric)
        parts.append((said.scored, said.logits[:, 0], *variances))
    assessed, logit, *variances = map(np.concatenate, zip(*parts, strict=True))
    kinds = ("propagated", "epistemic", "aleatoric")
    return Scores(assessed, logit, dict(zip(kinds, variances, strict=True)))
