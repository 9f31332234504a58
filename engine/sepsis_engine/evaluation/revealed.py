"""This module hides an hour's lab results, and then reveals them one order at a time.

Only results that were really recorded are ever revealed.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, Indices, probability
from sepsis_engine.assessor import AssessedBatch, Assessor, in_batches
from sepsis_engine.chart import CHARTED_NAMES
from sepsis_engine.evaluation.draws import IS_LAB, cases_near_labs
from sepsis_engine.grid import COLUMN, Windows
from sepsis_engine.hours import Hours
from sepsis_engine.orders import Order
from sepsis_engine.prediction import Prediction
from sepsis_engine.status import Status
from sepsis_engine.stays import Case
from sepsis_engine.sufficiency import reasons_to_decline
from sepsis_engine.uncertainty import Z95

_HOUR = 3600


@dataclass(frozen=True, eq=False)
class Revealed:
    """This holds what the engine said before each draw, and after each of its orders.

    Arrays are [draw, order] unless they say otherwise, and mean nothing where not `drawn`.
    """

    assessor: Assessor
    values: Doubles
    """[draw, variable]: the results, in the grid's columns."""
    drawn: Flags
    before: list[AssessedBatch]
    """These are the assessments, in batches, with all of the hour's results hidden."""
    status: Indices
    """This is the index into `Status` once that order's results alone are revealed."""
    logit: Doubles
    width: Doubles
    """This is the width of the band after that order, as a probability."""

    @classmethod
    def find(cls, assessor: Assessor, hours: Hours, most: int) -> Self | None:
        """Find up to `most` hours with lab results, evenly spaced."""
        cases = cases_near_labs(hours)
        values = Windows.of(cases, 1).values[:, 0].astype(np.float64)
        drawn = _drawn(~np.isnan(values), assessor.orders)
        rows = np.flatnonzero(drawn.any(axis=1))
        rows = rows[:: len(rows) // most + 1]
        windows = Windows.of([cases[row] for row in rows], assessor.model.manifest.window_hours)
        rows = rows[np.array([not why for why in reasons_to_decline(windows)], np.bool_)]
        if not len(rows):
            return None

        cases, drawn = [cases[row] for row in rows], drawn[rows]
        before = list(map(assessor.assess, in_batches([_with_only(c, ()) for c in cases])))
        status, logit, width = np.zeros(drawn.shape, np.intp), *np.zeros((2, *drawn.shape))
        for column, order in enumerate(assessor.orders):
            if len(own := np.flatnonzero(drawn[:, column])):
                shown = [_with_only(cases[row], order.yields) for row in own]
                after = outcomes(list(map(assessor.assess, in_batches(shown))))
                status[own, column], logit[own, column], width[own, column] = after
        return cls(assessor, values[rows], drawn, before, status, logit, width)

    def joined(self, part: Callable[[AssessedBatch], Doubles]) -> Doubles:
        return np.concatenate([part(batch) for batch in self.before])

    @cached_property
    def changed(self) -> Flags:
        changed: Flags = self.drawn & (self.status != outcomes(self.before)[0][:, None])
        return changed

    @cached_property
    def narrowed(self) -> Doubles:
        """Return the share of the band's width that each order's results removed."""
        narrowed: Doubles = 1 - self.width / outcomes(self.before)[2][:, None]
        return narrowed

    def promised(self, realised: Mapping[str, float]) -> Doubles:
        """Return the narrowing that a card would promise for just the results that were drawn."""
        promised = np.zeros(self.drawn.shape)
        before = (b.prediction.uncertainty(i) for b in self.before for i in range(len(b.tiers)))
        for row, uncertainty in enumerate(before):
            for column in np.flatnonzero(self.drawn[row]):
                yields = self.assessor.orders[column].yields
                came = [name for name in yields if not np.isnan(self.values[row, COLUMN[name]])]
                promised[row, column] = uncertainty.narrowing(came, realised)
        return promised


def outcomes(batches: Sequence[AssessedBatch]) -> tuple[Indices, Doubles, Doubles]:
    """Return each case's index into `Status`, its logit, and the width of its band."""
    made = Prediction.joined([batch.prediction for batch in batches])
    logit, reach = made.logits[:, 0], Z95 * np.sqrt(made.propagated + made.epistemic)
    places = [list(Status).index(status) for batch in batches for status in batch.statuses]
    return np.array(places), logit, probability(logit + reach) - probability(logit - reach)


def _drawn(measured: Flags, orders: Sequence[Order]) -> Flags:
    """Mark the orders that were drawn in each hour.

    An order counts as drawn if the hour has over half of those of its results that the data ever
    record. Of two orders that yield the same recorded results, only the first counts.
    """
    recorded, seen = measured.sum(axis=0), set()
    drawn = np.zeros((len(measured), len(orders)), np.bool_)
    for column, order in enumerate(orders):
        own = tuple(sorted(COLUMN[name] for name in order.yields if recorded[COLUMN[name]]))
        if own and own not in seen:
            drawn[:, column] = measured[:, own].mean(axis=1) > 0.5
        seen.add(own)
    return drawn


def _with_only(case: Case, shown: Collection[str]) -> Case:
    """Hide all of the last hour's lab results except those in `shown`."""
    chart, at = case.chart, case.at.timestamp()
    hidden = IS_LAB & [name not in shown for name in CHARTED_NAMES]
    # Later readings cannot affect the assessment, and the rules check a shorter chart faster.
    gone = (chart.time > at) | ((chart.time > at - _HOUR) & hidden[chart.variable])
    return replace(case, chart=chart.without(gone))
