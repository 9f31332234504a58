"""Which orders to offer, given what is drafted, on its way or just back."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from cds_hooks.catalogue import SiteOrder
from cds_hooks.situation import Site, Situation
from engine.clock import HOUR
from engine.doubt import Band, Doubt
from engine.orders import rank_orders
from fhir_adapter.care import LabOrder
from fhir_adapter.loinc import code_key

# An order still active after this long is a leftover, not a test that someone is waiting for.
_FORGOTTEN = timedelta(hours=24)
_DRAWN_EARLY = timedelta(minutes=45)


@dataclass(frozen=True)
class Ranked:
    order: SiteOrder
    narrows: float
    """The share of today's band that it removes, beyond the orders before it."""


@dataclass(frozen=True)
class OrderPlan:
    ranked: tuple[Ranked, ...]
    protocol: tuple[SiteOrder, ...]
    overdue: tuple[LabOrder, ...]


def plan_orders(situation: Situation, site: Site, *, with_protocol: bool) -> OrderPlan:
    awaited = [o for o in situation.care.lab_orders or () if _is_awaited(o, situation, site)]
    keys, pending = _members(
        [*situation.call.drafted, *(c for o in awaited for c in o.codes)], site
    )
    open_orders = [
        order
        for order in site.catalogue.orderable
        if order.key not in keys
        and not order.markers & pending
        and not _is_fresh(order, situation, site)
    ]
    protocol = tuple(order for order in open_orders if order.protocol and with_protocol)
    pending.update(name for order in protocol for name in order.yields)

    late = situation.now - site.alerts.due_hours * HOUR
    # Cultures take days and their results are not read, so they cannot be called overdue.
    overdue = tuple(o for o in awaited if o.due and o.due < late and _members(o.codes, site)[1])

    estimate = situation.finding.assessment.estimate
    if estimate is None:
        return OrderPlan((), protocol, overdue)
    ranked = _rank(estimate.doubt, [o for o in open_orders if o not in protocol], pending, site)
    return OrderPlan(ranked, protocol, overdue)


def _rank(
    doubt: Doubt, orders: list[SiteOrder], pending: set[str], site: Site
) -> tuple[Ranked, ...]:
    whole, left = _width(doubt.band_after()), _width(doubt.band_after(pending))
    ranked = []
    for each in rank_orders(doubt, orders, pending):
        narrows = (left - _width(each.band)) / whole
        if narrows < site.alerts.min_narrowing:
            break
        ranked.append(Ranked(site.catalogue.orders[each.order.key], narrows))
        left = _width(each.band)
    return tuple(ranked)


def _width(band: Band) -> float:
    return band.high - band.low


def _members(codes: Collection[str], site: Site) -> tuple[set[str], set[str]]:
    codes = [code_key(*code.split("|", 1)) for code in codes]
    keys, variables = site.catalogue.members(codes)
    # A single test is ordered by the code that its result carries.
    variables.update(filter(None, map(site.codes.variable_of, codes)))
    return keys, variables


def _is_awaited(order: LabOrder, situation: Situation, site: Site) -> bool:
    if order.due is None:
        return True
    now = situation.now
    if not now - _FORGOTTEN <= order.due <= now + site.alerts.due_hours * HOUR:
        return False
    # EHRs leave orders active after the result is in.
    keys, variables = _members(order.codes, site)
    markers = {name for key in keys for name in site.catalogue.orders[key].markers} or variables
    return not _measured_since(markers, order.due - _DRAWN_EARLY, situation)


def _is_fresh(order: SiteOrder, situation: Situation, site: Site) -> bool:
    if order.markers & situation.newer_unreadable.keys():
        return False
    latest = situation.finding.latest
    raised = order.repeat_above is not None and any(
        latest[name].value > order.repeat_above for name in order.markers if name in latest
    )
    hours = order.repeat_hours if raised else site.alerts.fresh_hours
    return _measured_since(order.markers, situation.now - hours * HOUR, situation)


def _measured_since(variables: Collection[str], since: datetime, situation: Situation) -> bool:
    latest = situation.finding.latest
    return any(latest[name].time >= since for name in variables if name in latest)
