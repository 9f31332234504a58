"""Recording clinicians' responses, and the snoozes that they start or end."""

from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.config import Override
from cds_hooks.feedback import Feedback
from cds_hooks.situation import Snooze, Topic
from engine.clock import HOUR
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.service import Service
from sepsis_cds.store import cards, patients, snoozes
from sepsis_cds.store.cards import StoredCard


def take_feedback(service: Service, item: Feedback, caller: str | None) -> None:
    """Feedback on an unknown card is audited too, rather than failing the rest of its batch."""
    now = service.clock()
    body = {**vars(item), "caller": caller}
    with service.database.writing() as db:
        card = cards.find(db, item.card)
        if card is None:
            service.chain.append(db, now, [Entry(Event.FEEDBACK, body | {"unknown_card": True})])
            return
        patients.lock(db, card.patient)
        override = item.override(service.settings.alerts)
        orders = [card.orders[uuid] for uuid in item.suggestions if uuid in card.orders]
        reason = override.display if override else item.reason_text or item.reason_code
        if not cards.add_feedback(db, item, orders, reason):
            return
        body |= {"orders": orders, "reason": reason, "unit": card.standing.unit}
        entries = [Entry(Event.FEEDBACK, body, card.patient, card.user_id, card.uuid)]
        # Late feedback counts from when it was given, and no clock can put that in the future.
        given = min(max(item.at, card.at), now)
        if override is Override.RESUME:
            entries.append(resume(db, card.patient, card.user_id, given))
        elif override and card.topic not in (Topic.NOT_MONITORED, Topic.SNOOZED):
            entries.append(_snooze(service, db, card, override, given))
        service.chain.append(db, now, entries)


def resume(db: Connection, patient: int, user_id: str, at: datetime) -> Entry:
    """Ends the patient's snoozes. The caller appends the entry in the same transaction."""
    snoozes.end_all(db, patient, user_id, at)
    return Entry(Event.SNOOZE, {"reason": Override.RESUME, "start": at}, patient, user_id)


def _snooze(
    service: Service, db: Connection, card: StoredCard, reason: Override, start: datetime
) -> Entry:
    until = start + getattr(service.settings.alerts.snooze_hours, reason) * HOUR
    snoozes.add(db, card.patient, Snooze(card.user_id, reason, start, until, card.standing))
    standing = card.standing.model_dump(mode="json")
    body = {"reason": reason, "start": start, "until": until, "standing": standing}
    return Entry(Event.SNOOZE, body, card.patient, card.user_id, card.uuid)
