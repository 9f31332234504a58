"""The antimicrobials and cultures that a definition counts."""

from collections.abc import Sequence
from datetime import datetime

from sepsis_engine.clock import HOUR
from sepsis_engine.labels.definitions import InfectionRule
from sepsis_engine.labels.history import History
from sepsis_engine.text import mentions
from sepsis_engine.treatments import CULTURES, Treatment, TreatmentKind, of_kind

_TO_CARRY_OUT = 24 * HOUR
"""What is done this soon after an order is taken to be what was ordered."""


def antimicrobials(history: History, rule: InfectionRule) -> list[Treatment]:
    """One whose route is in doubt counts here. The labeller also tries the label without it."""
    every = of_kind(history.treatments, TreatmentKind.ANTIMICROBIAL, TreatmentKind.ANTIVIRAL)

    def counts(each: Treatment) -> bool:
        route = each.route or "parenteral"
        is_listed = each.kind is TreatmentKind.ANTIMICROBIAL or each.drug in rule.antivirals.get(
            route, ()
        )
        is_barred = each.drug in rule.without or mentions(each.wording, rule.unless)
        return route in rule.routes and is_listed and not is_barred

    orders = [each for each in history.treatments if each.drug and not each.done]
    if not (rule.orders_only and orders):
        return list(filter(counts, as_done(every)))
    # Where orders have schedules, one without was stopped before it began.
    scheduled = any(order.scheduled for order in orders)
    return [each for each in filter(counts, every) if not each.done and each.scheduled == scheduled]


def cultures(history: History, rule: InfectionRule) -> list[Treatment]:
    """One that has only a date comes after that day's others."""
    kinds = CULTURES if rule.cultures == "any" else [TreatmentKind.BLOOD_CULTURE]
    return sorted(as_done(of_kind(history.treatments, *kinds)), key=lambda c: c.end or c.start)


def as_done(treatments: Sequence[Treatment]) -> list[Treatment]:
    """An order stands only where nothing shows when it was carried out."""
    done = [each for each in treatments if each.done]

    def carried_out(order: Treatment) -> bool:
        until = max(order.end or order.start, order.start + _TO_CARRY_OUT)
        own = (d for d in done if d.drug == order.drug and len({d.route, order.route} - {None}) < 2)
        return any(order.start - HOUR <= each.start <= until for each in own)

    return [each for each in treatments if each.done or not carried_out(each)]


def end_of(treatment: Treatment, history: History, at_longest: bool) -> datetime:
    """An order that has ended without saying when may have run to the end of the admission."""
    if treatment.end is None and not treatment.done and (treatment.active or at_longest):
        return max(history.in_hospital.end, treatment.start)
    return treatment.end or treatment.start
