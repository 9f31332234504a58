"""The orders that could settle the uncertainty, and the band that a choice of them would leave."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from cds_hooks.catalogue import SiteOrder
from cds_hooks.context import AlertContext, Site
from cds_hooks.order_plan import OrderPlan
from sepsis_engine.manifest import VariableRole
from sepsis_engine.uncertainty import Band, Uncertainty


@dataclass(frozen=True)
class Offer:
    order: SiteOrder
    narrows: float
    """The share of today's band that it removes by itself."""
    rank: int | None
    """Its place among those suggested, which allows for what is pending, fresh or ranked above."""
    modelled: bool
    """Whether the model reads any of its results."""
    ordered: bool
    last_result: datetime | None
    """None unless all that marks it as done was measured."""


@dataclass(frozen=True)
class WhatIf:
    chosen: tuple[str, ...]
    band: Band
    narrows: float
    reach: Band
    """Where the results could move the risk."""


def what_if(site: Site, uncertainty: Uncertainty, keys: Collection[str]) -> WhatIf:
    orders = [order for order in site.catalogue.orderable if order.key in keys]
    variables = {name for order in orders for name in order.yields}
    return WhatIf(
        tuple(order.key for order in orders),
        uncertainty.band_after(variables),
        _narrows(uncertainty, variables),
        uncertainty.reach_of(variables),
    )


def offers(context: AlertContext, plan: OrderPlan, site: Site) -> list[Offer]:
    """Those that the alert policy suggests come first, then the rest by what each would settle."""
    finding, estimate = context.finding, context.finding.assessment.estimate
    if estimate is None:
        return []
    ranks = {each.order.key: rank for rank, each in enumerate(plan.ranked, 1)}
    found = []
    for order in (order for order in site.catalogue.orderable if order.yields):
        times = [finding.latest[name].time for name in order.markers if name in finding.latest]
        modelled = any(
            site.manifest.variables[n].reach is not VariableRole.NONE for n in order.yields
        )
        done = min(times) if len(times) == len(order.markers) else None
        narrows = _narrows(estimate.uncertainty, order.yields)
        ordered = order.key in plan.ordered
        found.append(Offer(order, narrows, ranks.get(order.key), modelled, ordered, done))
    return sorted(found, key=lambda offer: (offer.rank or len(found), -offer.narrows))


def _narrows(uncertainty: Uncertainty, variables: Collection[str]) -> float:
    now, after = uncertainty.band_after(), uncertainty.band_after(variables)
    whole = now.high - now.low
    return max(1 - (after.high - after.low) / whole, 0) if whole else 0.0
