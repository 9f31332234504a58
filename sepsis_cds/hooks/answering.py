"""One hook call, from request to cards. No card leaves before its record is committed."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection

from cds_hooks.cards import Card
from cds_hooks.config import Mode
from cds_hooks.policy import Decision, Rule, decide, is_out_of_reach
from cds_hooks.requests import Call, Hook
from cds_hooks.situation import Site, Situation
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.hooks.gathering import NoDataError, gather
from sepsis_cds.hooks.situations import situation_of
from sepsis_cds.monitor.standing import standing
from sepsis_cds.service import Service
from sepsis_cds.store import cards, patients
from sepsis_cds.store.assessments import Stored, Verdict
from sepsis_cds.store.patients import PatientState

_SIGNING_TAKES = timedelta(seconds=20)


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
        outcome = {"rule": rule, "mode": mode, "unit": patient.unit}
        entry = _entry(service, call, caller, patient.key, outcome)
        with service.database.writing() as db:
            service.chain.append(db, service.clock(), [entry])
        return []

    stored, made = standing(service, patient)
    if _is_quiet(stored.verdict, service.site):
        # Most calls end here, with no need of the model or of anyone's past responses.
        with service.database.writing() as db:
            _conclude(service, db, call, caller, patient, stored, Decision(Rule.BELOW_HIGH))
        return []

    finding = made or service.recall(stored.inputs)
    with service.database.writing() as db:
        # Two clicks at once must each see the other's card.
        patients.lock(db, patient.key)
        situation = situation_of(service, db, call, patient, stored, finding, notice)
        decision = decide(situation, service.site)
        if decision.card:
            cards.add(db, decision.card, situation, stored)
        _conclude(service, db, call, caller, patient, stored, decision, situation)
    if decision.card:
        service.metrics.cards.labels(decision.card.topic, mode).inc()
    return [decision.leaving.json] if decision.leaving else []


def _is_quiet(said: Verdict, site: Site) -> bool:
    if said.flags or said.risk is None or said.high is None:
        return False
    return is_out_of_reach(said.risk, said.high, site)


def _conclude(
    service: Service,
    db: Connection,
    call: Call,
    caller: str | None,
    patient: PatientState,
    stored: Stored,
    decision: Decision,
    situation: Situation | None = None,
) -> None:
    now, card = situation.now if situation else service.clock(), decision.card
    if call.hook is Hook.ORDER_SIGN and call.drafted:
        # Once signed they are no longer drafts, and only a poll can say that they are active.
        patients.poll_by(db, patient.key, now + _SIGNING_TAKES)
    outcome = {
        "rule": decision.rule,
        "mode": service.settings.mode_of(patient.unit),
        "unit": patient.unit,
        "assessment": stored.id,
        "shown": decision.leaving is not None,
        "card": card and card.json,
        "standing": card and situation and situation.standing.model_dump(mode="json"),
        "orders": card and card.orders,
        "suppressed": decision.suppressed and decision.suppressed.json["summary"],
        "snooze_broken_by": decision.snooze_broken_by,
    }
    service.chain.append(db, now, [_entry(service, call, caller, patient.key, outcome, card)])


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
