"""Which orders to offer, given what is drafted, on its way or just back."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from cds_hooks.catalogue import SiteOrder
from cds_hooks.context import AlertContext, Site
from fhir_adapter.care import LabOrder
from fhir_adapter.codes import code_key
from sepsis_engine import HOUR
from sepsis_engine.finding import Finding
from sepsis_engine.orders import rank_by_chance
from sepsis_engine.status import Status

# An order still active after this long is a leftover, not a test that someone is waiting for.
_FORGOTTEN = timedelta(hours=24)
_BY_RULE = {Status.RED_FLAG, Status.SCREEN_POSITIVE}
_DRAWN_EARLY = timedelta(minutes=45)


@dataclass(frozen=True)
class OrderPlan:
    ranked: tuple[SiteOrder, ...]
    protocol: tuple[SiteOrder, ...]
    overdue: tuple[LabOrder, ...]
    ordered: frozenset[str]
    """The keys of the orders that are drafted or awaited, themselves or in a panel."""


def plan_orders(context: AlertContext, site: Site) -> OrderPlan:
    """The sepsis protocol is offered only with a warning."""
    awaited = [o for o in context.care.lab_orders or () if _is_awaited(o, context, site)]
    keys, pending = _members([*context.call.drafted, *(c for o in awaited for c in o.codes)], site)
    orderable = site.catalogue.orderable
    ordered = frozenset(o.key for o in orderable if o.key in keys or o.markers & pending)
    open_orders = [o for o in orderable if o.key not in ordered and not _is_fresh(o, context, site)]
    protocol = tuple(order for order in open_orders if order.protocol and context.warns)

    late = context.now - site.alerts.due_hours * HOUR
    # Cultures take days and their results are not read, so they cannot be called overdue.
    overdue = tuple(o for o in awaited if o.due and o.due < late and _members(o.codes, site)[1])

    useful = [o for o in open_orders if o not in protocol and _could_tell(o, context.finding, site)]
    ranked = rank_by_chance(useful, (context.finding.prospects[o.key].change for o in useful))
    return OrderPlan(tuple(ranked), protocol, overdue, ordered)


def _could_tell(order: SiteOrder, finding: Finding, site: Site) -> bool:
    """At the very edge of a tier, any test could tip a risk over it without teaching anything."""
    estimate = finding.assessment.estimate
    if estimate is None:
        return False
    by_rule = {finding.status, finding.prospects[order.key].likeliest} & _BY_RULE
    return bool(by_rule) or estimate.narrowing(order.yields) >= site.alerts.min_narrowing


def _members(codes: Collection[str], site: Site) -> tuple[set[str], set[str]]:
    codes = [code_key(*code.split("|", 1)) for code in codes]
    keys, variables = site.catalogue.members(codes)
    # A single test is ordered by the code that its result carries.
    variables.update(filter(None, map(site.codes.variable_of, codes)))
    return keys, variables


def _is_awaited(order: LabOrder, context: AlertContext, site: Site) -> bool:
    if order.due is None:
        return True
    now = context.now
    if not now - _FORGOTTEN <= order.due <= now + site.alerts.due_hours * HOUR:
        return False
    # EHRs leave orders active after the result is in.
    keys, variables = _members(order.codes, site)
    markers = {name for key in keys for name in site.catalogue.orders[key].markers} or variables
    return not _measured_since(markers, order.due - _DRAWN_EARLY, context)


def _is_fresh(order: SiteOrder, context: AlertContext, site: Site) -> bool:
    if order.markers & context.unreadable.keys():
        return False
    latest = context.finding.latest
    raised = order.repeat_above is not None and any(
        latest[name].value > order.repeat_above for name in order.markers if name in latest
    )
    hours = order.repeat_hours if raised else site.alerts.fresh_hours
    return _measured_since(order.markers, context.now - hours * HOUR, context)


def _measured_since(variables: Collection[str], since: datetime, context: AlertContext) -> bool:
    latest = context.finding.latest
    return any(latest[name].time >= since for name in variables if name in latest)
