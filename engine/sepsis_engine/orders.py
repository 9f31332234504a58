"""Laboratory orders, and which of them would settle the most uncertainty."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from pydantic import PositiveFloat

from sepsis_engine.ranking import greedy, members_of
from sepsis_engine.tables import Section, shipped
from sepsis_engine.uncertainty import Band, Uncertainty


class Order(Section, frozen=True):
    key: str
    label: str
    loinc: str
    yields: tuple[str, ...]
    cost: PositiveFloat = 1.0


_TABLE = shipped("sepsis_engine", "orders.toml")
ORDERS: Mapping[str, Order] = {key: Order(key=key, **row) for key, row in _TABLE.items()}


@dataclass(frozen=True)
class RankedOrder:
    order: Order
    removed: float
    """The variance it removes beyond what is pending or ranked above it."""
    band: Band
    """What is left after it, what is pending and what is ranked above it."""


def rank_orders(
    uncertainty: Uncertainty,
    orders: Iterable[Order] = ORDERS.values(),
    pending: Collection[str] = (),
    limit: int = 3,
) -> list[RankedOrder]:
    """Greedy by variance removed per cost, given results for the `pending` variables.

    An order that cannot move the risk is never listed. Ties go to the earlier order.
    """
    offered = list(orders)
    picks, gains = greedy(
        uncertainty.covariance[None],
        uncertainty.gradients[None],
        members_of([order.yields for order in offered], uncertainty.unmeasured),
        [order.cost for order in offered],
        limit,
        pending=members_of([pending], uncertainty.unmeasured)[0],
    )
    covered = set(pending)
    ranked = []
    for pick, gain in zip(picks[0].tolist(), gains[0].tolist(), strict=True):
        if pick >= 0:
            covered.update(offered[pick].yields)
            ranked.append(RankedOrder(offered[pick], gain, uncertainty.band_after(covered)))
    return ranked
