"""The cards of a period, the responses to them, and whether suggested tests were resulted."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

from sqlalchemy import Connection

from cds_hooks.context import Topic
from sepsis_cds.audit.report.monitoring import NO_UNIT
from sepsis_cds.store import cards, patients, readings
from sepsis_cds.store.cards import StoredCard

RESULT_HOURS = 6
KINDS = {
    Topic.RED_FLAG: "Red flag",
    Topic.HIGH_RISK: "High risk",
    Topic.SCREEN: "Positive screen",
    Topic.UNCERTAIN: "Uncertain risk",
}
"""The cards that count as alerts. The others are notices."""

_RESULT_WITHIN = timedelta(hours=RESULT_HOURS)


@dataclass
class CardCounts:
    by_week: defaultdict[date, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By the week's Monday, then by unit."""
    by_unit: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Then by a name from KINDS, or `alerts`, `silent` or `notices`."""
    responses: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By a name from KINDS, then `accepted`, `overridden` or `none`. Only cards shown."""
    reasons: Counter[str] = field(default_factory=Counter)
    tests: defaultdict[tuple[str, bool], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    """By label and whether it was silent, then `suggested`, `accepted`, `traced` or `resulted`."""


def monday(moment: datetime, zone: tzinfo) -> date:
    day = moment.astimezone(zone).date()
    return day - timedelta(days=day.weekday())


def alerts(
    db: Connection, since: datetime, until: datetime, zone: tzinfo, orders: Mapping[str, Any]
) -> CardCounts:
    """`orders` is the catalogue, as it is kept with the settings."""
    found = CardCounts()
    for theirs in cards.between(db, since, until):
        offers: list[tuple[StoredCard, set[str]]] = []
        for card in theirs:
            unit = card.snapshot.unit or NO_UNIT
            if card.topic not in KINDS:
                found.by_unit[unit]["notices"] += 1
                continue
            found.by_week[monday(card.at, zone)][unit] += 1
            found.by_unit[unit].update([KINDS[card.topic], "alerts", *["silent"] * card.silent])
            offers.append((card, set() if card.silent else _count_response(db, found, card)))
        _count_tests(db, found, offers, orders)
    return found


def _count_response(db: Connection, found: CardCounts, card: StoredCard) -> set[str]:
    """The last response to a card counts. Returns the orders accepted from it."""
    answers = cards.responses(db, card.uuid)
    outcome = answers[-1].outcome if answers else "none"
    found.responses[KINDS[card.topic]][outcome] += 1
    if outcome == "overridden":
        found.reasons[answers[-1].reason or "No reason given"] += 1
    return {order for answer in answers for order in answer.orders}


def _count_tests(
    db: Connection,
    found: CardCounts,
    offers: list[tuple[StoredCard, set[str]]],
    orders: Mapping[str, Any],
) -> None:
    """A test offered again while its result is awaited is still one suggestion."""
    began: dict[tuple[str, bool], datetime] = {}
    taken: set[tuple[str, datetime]] = set()
    for card, accepted in offers:
        for key in card.orders.values():
            order = orders.get(key, {"label": key, "marks": (), "yields": ()})
            counts = found.tests[order["label"], card.silent]
            first = began.get((key, card.silent))
            if first is None or card.at - first > _RESULT_WITHIN:
                first = began[key, card.silent] = card.at
                counts["suggested"] += 1
                if marks := order["marks"] or order["yields"]:
                    counts["traced"] += 1
                    counts["resulted"] += _was_resulted(db, card, marks)
            if key in accepted and (key, first) not in taken:
                taken.add((key, first))
                counts["accepted"] += 1


def _was_resulted(db: Connection, card: StoredCard, variables: list[str]) -> bool:
    patient = patients.survivor(db, patients.get(db, card.patient))
    # EHRs time a specimen to the minute.
    since = card.at.replace(second=0, microsecond=0) - timedelta(microseconds=1)
    later = readings.values(db, patient.key, patient.revision, since, card.at + _RESULT_WITHIN)
    return any(reading.variable in variables for reading in later)
