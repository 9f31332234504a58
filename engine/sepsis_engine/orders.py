"""Laboratory orders, and the two ways of ranking them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import lru_cache
from operator import itemgetter
from typing import TypeVar

from pydantic import PositiveFloat

from sepsis_engine.ranking import greedy, members_of
from sepsis_engine.tables import Section, shipped
from sepsis_engine.uncertainty import DECIMALS, Uncertainty


class Order(Section, frozen=True):
    key: str
    label: str
    loinc: str
    yields: tuple[str, ...]
    cost: PositiveFloat = 1.0
    protocol: bool = False


_TABLE = shipped("sepsis_engine", "orders.toml")
ORDERS: Mapping[str, Order] = {key: Order(key=key, **row) for key, row in _TABLE.items()}


LEAST_CHANCE = 0.03
"""An order that is less likely than this to change the status is not suggested."""
MOST_SUGGESTED = 3


_Order = TypeVar("_Order", bound=Order)


class Ranking(StrEnum):
    """A way of ranking orders. Each assessment stores its own, so that a replay ranks the same."""

    VARIANCE = "variance"
    STATUS = "status"


def rank_by_chance(orders: Iterable[_Order], chances: Iterable[float]) -> list[_Order]:
    """Returns the few orders most likely to change the status for their cost, best first.

    Ties go to the earlier order.
    """
    pairs = zip(orders, chances, strict=True)
    likely = [(round(c / o.cost, DECIMALS - 1), o) for o, c in pairs if c >= LEAST_CHANCE]
    ranked: list[_Order] = []
    for _, order in sorted(likely, key=itemgetter(0), reverse=True):
        for other in ranked:
            if _is_either_within(order.yields, other.yields):
                break
        else:
            ranked.append(order)
            if len(ranked) == MOST_SUGGESTED:
                break
    return ranked


@lru_cache(maxsize=4096)
def _is_either_within(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Says whether one order yields all that the other does, so that either is enough."""
    return set(one) <= set(other) or set(one) >= set(other)


def rank_by_variance(uncertainty: Uncertainty, orders: Iterable[Order]) -> list[Order]:
    """Ranks orders as the paper does: greedily, by the variance that each removes for its cost."""
    offered = list(orders)
    groups = members_of([order.yields for order in offered], uncertainty.unmeasured)
    arrays = (uncertainty.covariance[None], uncertainty.gradients[None])
    picks, _ = greedy(*arrays, groups, [order.cost for order in offered], MOST_SUGGESTED)
    return [offered[pick] for pick in picks[0].tolist() if pick >= 0]
