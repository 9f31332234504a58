"""Chooses which orders a card offers, leaving out tests that are drafted, awaited or recent."""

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
_STALE_ORDER_AGE = timedelta(hours=24)
_RULE_BASED_STATUSES = {Status.RED_FLAG, Status.SCREEN_POSITIVE}
_SIGNING_LAPSES = timedelta(minutes=15)
_BUNDLE_CHOOSES_ORDERS_FOR = timedelta(hours=21)
"""The bundle decides which orders are offered until this long after its first deadline.

That is one day after sepsis was confirmed.
"""
_DRAWN_EARLY = timedelta(minutes=45)


@dataclass(frozen=True)
class OrderPlan:
    ranked: tuple[SiteOrder, ...]
    protocol: tuple[SiteOrder, ...]
    overdue: tuple[LabOrder, ...]
    ordered: frozenset[str]
    """The keys of the orders that are drafted or awaited, themselves or in a panel."""


def plan_orders(context: AlertContext, site: Site) -> OrderPlan:
    """Chooses the orders to offer on a card, and finds the awaited tests that are overdue.

    The sepsis protocol's orders are offered only with a warning. Once sepsis is confirmed, only the
    orders that the bundle still needs are offered.
    """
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
    if episode and episode.bundle and now - episode.bundle[0].due < _BUNDLE_CHOOSES_ORDERS_FOR:
        wanted = {e.part.order for e in episode.outstanding(now) if e.state is not State.ORDERED}
        return OrderPlan((), tuple(o for o in open_orders if o.key in wanted), overdue, ordered)

    protocol = tuple(order for order in open_orders if order.protocol and context.warns)
    useful = [
        o for o in open_orders if o not in protocol and _is_informative(o, context.finding, site)
    ]
    ranked = rank_by_chance(useful, (context.finding.prospects[o.key].change for o in useful))
    return OrderPlan(tuple(ranked), protocol, overdue, ordered)


def awaited_orders(
    care: Care,
    signed: Mapping[str, float],
    latest: Mapping[str, Reading],
    now: datetime,
    site: Site,
) -> list[LabOrder]:
    """Returns the lab orders whose results are still awaited.

    These include orders that were just signed and that the EHR does not show yet.
    """
    # A signed order that the EHR does not show soon lapses, since the clinician may have backed
    # out. If the EHR's orders cannot be read, a duplicate is the greater risk, so it lasts longer.
    lasts = site.alerts.due_hours * HOUR if care.lab_orders is None else _SIGNING_LAPSES
    just_signed = (
        LabOrder(id="", codes=(code,), display="", due=from_seconds(at))
        for code, at in signed.items()
        if abs(now - from_seconds(at)) < lasts
    )
    orders = (*(care.lab_orders or ()), *just_signed)
    return [order for order in orders if _is_awaited(order, latest, now, site)]


def covered(codes: Collection[str], site: Site) -> frozenset[str]:
    """Returns the keys of the orderable tests that these codes cover, directly or in a panel."""
    keys, variables = _members(codes, site)
    return frozenset(
        o.key for o in site.catalogue.orderable if o.key in keys or o.markers & variables
    )


def with_signed(
    signed: Mapping[str, float], call: Call, now: datetime, site: Site
) -> dict[str, float]:
    """Returns `signed` with this call's draft orders added, and entries a day old removed.

    Only orders that a card could suggest are remembered.
    """
    recent = {code: at for code, at in signed.items() if now - from_seconds(at) < _STALE_ORDER_AGE}
    return recent | {code: now.timestamp() for code in call.drafted if covered([code], site)}


def unconfirmed(signed: Mapping[str, float], care: Care) -> dict[str, float]:
    """Returns the entries of `signed` that the EHR does not yet show as lab orders.

    Once the EHR shows an order we rely on the EHR alone, so that a cancellation takes effect.
    """
    return {
        code: at
        for code, at in signed.items()
        if not any(
            code in order.codes and order.due and abs(order.due - from_seconds(at)) < HOUR
            for order in care.lab_orders or ()
        )
    }


def _is_informative(order: SiteOrder, finding: Finding, site: Site) -> bool:
    """Returns whether a test could be informative enough to suggest.

    The test must bear on a red flag or the screen, or narrow the risk's band enough. Without this
    check, any test would be suggested for a patient whose risk lies at the very edge of a tier.
    """
    estimate = finding.assessment.estimate
    if estimate is None:
        return False
    by_rule = {finding.status, finding.prospects[order.key].likeliest} & _RULE_BASED_STATUSES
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
    if not now - _STALE_ORDER_AGE <= order.due <= now + site.alerts.due_hours * HOUR:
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
