"""One hook call, from request to cards. No card leaves before its record is committed."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from cds_hooks.cards import Card
from cds_hooks.config import Mode
from cds_hooks.policy import Decision, Rule, decide
from cds_hooks.requests import Call, Hook
from cds_hooks.situation import Situation
from engine.clock import HOUR
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.dashboard.links import card_link
from sepsis_cds.hooks.gathering import NoDataError, gather
from sepsis_cds.monitor import scoring
from sepsis_cds.service import Service
from sepsis_cds.store import assessments, cards, patients, readings
from sepsis_cds.store.assessments import Stored

_SIGNING_TAKES = timedelta(seconds=20)
_TREND_HOURS = 4
_UNREADABLE_HOURS = 12


def answer(
    service: Service, call: Call, caller: str | None, notice: str | None = None
) -> list[dict[str, Any]]:
    try:
        patient, assessable = gather(service, call)
    except NoDataError as error:
        with service.database.writing() as db:
            key = patients.ensure(db, call.patient_id)
            entry = _entry(service, call, caller, key, {"rule": "no_data", "why": str(error)})
            service.chain.append(db, service.clock(), [entry])
        raise
    mode = service.settings.mode_of(patient.unit)
    service.metrics.last_hook.labels(patient.unit or "").set(service.clock().timestamp())
    if not assessable:
        rule = Rule.UNIT_OFF if mode is Mode.OFF else Rule.NOT_ADMITTED
        entry = _entry(
            service, call, caller, patient.key, {"rule": rule, "mode": mode, "unit": patient.unit}
        )
        with service.database.writing() as db:
            service.chain.append(db, service.clock(), [entry])
        return []

    stored, finding = scoring.current(service, patient)
    with service.database.writing() as db:
        # Two clicks at once must each see the other's card.
        patients.lock(db, patient.key)
        now = service.clock()
        situation = Situation(
            now=now,
            call=call,
            finding=finding,
            mode=mode,
            admitted=patient.poll_due is not None,
            unit=patient.unit,
            encounter_id=patient.encounter_id,
            validated_unit=service.settings.unit(patient.unit).validated,
            earlier=_earlier(db, stored),
            last_warning=patient.last_warning,
            care=patient.care,
            unreadable=readings.unreadable(db, patient, now - _UNREADABLE_HOURS * HOUR),
            shown=cards.shown_to(db, patient.key, call.user_id, mode, now),
            snoozes=cards.snoozes_of(db, patient.key, now),
            link=card_link(service.settings, patient.id),
            notice=notice,
        )
        decision = decide(situation, service.site)
        if decision.card:
            cards.add(db, decision.card, situation, stored)
        if call.hook is Hook.ORDER_SIGN and call.drafted:
            # Once signed they are no longer drafts, and only a poll can say that they are active.
            patients.poll_by(db, patient.key, now + _SIGNING_TAKES)
        outcome = _outcome(decision, situation, stored)
        entry = _entry(service, call, caller, patient.key, outcome, decision.card)
        service.chain.append(db, now, [entry])
    if decision.card:
        service.metrics.cards.labels(decision.card.topic, mode).inc()
    return [decision.leaving.json] if decision.leaving else []


def _earlier(db: Connection, stored: Stored) -> tuple[datetime, float] | None:
    """Another model's risk, or data that is only ageing, would show a trend that is not there."""
    now = stored.inputs
    if now.gap:
        return None
    past = assessments.between(db, now.patient, now.at - (_TREND_HOURS + 1) * HOUR, now.at - HOUR)
    risks = (
        (each.inputs.at, each.verdict.risk)
        for each in past
        if each.verdict.risk is not None and each.inputs.model == now.model
    )
    return next(risks, None)


def _outcome(decision: Decision, situation: Situation, stored: Stored) -> dict[str, object]:
    return {
        "rule": decision.rule,
        "mode": situation.mode,
        "unit": situation.unit,
        "assessment": stored.id,
        "shown": decision.leaving is not None,
        "card": decision.card and decision.card.json,
        "standing": decision.card and situation.standing.model_dump(mode="json"),
        "orders": decision.card and decision.card.orders,
        "suppressed": decision.suppressed and decision.suppressed.json["summary"],
        "snooze_broken_by": decision.snooze_broken_by,
    }


def _entry(
    service: Service,
    call: Call,
    caller: str | None,
    patient: int,
    outcome: Mapping[str, object],
    card: Card | None = None,
) -> Entry:
    body = {
        "hook": call.hook,
        "instance": call.instance,
        "caller": caller,
        "patient_id": call.patient_id,
        "encounter_id": call.encounter_id,
        "epic": dict(call.epic),
        "drafted": call.drafted,
        "model": service.active.model.hash,
        "config": service.active.config.hash,
        **outcome,
    }
    return Entry(Event.HOOK, body, patient, call.user_id, card.uuid if card else None)
