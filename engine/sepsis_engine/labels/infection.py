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
    counted = [
        each
        for each in of_kind(
            history.treatments, TreatmentKind.ANTIMICROBIAL, TreatmentKind.ANTIVIRAL
        )
        if (route := each.route or "parenteral") in rule.routes
        and (
            each.kind is TreatmentKind.ANTIMICROBIAL or each.drug in rule.antivirals.get(route, ())
        )
        and each.drug not in rule.without
        and not mentions(each.wording, rule.unless)
    ]
    orders = [each for each in history.treatments if each.drug and not each.done]
    if not (rule.orders_only and orders):
        return as_done(counted)
    # Where orders have schedules, one without was stopped before it began.
    scheduled = any(order.scheduled for order in orders)
    return [each for each in counted if not each.done and each.scheduled == scheduled]


def cultures(history: History, rule: InfectionRule) -> list[Treatment]:
    """One that has only a date comes after that day's others."""
    kinds = CULTURES if rule.cultures == "any" else [TreatmentKind.BLOOD_CULTURE]
    return sorted(as_done(of_kind(history.treatments, *kinds)), key=lambda c: c.end or c.start)


def as_done(treatments: Sequence[Treatment]) -> list[Treatment]:
    """An order stands only where nothing shows when it was carried out."""
    done = [each for each in treatments if each.done]

    def carried_out(order: Treatment) -> bool:
        until = max(order.end or order.start, order.start + _TO_CARRY_OUT)
        return any(d.drug == order.drug and order.start - HOUR <= d.start <= until for d in done)

    return [each for each in treatments if each.done or not carried_out(each)]


def end_of(treatment: Treatment, history: History, at_longest: bool) -> datetime:
    """An order that has ended without saying when may have run to the end of the admission."""
    if treatment.end is None and not treatment.done and (treatment.active or at_longest):
        return max(history.in_hospital.end, treatment.start)
    return treatment.end or treatment.start
