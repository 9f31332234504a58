"""The alert policy: whether a call gets a card, and the rule that decided. A pure function."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from cds_hooks.cards import Card, make_card, make_snooze_card
from cds_hooks.config import Answer, Mode
from cds_hooks.context import AlertContext, Site, Topic
from cds_hooks.episode import Episode, Snooze, active_snooze
from cds_hooks.order_plan import plan_orders
from cds_hooks.requests import Hook
from sepsis_engine.bundle import State
from sepsis_engine.medical_history import COMFORT_MEASURES
from sepsis_engine.status import Status
from sepsis_engine.text import Explained


class Rule(Explained):
    UNIT_OFF = "unit_off", "the unit is excluded from monitoring"
    NOT_ADMITTED = "not_admitted", "the patient has no admission of a monitored class"
    RED_FLAG = "red_flag", "measured values met a red-flag rule"
    HIGH_RISK = "high_risk", "the risk was in the high tier"
    SCREEN_POSITIVE = "screen_positive", "measured values met the sepsis screen"
    BUNDLE_DUE = "bundle_due", "part of the sepsis bundle had not been ordered"
    UNREADABLE = "unreadable", "a result that a red flag depends on could not be read"
    COULD_REACH_HIGH = (
        "could_reach_high",
        "a lab result could well show that the patient needs attention",
    )
    BELOW_HIGH = (
        "below_high",
        "the risk was below the high tier, and no test was likely to change that",
    )
    NOT_MONITORED = "not_monitored", "the risk could not be assessed"
    NOT_MONITORED_ORDERING = (
        "not_monitored_ordering",
        "no risk could be given, and that notice is not shown during ordering",
    )
    COMFORT_MEASURES = "comfort_measures", "there was an order for comfort measures only"
    SNOOZED = "snoozed", "a clinician had snoozed this patient's cards"
    ALREADY_SEEN = "already_seen", "this clinician had just seen the card, and nothing was worse"


_MORE_LIKELY_THAN_NOT = 0.5
_ATTENTION = {
    Status.RED_FLAG: (Rule.RED_FLAG, Topic.RED_FLAG),
    Status.HIGH: (Rule.HIGH_RISK, Topic.HIGH_RISK),
    Status.SCREEN_POSITIVE: (Rule.SCREEN_POSITIVE, Topic.SCREEN),
}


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
    """Decides which card, if any, answers a hook call, and names the rule that decided.

    A call gets at most one card, because a second would teach clinicians to dismiss both.
    """
    if context.mode is Mode.OFF:
        return Decision(Rule.UNIT_OFF)
    silent = context.mode is Mode.SILENT
    rule, card = _card_called_for(context, site)
    if card is None:
        return Decision(rule, silent=silent)

    snooze = active_snooze(context.snoozes, context.undismissed, context.now)
    # Dismissing a warning is no reason to hide that monitoring has since stopped.
    if snooze and (
        rule not in (Rule.NOT_MONITORED, Rule.UNREADABLE) or snooze.reason is Answer.COMFORT_CARE
    ):
        return Decision(Rule.SNOOZED, _snooze_notice(snooze, card, context, site), card, silent)
    if _was_just_shown(card.topic, context, site):
        return Decision(Rule.ALREADY_SEEN, None, card, silent)
    breaks = (s.broken_by(context.undismissed) for s in context.snoozes if context.now < s.until)
    return Decision(rule, card, None, silent, next(filter(None, breaks), None))


def is_quiet(
    status: Status,
    rise: float | None,
    screen_warns: bool,
    site: Site,
    unreadable: Collection[str] = (),
) -> bool:
    """Returns whether a patient needs no card, whichever tests are already ordered.

    `rise` is the greatest chance that a lab result makes the patient need attention. True means
    that the rule will be BELOW_HIGH. The caller must check `bundle_due` separately.
    """
    if site.rules.flag_variables.intersection(unreadable):
        return False
    least = site.alerts.info_chance
    if status is Status.LOW and not screen_warns:
        # The bar is higher here because most ICU patients have two signs of infection and some
        # organ that was not tested today, and would all get a card.
        least = max(least, _MORE_LIKELY_THAN_NOT)
    return status in (Status.LOW, Status.MEDIUM) and (rise or 0) < least


def bundle_due(episode: Episode | None, now: datetime) -> bool:
    return episode is not None and any(e.state is State.DUE for e in episode.outstanding(now))


def _card_called_for(context: AlertContext, site: Site) -> tuple[Rule, Card | None]:
    """Returns the rule and card that the finding calls for, ignoring snoozes and repeats."""
    finding = context.finding
    if finding.history.find(COMFORT_MEASURES):
        is_told = finding.status.needs_attention and context.call.hook is Hook.PATIENT_VIEW
        card = make_card(Topic.COMFORT, None, context, site) if is_told else None
        return Rule.COMFORT_MEASURES, card
    if not finding.status.needs_attention and bundle_due(context.episode, context.now):
        return Rule.BUNDLE_DUE, make_card(Topic.BUNDLE, plan_orders(context, site), context, site)
    if finding.status is Status.UNKNOWN:
        if not context.admitted:
            return Rule.NOT_ADMITTED, None
        if context.call.hook is not Hook.PATIENT_VIEW:
            return Rule.NOT_MONITORED_ORDERING, None
        return Rule.NOT_MONITORED, make_card(Topic.NOT_MONITORED, None, context, site)

    plan = plan_orders(context, site)
    if finding.status.needs_attention:
        rule, topic = _ATTENTION[finding.status]
        return rule, make_card(topic, plan, context, site)
    if site.rules.flag_variables.intersection(context.unreadable):
        return Rule.UNREADABLE, make_card(Topic.UNREADABLE, plan, context, site)
    rise = max((finding.prospects[order.key].rise for order in plan.ranked), default=0)
    if is_quiet(finding.status, rise, context.screen_warns, site):
        return Rule.BELOW_HIGH, None
    return Rule.COULD_REACH_HIGH, make_card(Topic.UNCERTAIN, plan, context, site)


def _was_just_shown(topic: Topic, context: AlertContext, site: Site) -> bool:
    if context.call.hook is Hook.PATIENT_VIEW:
        return False
    since = context.now - timedelta(minutes=site.alerts.repeat_minutes)
    return any(
        card.at > since
        and card.hook != Hook.PATIENT_VIEW
        and (card.user_id, card.topic) == (context.call.user_id, topic)
        and not context.undismissed.change_since(card.snapshot)
        for card in context.shown
    )


def _snooze_notice(snooze: Snooze, hidden: Card, context: AlertContext, site: Site) -> Card | None:
    """Returns a card that says who snoozed a warning and offers to undo the snooze.

    Each other clinician gets this card once, on opening the chart. Otherwise the result is None.
    """
    user = context.call.user_id
    told = user == snooze.user_id or any(
        (card.user_id, card.topic) == (user, Topic.SNOOZED) and card.at >= snooze.start
        for card in context.shown
    )
    if told or not hidden.interrupts or context.call.hook is not Hook.PATIENT_VIEW:
        return None
    return make_snooze_card(snooze, context, site)
