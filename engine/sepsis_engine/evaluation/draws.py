"""This check hides real blood draws and reveals them, to see whether the band held the new risk.

Only results that were really recorded are ever revealed.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles
from sepsis_engine.grid import BEDSIDE, Windows
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.prediction import Prediction
from sepsis_engine.stays import Case
from sepsis_engine.sufficiency import reasons_to_decline
from sepsis_engine.uncertainty import Z95
from sepsis_engine.variables import CHARTED

LEAST_LABS = 6
IS_LAB = np.array([not variable.bedside for variable in CHARTED.values()])
"""This is indexed by a chart's `variable`."""
_BATCH = 256
_MOST_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Draws:
    model: Model
    windows: Windows
    """Each window ends with the hour of its draw."""
    drawn: NDArray[np.bool_]
    """[draw, model variable]"""
    before: Prediction
    after: Doubles
    """This is the logit once the whole draw is revealed."""

    @classmethod
    def find(cls, model: Model, hours: Hours, most: int, first_labs: bool = False) -> Self | None:
        """Find up to `most` draws of `LEAST_LABS` labs or more, evenly spaced among the hours.

        With `first_labs`, all earlier lab results are hidden too.
        """
        labs, cases = ~BEDSIDE[model.scales.columns], cases_near_labs(hours)
        last_hour = Windows.of(cases, 1).values[:, 0, model.scales.columns]
        large = np.flatnonzero((~np.isnan(last_hour) & labs).sum(axis=1) >= LEAST_LABS)
        large = large[:: len(large) // most + 1]
        windows = Windows.of([cases[row] for row in large], model.manifest.window_hours)
        windows = windows[np.array([not why for why in reasons_to_decline(windows)], np.bool_)]
        if not len(windows):
            return None

        earlier = np.arange(model.manifest.window_hours)[::-1, None] > 0
        windows = windows.without(earlier & ~BEDSIDE & first_labs)
        drawn = ~np.isnan(windows.values[:, -1, model.scales.columns]) & labs
        before = predicted(model, windows.without(~earlier & ~BEDSIDE))
        return cls(model, windows, drawn, before, predicted(model, windows).logits[:, 0])

    @property
    def moves(self) -> Doubles:
        return self.after - self.before.logits[:, 0]

    def coverage(self, variance: Doubles) -> float:
        """Return the share of the logit's moves that lie within the 95% band of this variance."""
        return float(np.mean(np.abs(self.moves) <= Z95 * np.sqrt(variance)))


@dataclass(frozen=True)
class BandCoverage:
    """These are the shares of `count` draws after which the risk lay inside the earlier band."""

    count: int
    propagated_coverage: float
    band_coverage: float
    """The band that clinicians see includes the epistemic variance as well."""


def band_coverage(model: Model, hours: Hours) -> BandCoverage | None:
    if (draws := Draws.find(model, hours, _MOST_DRAWS)) is None:
        return None
    propagated = draws.before.propagated
    shown = propagated + draws.before.epistemic
    return BandCoverage(len(draws.moves), draws.coverage(propagated), draws.coverage(shown))


def cases_near_labs(hours: Hours) -> list[Case]:
    """Return the case of every hour that may hold a lab result, in order.

    Most hours hold none, and this skips them far faster than building their windows would.
    """
    cases: list[Case] = []
    edges = hours.stay.searchsorted(np.arange(len(hours.stays) + 1))
    for stay, first, end in zip(hours.stays, edges, edges[1:], strict=False):
        taken = stay.chart.time[IS_LAB[stay.chart.variable]] - stay.admitted.timestamp()
        # A result exactly on the hour belongs to the hour that it ends, so both sides are kept.
        near = np.add.outer(taken, (-1, 1)) // 3600
        own = hours.hour[first:end]
        cases += map(stay.case, own[np.isin(own, near)].tolist())
    return cases


def predicted(model: Model, windows: Windows) -> Prediction:
    """Run the model on any number of windows, in batches that fit the processor's cache."""
    starts = range(0, len(windows), _BATCH)
    return Prediction.joined([model.predict(windows[i : i + _BATCH]) for i in starts])
