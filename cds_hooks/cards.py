"""Builds cards in the CDS Hooks format, using only the parts of it that Epic accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID, uuid5

from fhir.resources.R4B.servicerequest import ServiceRequest

from cds_hooks import wording
from cds_hooks.catalogue import EPIC_PREFERENCE_LIST, SiteOrder
from cds_hooks.config import Answer
from cds_hooks.context import AlertContext, Site, Topic
from cds_hooks.episode import Snooze
from cds_hooks.order_plan import OrderPlan
from fhir_adapter.datatypes import HL7, LOINC

TOPIC_SYSTEM = "urn:sepsis-cds:topic"
OVERRIDE_SYSTEM = "urn:sepsis-cds:override-reason"
_ORDER_CATEGORY = f"{HL7}/medicationrequest-category"

NOTICES = {
    Topic.NOT_MONITORED: (),
    Topic.COMFORT: (),
    Topic.UNREADABLE: (),
    Topic.SNOOZED: (Answer.RESUME,),
}


@dataclass(frozen=True)
class Card:
    uuid: str
    topic: Topic
    orders: dict[str, str]
    """Maps the uuid of each suggestion on the card to the key of the order that it suggests."""
    json: dict[str, Any]

    @property
    def interrupts(self) -> bool:
        return bool(self.json["indicator"] != "info")


def make_card(topic: Topic, plan: OrderPlan | None, context: AlertContext, site: Site) -> Card:
    offers = []
    if plan:
        offers += [(order, f"Sepsis protocol: {order.label}") for order in plan.protocol]
        offers += [
            (o, f"{o.label}: {wording.prospect(context.finding, o.key)}") for o in plan.ranked
        ]
    summary = wording.summary(topic, context, site)
    return _card(topic, summary, wording.detail(plan, context, site), offers, context)


def make_snooze_card(snooze: Snooze, context: AlertContext, site: Site) -> Card:
    summary = wording.snooze_summary(snooze, context, site)
    detail = wording.snooze_detail(snooze, context, site)
    return _card(Topic.SNOOZED, summary, detail, [], context)


def _card(
    topic: Topic,
    summary: str,
    detail: str,
    offers: list[tuple[SiteOrder, str]],
    context: AlertContext,
) -> Card:
    uuid = uuid5(context.call.id, topic)
    suggestions = [_suggestion(uuid, order, text, context) for order, text in offers]
    fields = {
        "uuid": str(uuid),
        "summary": summary,
        "indicator": _indicator(topic, context),
        "detail": detail,
        "source": {"label": "sepsis-cds", "topic": {"system": TOPIC_SYSTEM, "code": topic.value}},
        "suggestions": suggestions,
        "selectionBehavior": "any" if suggestions else None,
        "overrideReasons": [
            {"system": OVERRIDE_SYSTEM, "code": reason.value, "display": reason.display}
            for reason in _answers(topic, context)
        ],
        "links": [dict(context.link)] if context.link else None,
    }
    orders = {s["uuid"]: order.key for s, (order, _) in zip(suggestions, offers, strict=True)}
    # The protocol bans null and empty fields.
    return Card(str(uuid), topic, orders, {name: value for name, value in fields.items() if value})


def _answers(topic: Topic, context: AlertContext) -> Sequence[Answer]:
    if topic in NOTICES:
        return NOTICES[topic]
    answers, episode = [answer for answer in Answer if answer.snoozes], context.episode
    if episode and not episode.acknowledged:
        answers.append(Answer.ACKNOWLEDGED)
    if context.finding.status.needs_attention and not (episode and episode.confirmed):
        answers.append(Answer.SUSPECTED_SEPSIS)
    if episode and episode.confirmed:
        answers.append(Answer.WITHDRAW_CONFIRMATION)
    return answers


def _indicator(topic: Topic, context: AlertContext) -> str:
    if topic is Topic.SNOOZED or not context.warns:
        return "info"
    return "critical" if topic is Topic.RED_FLAG else "warning"


def _suggestion(card: UUID, order: SiteOrder, text: str, context: AlertContext) -> dict[str, Any]:
    # Epic shows the action's description and ignores the label. Nothing is pre-ticked.
    action = {"type": "create", "description": text, "resource": _draft(order, context)}
    return {"label": text, "uuid": str(uuid5(card, order.key)), "actions": [action]}


def _draft(order: SiteOrder, context: AlertContext) -> dict[str, Any]:
    subject = {"subject": {"reference": f"Patient/{context.call.patient_id}"}}
    encounter = context.call.encounter_id or context.encounter_id
    during = {"encounter": {"reference": f"Encounter/{encounter}"}} if encounter else {}
    return _template(order) | subject | during


@cache
def _template(order: SiteOrder) -> dict[str, Any]:
    """Returns the draft ServiceRequest for an order, to be filled in with patient and encounter.

    The result is cached because validation is slow, and only the references differ between calls.
    """
    system, code = (
        (EPIC_PREFERENCE_LIST, order.epic_key) if order.epic_key else (LOINC, order.loinc)
    )
    request = ServiceRequest.model_validate(
        {
            "status": "draft",
            "intent": "proposal",
            "category": [{"coding": [{"system": _ORDER_CATEGORY, "code": "inpatient"}]}],
            "code": {"coding": [{"system": system, "code": code}], "text": order.label},
            "subject": {"type": "Patient"},
        }
    )
    return dict(request.model_dump(mode="json"))
