"""Which orders to offer, given what is drafted, on its way or just back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from cds_hooks.catalogue import SiteOrder
from cds_hooks.context import AlertContext, Site
from cds_hooks.requests import Call
from fhir_adapter.care import Care, LabOrder
from fhir_adapter.codes import code_key
from sepsis_engine import HOUR, Reading, from_seconds
from sepsis_engine.bundle import State
from sepsis_engine.finding import Finding
from sepsis_engine.medical_history import COMFORT_MEASURES
from sepsis_engine.orders import rank_by_chance
from sepsis_engine.status import Status

# An order still active after this long is a leftover, not a test that someone is waiting for.
_FORGOTTEN = timedelta(hours=24)
_BY_RULE = {Status.RED_FLAG, Status.SCREEN_POSITIVE}
_SIGNING_LAPSES = timedelta(minutes=15)
_BUNDLE_RULES = timedelta(hours=21)
"""Past the bundle's first deadline: a day from confirmation."""
_DRAWN_EARLY = timedelta(minutes=45)


@dataclass(frozen=True)
class OrderPlan:
    ranked: tuple[SiteOrder, ...]
    protocol: tuple[SiteOrder, ...]
    overdue: tuple[LabOrder, ...]
    ordered: frozenset[str]
    """The keys of the orders that are drafted or awaited, themselves or in a panel."""


def plan_orders(context: AlertContext, site: Site) -> OrderPlan:
    """The protocol comes with a warning. Once sepsis is suspected, only the bundle's rest does."""
    now, latest, episode = context.now, context.finding.latest, context.episode
    awaited = awaited_orders(context.care, context.signed, latest, now, site)
    ordered = covered([*context.call.drafted, *(c for o in awaited for c in o.codes)], site)
    if context.finding.history.find(COMFORT_MEASURES):
        return OrderPlan((), (), (), ordered)
    orderable = site.catalogue.orderable
    open_orders = [o for o in orderable if o.key not in ordered and not _is_fresh(o, context, site)]

    late = now - site.alerts.due_hours * HOUR
    # Cultures take days, so they cannot be called overdue.
    overdue = tuple(o for o in awaited if o.due and o.due < late and _members(o.codes, site)[1])
    if episode and episode.bundle and now - episode.bundle[0].due < _BUNDLE_RULES:
        wanted = {e.part.order for e in episode.outstanding(now) if e.state is not State.ORDERED}
        return OrderPlan((), tuple(o for o in open_orders if o.key in wanted), overdue, ordered)

    protocol = tuple(order for order in open_orders if order.protocol and context.warns)
    useful = [o for o in open_orders if o not in protocol and _could_tell(o, context.finding, site)]
    ranked = rank_by_chance(useful, (context.finding.prospects[o.key].change for o in useful))
    return OrderPlan(tuple(ranked), protocol, overdue, ordered)


def awaited_orders(
    care: Care,
    signed: Mapping[str, float],
    latest: Mapping[str, Reading],
    now: datetime,
    site: Site,
) -> list[LabOrder]:
    """The EHR's, and those just signed that it does not show yet."""
    # The clinician may have backed out. Where the EHR will never say, that is the smaller risk.
    lasts = site.alerts.due_hours * HOUR if care.lab_orders is None else _SIGNING_LAPSES
    just_signed = (
        LabOrder(id="", codes=(code,), display="", due=from_seconds(at))
        for code, at in signed.items()
        if abs(now - from_seconds(at)) < lasts
    )
    orders = (*(care.lab_orders or ()), *just_signed)
    return [order for order in orders if _is_awaited(order, latest, now, site)]


def covered(codes: Collection[str], site: Site) -> frozenset[str]:
    """The keys of the orders that these stand for, themselves or in a panel."""
    keys, variables = _members(codes, site)
    return frozenset(
        o.key for o in site.catalogue.orderable if o.key in keys or o.markers & variables
    )


def with_signed(
    signed: Mapping[str, float], call: Call, now: datetime, site: Site
) -> dict[str, float]:
    """Only orders that could be suggested are worth remembering."""
    recent = {code: at for code, at in signed.items() if now - from_seconds(at) < _FORGOTTEN}
    return recent | {code: now.timestamp() for code in call.drafted if covered([code], site)}


def unconfirmed(signed: Mapping[str, float], care: Care) -> dict[str, float]:
    """From when the EHR shows an order, its word counts, even if the order is then cancelled."""
    return {
        code: at
        for code, at in signed.items()
        if not any(
            code in order.codes and order.due and abs(order.due - from_seconds(at)) < HOUR
            for order in care.lab_orders or ()
        )
    }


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


def _is_awaited(order: LabOrder, latest: Mapping[str, Reading], now: datetime, site: Site) -> bool:
    if order.due is None:
        return True
    if not now - _FORGOTTEN <= order.due <= now + site.alerts.due_hours * HOUR:
        return False
    # EHRs leave orders active after the result is in.
    keys, variables = _members(order.codes, site)
    markers = {name for key in keys for name in site.catalogue.orders[key].markers} or variables
    return not _measured_since(markers, order.due - _DRAWN_EARLY, latest)


def _is_fresh(order: SiteOrder, context: AlertContext, site: Site) -> bool:
    if order.markers & context.unreadable.keys():
        return False
    latest = context.finding.latest
    raised = order.repeat_above is not None and any(
        latest[name].value > order.repeat_above for name in order.markers if name in latest
    )
    hours = order.repeat_hours if raised else site.alerts.fresh_hours
    return _measured_since(order.markers, context.now - hours * HOUR, latest)


def _measured_since(
    variables: Collection[str], since: datetime, latest: Mapping[str, Reading]
) -> bool:
    return any(latest[name].time >= since for name in variables if name in latest)
