"""These figures check whether what a card says of a suggested order comes true."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.assessor import Assessor
from sepsis_engine.evaluation.naming import INLINE
from sepsis_engine.evaluation.revealed import Revealed
from sepsis_engine.hours import Hours
from sepsis_engine.orders import LEAST_CHANCE

MOST_DRAWS = 8000
_CHANCE_BINS = (LEAST_CHANCE, 0.1, 0.2, 0.35, 0.6, 1.01)


@dataclass(frozen=True)
class Chances:
    """This compares some orders' mean stated chance of a new status with how often one came."""

    count: int
    stated: float
    came: float


@dataclass(frozen=True)
class OneOrder:
    chances: Chances = field(metadata=INLINE)
    promised_narrowing: float
    realised_narrowing: float


@dataclass(frozen=True)
class OrderFigures:
    draws: int
    chances: list[Chances]
    """Each entry covers one range of stated chances, from the lowest up."""
    by_order: dict[str, OneOrder]


def order_figures(assessor: Assessor, hours: Hours) -> OrderFigures | None:
    """Hide real lab results and reveal them order by order. Return None if there are none."""
    draws = Revealed.find(assessor, hours, MOST_DRAWS)
    if draws is None:
        return None
    chance, changed = draws.joined(lambda batch: batch.change), draws.changed
    promised = draws.promised(assessor.model.manifest.results.narrowing)

    def chances(own: Flags) -> Chances:
        return Chances(int(own.sum()), float(chance[own].mean()), float(changed[own].mean()))

    ranges = (draws.drawn & (a <= chance) & (chance < b) for a, b in pairwise(_CHANCE_BINS))
    orders = {"All orders": draws.drawn} | {
        order.label: draws.drawn & (np.arange(len(assessor.orders)) == column)
        for column, order in enumerate(assessor.orders)
    }
    return OrderFigures(
        draws=len(chance),
        chances=[chances(own) for own in ranges if own.any()],
        by_order={
            name: OneOrder(chances(own), promised[own].mean(), draws.narrowed[own].mean())
            for name, own in orders.items()
            if own.any()
        },
    )
