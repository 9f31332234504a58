"""Links cards to answers that were given in the app or by pager.

Such an answer counts as the response to a card if it came within an hour after the card.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, tzinfo

from sqlalchemy import Connection

from sepsis_cds.audit import wording
from sepsis_cds.audit.signings import WITHIN
from sepsis_cds.store.audit_records import about, between
from sepsis_cds.trail import Event, Sealed, records
from sepsis_cds.trail.events import EpisodeChanged

OtherAnswer = Sealed[EpisodeChanged]


def read(
    db: Connection, keys: Collection[int], since: datetime, until: datetime
) -> list[OtherAnswer]:
    """Returns these patients' app and pager answers that could follow a card from this period."""
    period = between(since, until + WITHIN)
    return among(records.read_kind(EpisodeChanged, db, about(keys), *period))


def among(sealed: Iterable[Sealed[Event]]) -> list[OtherAnswer]:
    changes = records.only(EpisodeChanged, sealed)
    return [each for each in changes if each.event.via in ("app", "pager")]


def following(answers: Sequence[OtherAnswer], shown: datetime) -> OtherAnswer | None:
    """Returns the first answer within an hour of the card, whoever gave it."""
    return next((each for each in answers if shown <= each.at <= shown + WITHIN), None)


def described(
    answers: Sequence[OtherAnswer], shown: datetime, names: Mapping[str, str], zone: tzinfo
) -> list[str]:
    """Returns a list with one sentence on the answer that followed a card, or an empty list."""
    if (answer := following(answers, shown)) is None:
        return []
    said = wording.describe(answer, zone, wording.who(answer.user_id, names))
    return [f"At {answer.at.astimezone(zone):%H:%M}, {said}"]
