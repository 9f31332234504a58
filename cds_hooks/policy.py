"""The alert policy: whether a call gets a card, and the rule that decided. A pure function."""

import math
from dataclasses import dataclass
from datetime import timedelta
from statistics import NormalDist

from cds_hooks.cards import Card, make_card, make_snooze_card
from cds_hooks.config import Mode, Override
from cds_hooks.context import AlertContext, Site, Snooze, Topic, active_snooze
from cds_hooks.order_plan import plan_orders
from cds_hooks.requests import Hook
from sepsis_engine.assessment import Tier
from sepsis_engine.prediction import tier_of
from sepsis_engine.text import Explained
from sepsis_engine.uncertainty import Z95, logit


class Rule(Explained):
    UNIT_OFF = "unit_off", "the unit is excluded from monitoring"
    NOT_ADMITTED = "not_admitted", "the patient has no admission of a monitored class"
    RED_FLAG = "red_flag", "measured values met a red-flag rule"
    HIGH_RISK = "high_risk", "the risk was in the high tier"
    COULD_REACH_HIGH = (
        "could_reach_high",
        "lab results could plausibly lift the risk into the high tier",
    )
    BELOW_HIGH = (
        "below_high",
        "the risk was below the high tier, and labs were unlikely to lift it there",
    )
    NOT_MONITORED = "not_monitored", "the risk could not be assessed"
    NOT_MONITORED_ORDERING = (
        "not_monitored_ordering",
        "no risk could be given, which is not said while ordering",
    )
    SNOOZED = "snoozed", "a clinician had snoozed this patient's cards"
    ALREADY_SEEN = "already_seen", "this clinician had just seen the card, and nothing was worse"


@dataclass(frozen=True)
class Decision:
    rule: Rule
    card: Card | None = None
    """The card to show, or in silent mode the one that would have been shown."""
    suppressed: Card | None = None
    """The card that a snooze or a repeat kept back."""
    silent: bool = False
    snooze_broken_by: str | None = None

    @property
    def shown(self) -> Card | None:
        return None if self.silent else self.card


def decide(context: AlertContext, site: Site) -> Decision:
    """At most one card: a second would only teach clinicians to dismiss both."""
    if context.mode is Mode.OFF:
        return Decision(Rule.UNIT_OFF)
    silent = context.mode is Mode.SILENT
    rule, card = _card_called_for(context, site)
    if card is None:
        return Decision(rule, silent=silent)

    snooze = active_snooze(context.snoozes, context.snapshot, context.now)
    # Dismissing a warning is no reason to hide that monitoring has since stopped.
    if snooze and (rule is not Rule.NOT_MONITORED or snooze.reason is Override.COMFORT_CARE):
        return Decision(Rule.SNOOZED, _snooze_notice(snooze, card, context, site), card, silent)
    if _just_seen(card.topic, context, site):
        return Decision(Rule.ALREADY_SEEN, None, card, silent)
    breaks = (s.broken_by(context.snapshot) for s in context.snoozes if context.now < s.until)
    return Decision(rule, card, None, silent, next(filter(None, breaks), None))


def is_out_of_reach(risk: float, band_top: float, site: Site) -> bool:
    """True only if no results could lift this risk to the high tier: they settle part of the band.

    Without a red flag the decision is then BELOW_HIGH, whatever else the context holds.
    """
    variance = ((logit(band_top) - logit(risk)) / Z95) ** 2
    below = tier_of(risk, site.manifest.tiers) is not Tier.HIGH
    return below and not _could_reach_high(logit(risk), variance, site)


def _card_called_for(context: AlertContext, site: Site) -> tuple[Rule, Card | None]:
    """The card that the patient's state calls for, before anyone's past responses count."""
    finding = context.finding
    if finding.warning:
        plan = plan_orders(context, site)
        if finding.flags:
            return Rule.RED_FLAG, make_card(Topic.RED_FLAG, plan, context, site)
        return Rule.HIGH_RISK, make_card(Topic.HIGH_RISK, plan, context, site)

    if finding.tier is Tier.UNKNOWN:
        if not context.admitted:
            return Rule.NOT_ADMITTED, None
        if context.call.hook is not Hook.PATIENT_VIEW:
            return Rule.NOT_MONITORED_ORDERING, None
        return Rule.NOT_MONITORED, make_card(Topic.NOT_MONITORED, None, context, site)

    estimate = finding.assessment.estimate
    # Most patients could not get there with every test, and need no ranking to show it.
    if estimate and _could_reach_high(
        estimate.uncertainty.logit, estimate.uncertainty.propagated, site
    ):
        plan = plan_orders(context, site)
        removed = estimate.uncertainty.removed_by(
            {n for each in plan.ranked for n in each.order.yields}
        )
        if _could_reach_high(estimate.uncertainty.logit, removed, site):
            return Rule.COULD_REACH_HIGH, make_card(Topic.UNCERTAIN, plan, context, site)
    return Rule.BELOW_HIGH, None


def _could_reach_high(log_odds: float, removed: float, site: Site) -> bool:
    """Results move the logit by a Gaussian step whose variance is the variance they remove."""
    if removed <= 0:
        return False
    step = NormalDist(log_odds, math.sqrt(removed))
    return 1 - step.cdf(logit(site.manifest.tiers.high)) >= site.alerts.info_chance


def _just_seen(topic: Topic, context: AlertContext, site: Site) -> bool:
    if context.call.hook is Hook.PATIENT_VIEW:
        return False
    since = context.now - timedelta(minutes=site.alerts.repeat_minutes)
    return any(
        card.at > since
        and card.hook != Hook.PATIENT_VIEW
        and (card.user_id, card.topic) == (context.call.user_id, topic)
        and not context.snapshot.change_since(card.snapshot)
        for card in context.shown
    )


def _snooze_notice(snooze: Snooze, hidden: Card, context: AlertContext, site: Site) -> Card | None:
    """Each colleague is told once who silenced a warning, and can undo it."""
    user = context.call.user_id
    told = user == snooze.user_id or any(
        (card.user_id, card.topic) == (user, Topic.SNOOZED) and card.at >= snooze.start
        for card in context.shown
    )
    if told or not hidden.topic.interrupts or context.call.hook is not Hook.PATIENT_VIEW:
        return None
    return make_snooze_card(snooze, context, site)
