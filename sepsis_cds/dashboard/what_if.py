"""Lists the orders that could reduce the uncertainty, and the band that chosen ones would leave."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from cds_hooks import wording
from cds_hooks.catalogue import SiteOrder
from cds_hooks.context import AlertContext, Site
from cds_hooks.order_plan import OrderPlan
from sepsis_engine.assessment import Estimate
from sepsis_engine.bundle import Part
from sepsis_engine.manifest import VariableRole
from sepsis_engine.orders import LEAST_CHANCE
from sepsis_engine.uncertainty import Band


@dataclass(frozen=True)
class Offer:
    order: SiteOrder
    narrows: float
    """The share of the present band that this order is expected to remove by itself."""
    prospect: str | None
    """What the order could change, in a card's words, or None if any change is too unlikely."""
    rank: int | None
    """The order's place among the suggested ones, or None if it is not suggested.

    The ranking allows for tests that are pending, recent or ranked higher.
    """
    modelled: bool
    """Whether the model reads any of the order's results."""
    ordered: bool
    last_result: datetime | None
    """When the test last had a result, or None unless all of its marker variables were measured."""
    to_order: bool
    """Whether the sepsis protocol or the bundle calls for the order, whatever the model says."""


@dataclass(frozen=True)
class WhatIf:
    chosen: tuple[str, ...]
    band: Band
    narrows: float
    reach: Band
    """The range within which the chosen orders' results could move the risk."""


def what_if(site: Site, estimate: Estimate, keys: Collection[str]) -> WhatIf:
    orders = [order for order in site.catalogue.orderable if order.key in keys]
    variables = {name for order in orders for name in order.yields}
    left, narrows = estimate.band_after(variables), estimate.narrowing(variables)
    return WhatIf(
        tuple(o.key for o in orders), left, narrows, estimate.uncertainty.reach_of(variables)
    )


def offers(context: AlertContext, plan: OrderPlan, site: Site) -> list[Offer]:
    """Returns every orderable test with what it could change.

    The protocol's tests come first, then the suggested ones by rank, then the rest by how much each
    would narrow the band.
    """
    finding, estimate = context.finding, context.finding.assessment.estimate
    if estimate is None:
        return []
    ranks = {order.key: rank for rank, order in enumerate(plan.ranked, 1)}
    found = []
    for order in (order for order in site.catalogue.orderable if order.yields):
        times = [finding.latest[name].time for name in order.markers if name in finding.latest]
        modelled = any(
            facts.reach is not VariableRole.NONE and name in order.yields
            for name, facts in site.manifest.variables.items()
        )
        done = min(times) if len(times) == len(order.markers) else None
        narrows = estimate.narrowing(order.yields)
        likely = finding.prospects[order.key].change >= LEAST_CHANCE
        could = wording.prospect(finding, order.key) if likely else None
        ordered = order.key in plan.ordered
        rank, to_order = ranks.get(order.key), order in plan.protocol
        found.append(Offer(order, narrows, could, rank, modelled, ordered, done, to_order))
    return sorted(found, key=lambda o: (not o.to_order, o.rank or len(found), -o.narrows))


def still_to_order(context: AlertContext, plan: OrderPlan) -> list[str]:
    """Names the protocol's tests as the bundle does, so that a second lactate reads as a repeat."""
    left = context.episode.outstanding(context.now) if context.episode else ()
    in_bundle = {each.part.order: each.part.label for each in left}
    return [in_bundle.get(order.key, order.label) for order in plan.protocol]


def heading(context: AlertContext, plan: OrderPlan) -> str:
    """Returns the heading of the list of tests, worded to agree with the bundle above it."""
    names = ", ".join(still_to_order(context, plan))
    said = [f"Still to order: {names}."] * bool(names)
    said += ["Suggested tests are numbered."] * bool(plan.ranked)
    left = context.episode.outstanding(context.now) if context.episode else ()
    if not said and any(each.part not in (Part.ANTIBIOTICS, Part.FLUIDS) for each in left):
        return "The bundle above shows which tests are due."
    return " ".join(said) or "No further test is suggested."
