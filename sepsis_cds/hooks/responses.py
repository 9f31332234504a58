"""Recording what a clinician did with a card."""

from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.cards import NOTICES
from cds_hooks.config import AlertConfig, Answer
from cds_hooks.feedback import Feedback
from sepsis_cds.ingest import answers
from sepsis_cds.ingest.answers import Given, Taken
from sepsis_cds.store import cards, patients
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import FeedbackReceived


def record_feedback(
    db: Connection, item: Feedback, caller: str | None, alerts: AlertConfig, now: datetime
) -> Taken:
    """Feedback on an unknown card is audited too, rather than failing the rest of its batch."""
    card = cards.find(db, item.card)
    if card is None or card.silent:
        return Taken([Entry(FeedbackReceived(**vars(item), caller=caller, unknown_card=True))])
    survivor = patients.survivor(db, patients.get(db, card.patient)).key
    patient = patients.lock_all(db, {card.patient, survivor})[survivor]
    answer = item.override(alerts)
    orders = [card.orders[uuid] for uuid in item.suggestions if uuid in card.orders]
    reason = answer.display if answer else item.reason_text or item.reason_code
    if not cards.add_feedback(db, item, orders, reason):
        return Taken([])
    received = FeedbackReceived(
        **vars(item), caller=caller, orders=tuple(orders), reason=reason, unit=card.snapshot.unit
    )
    entry = Entry(received, card.patient, card.user_id, card.uuid)
    # Closing a card without a reason is no sign that anyone has taken the warning on.
    answer = Answer.ACKNOWLEDGED if item.outcome == "accepted" and patient.episode else answer
    if answer is None or (card.topic in NOTICES and answer is not Answer.RESUME):
        return Taken([entry])
    # Late feedback counts from when it was given, and no clock can put that in the future.
    at = min(max(item.at, card.at), now)
    given = Given(
        answer, card.user_id, "card", at, card.assessment, card.snapshot, card.at, card.uuid
    )
    taken = answers.take(db, patient, given, alerts, now)
    return taken._replace(entries=[entry, *taken.entries])
