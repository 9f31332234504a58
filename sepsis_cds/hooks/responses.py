"""Recording clinicians' responses, and the snoozes that they start or end."""

from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.config import AlertConfig, Override
from cds_hooks.context import Snooze, Topic
from cds_hooks.feedback import Feedback
from sepsis_cds.store import cards, patients, snoozes
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import FeedbackReceived, SnoozeChanged
from sepsis_engine import HOUR


def record_feedback(
    db: Connection, item: Feedback, caller: str | None, alerts: AlertConfig, now: datetime
) -> list[Entry]:
    """Feedback on an unknown card is audited too, rather than failing the rest of its batch."""
    card = cards.find(db, item.card)
    if card is None or card.silent:
        return [Entry(FeedbackReceived(**vars(item), caller=caller, unknown_card=True))]
    patients.lock(db, card.patient)
    override = item.override(alerts)
    orders = [card.orders[uuid] for uuid in item.suggestions if uuid in card.orders]
    reason = override.display if override else item.reason_text or item.reason_code
    if not cards.add_feedback(db, item, orders, reason):
        return []
    received = FeedbackReceived(
        **vars(item), caller=caller, orders=tuple(orders), reason=reason, unit=card.snapshot.unit
    )
    entries = [Entry(received, card.patient, card.user_id, card.uuid)]
    # Late feedback counts from when it was given, and no clock can put that in the future.
    start = min(max(item.at, card.at), now)
    if override is Override.RESUME:
        entries.append(resume(db, card.patient, card.user_id, start))
    elif override and card.topic not in (Topic.NOT_MONITORED, Topic.UNREADABLE, Topic.SNOOZED):
        until = start + getattr(alerts.snooze_hours, override) * HOUR
        snoozes.add(db, card.patient, Snooze(card.user_id, override, start, until, card.snapshot))
        snoozed = SnoozeChanged(reason=override, start=start, until=until, snapshot=card.snapshot)
        entries.append(Entry(snoozed, card.patient, card.user_id, card.uuid))
    return entries


def resume(db: Connection, patient: int, user_id: str, at: datetime) -> Entry:
    """Ends the patient's snoozes. The caller appends the entry in the same transaction."""
    snoozes.end_all(db, patient, user_id, at)
    return Entry(SnoozeChanged(reason=Override.RESUME, start=at), patient, user_id)
