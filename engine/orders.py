"""Laboratory orders, and which of them would settle the most doubt."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files

from pydantic import BaseModel, PositiveFloat

from engine.doubt import Band, Doubt

# ONNX Runtime's last digits vary with batch size; they must not decide a ranking.
_DECIMALS = 5


class Order(BaseModel, frozen=True, extra="forbid"):
    key: str
    label: str
    loinc: str
    yields: tuple[str, ...]
    cost: PositiveFloat = 1.0


_TABLE = tomllib.loads(files("engine").joinpath("orders.toml").read_text("utf-8"))
ORDERS: Mapping[str, Order] = {key: Order(key=key, **row) for key, row in _TABLE.items()}


@dataclass(frozen=True)
class RankedOrder:
    order: Order
    removed: float
    """The variance it removes beyond what is pending or ranked above it."""
    band: Band
    """What is left after it, what is pending and what is ranked above it."""


def rank_orders(
    doubt: Doubt,
    orders: Iterable[Order] = ORDERS.values(),
    pending: Collection[str] = (),
    limit: int = 3,
) -> list[RankedOrder]:
    """Greedy by variance removed per cost, given results for the `pending` variables.

    An order that cannot move the risk is never listed. Ties go to the earlier order.
    """
    left = list(orders)
    covered = set(pending)
    settled = doubt.removed_by(covered)
    ranked: list[RankedOrder] = []
    while left and len(ranked) < limit:
        gains = [doubt.removed_by(covered.union(order.yields)) - settled for order in left]
        worth = [round(gain / o.cost, _DECIMALS) for gain, o in zip(gains, left, strict=True)]
        best = worth.index(max(worth))
        if worth[best] <= 0:
            break
        order = left.pop(best)
        covered.update(order.yields)
        settled += gains[best]
        ranked.append(RankedOrder(order, gains[best], doubt.band_after(covered)))
    return ranked
