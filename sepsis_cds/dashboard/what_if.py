"""The orders that could settle the doubt, and the band that a choice of them would leave."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from cds_hooks.catalogue import SiteOrder
from cds_hooks.order_plan import OrderPlan, plan_orders
from cds_hooks.situation import Site, Situation
from engine.assessment import Tier
from engine.doubt import Band, Doubt
from engine.manifest import Reach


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


def what_if(site: Site, doubt: Doubt, keys: Collection[str]) -> WhatIf:
    orders = [order for order in site.catalogue.orderable if order.key in keys]
    variables = {name for order in orders for name in order.yields}
    return WhatIf(
        tuple(order.key for order in orders),
        doubt.band_after(variables),
        _narrows(doubt, variables),
        doubt.reach_of(variables),
    )


def offers(situation: Situation, site: Site) -> list[Offer]:
    """Those that the alert policy suggests come first, then the rest by what each would settle."""
    finding, estimate = situation.finding, situation.finding.assessment.estimate
    if estimate is None:
        return []
    plan = _plan(situation, site)
    ranks = {each.order.key: rank for rank, each in enumerate(plan.ranked, 1)}
    found = []
    for order in (order for order in site.catalogue.orderable if order.yields):
        times = [finding.latest[name].time for name in order.markers if name in finding.latest]
        last = max(times, default=None)
        # EHRs leave orders active after the result is in.
        ordered = any(
            order.is_named_by(active.codes) and not (last and active.due and last >= active.due)
            for active in situation.care.lab_orders or ()
        )
        modelled = any(site.manifest.variables[n].reach is not Reach.NONE for n in order.yields)
        done = min(times) if len(times) == len(order.markers) else None
        narrows = _narrows(estimate.doubt, order.yields)
        found.append(Offer(order, narrows, ranks.get(order.key), modelled, ordered, done))
    return sorted(found, key=lambda offer: (offer.rank or len(found), -offer.narrows))


def protocol(situation: Situation, site: Site) -> tuple[SiteOrder, ...]:
    """What is still to be ordered of the sepsis protocol, if a warning stands."""
    return _plan(situation, site).protocol


def _plan(situation: Situation, site: Site) -> OrderPlan:
    warned = bool(situation.finding.flags) or situation.finding.tier is Tier.HIGH
    return plan_orders(situation, site, with_protocol=warned)


def _narrows(doubt: Doubt, variables: Collection[str]) -> float:
    now, after = doubt.band_after(), doubt.band_after(variables)
    whole = now.high - now.low
    return max(1 - (after.high - after.low) / whole, 0) if whole else 0.0
