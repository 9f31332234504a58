"""Recording what a clinician did with a card."""

from cds_hooks.cards import NOTICES
from cds_hooks.config import Answer
from cds_hooks.feedback import Feedback
from sepsis_cds.state.events import AnswerGiven
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import cards, patients
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import FeedbackReceived, Unheeded


def take_feedback(runner: Runner, item: Feedback, caller: str | None) -> Unheeded | None:
    """Records one item of feedback on a card, and applies any answer that it gives.

    Returns why the answer went unheeded, if it did. Feedback on an unknown card is audited too,
    rather than failing the rest of its batch.
    """
    with runner.transaction() as transaction:
        db, entries = transaction.db, transaction.entries
        card = cards.find(db, item.card)
        if card is None or card.silent:
            entries.append(Entry(FeedbackReceived(**vars(item), caller=caller, unknown_card=True)))
            return None
        key = patients.survivor_of(db, card.patient).key
        transaction.lock({card.patient, key})
        answer = item.override(runner.setup.settings.alerts)
        orders = [card.orders[uuid] for uuid in item.suggestions if uuid in card.orders]
        reason = answer.display if answer else item.reason_text or item.reason_code
        if not cards.add_feedback(db, item, orders, reason):
            return None
        received = FeedbackReceived(
            **vars(item),
            caller=caller,
            orders=tuple(orders),
            reason=reason,
            unit=card.snapshot.unit,
        )
        entries.append(Entry(received, card.patient, card.user_id, card.uuid))
        # Closing a card without a reason is no sign that anyone has taken the warning on.
        if item.outcome == "accepted" and transaction[key].episode:
            answer = Answer.ACKNOWLEDGED
        if answer is None or (card.topic in NOTICES and answer is not Answer.RESUME):
            return None
        # Late feedback counts from when it was given, and no clock can put that in the future.
        at = min(max(item.at, card.at), transaction.now)
        given = AnswerGiven(
            answer, card.user_id, "card", at, card.assessment, card.snapshot, card.at, card.uuid
        )
        return transaction.apply(key, given).unheeded
