"""Laboratory orders, and the two ways of ranking them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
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
    """Stored with each assessment, so that a replay ranks as it did."""

    VARIANCE = "variance"
    STATUS = "status"


def rank_by_chance(orders: Iterable[_Order], chances: Iterable[float]) -> list[_Order]:
    """By the chance of a changed status, per cost. Ties go to the earlier order."""
    likely = [(o, c / o.cost) for o, c in zip(orders, chances, strict=True) if c >= LEAST_CHANCE]
    ranked: list[_Order] = []
    for order, _ in sorted(likely, key=lambda each: -round(each[1], DECIMALS - 1)):
        # A count with a differential holds a count, so one of the two is enough.
        own = set(order.yields)
        if not any(own <= set(other.yields) or own >= set(other.yields) for other in ranked):
            ranked.append(order)
    return ranked[:MOST_SUGGESTED]


def rank_by_variance(uncertainty: Uncertainty, orders: Iterable[Order]) -> list[Order]:
    """The paper's ranking: greedy, by the variance removed per cost."""
    offered = list(orders)
    groups = members_of([order.yields for order in offered], uncertainty.unmeasured)
    arrays = (uncertainty.covariance[None], uncertainty.gradients[None])
    picks, _ = greedy(*arrays, groups, [order.cost for order in offered], MOST_SUGGESTED)
    return [offered[pick] for pick in picks[0].tolist() if pick >= 0]
