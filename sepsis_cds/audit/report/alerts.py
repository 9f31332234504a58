"""Counts a period's cards and pages, the responses to the cards, and the suggested tests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo

from sqlalchemy import Connection

from cds_hooks.catalogue import Catalogue, SiteOrder
from cds_hooks.context import Topic
from sepsis_cds.audit import other_answers, signings, wording
from sepsis_cds.audit.report.monitoring import NO_UNIT, Paged
from sepsis_cds.store import cards, patients, readings
from sepsis_cds.store.cards import StoredCard

RESULT_HOURS = 6
KINDS = {
    Topic.RED_FLAG: "Red flag",
    Topic.HIGH_RISK: "High risk",
    Topic.SCREEN: "Positive screen",
    Topic.UNCERTAIN: "Uncertain risk",
}
"""These topics of card count as alerts. A card with any other topic counts as a notice."""

_RESULT_WITHIN = timedelta(hours=RESULT_HOURS)


@dataclass
class AlertCounts:
    by_week: defaultdict[date, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """The number of alerts, keyed by the week's Monday and then by unit."""
    by_unit: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Counts keyed by unit and then by what is counted.

    The inner key is a name from KINDS, a kind of page, `cards`, `alerts`, `silent` or `notices`.
    """
    responses: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Counts of the responses to cards that were shown.

    The outer key is a name from KINDS, and the inner one is `accepted`, `overridden` or `none`.
    """
    reasons: Counter[str] = field(default_factory=Counter)
    tests: defaultdict[tuple[str, bool], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    """Counts of suggested tests, keyed by the test's label and whether the unit was silent.

    The inner key is `suggested`, `accepted`, `traced` (a result could be looked for) or `resulted`.
    """


def monday(moment: datetime, zone: tzinfo) -> date:
    day = moment.astimezone(zone).date()
    return day - timedelta(days=day.weekday())


def alerts(
    db: Connection,
    since: datetime,
    until: datetime,
    zone: tzinfo,
    catalogue: Catalogue,
    paged: Iterable[Paged],
) -> AlertCounts:
    found = AlertCounts()
    for at, unit, kind in paged:
        found.by_week[monday(at, zone)][unit] += 1
        found.by_unit[unit].update([kind, "alerts", *["silent"] * (kind == "silent pages")])
    for theirs in cards.between(db, since, until):
        offers: list[tuple[StoredCard, set[str]]] = []
        period = (patients.family(db, theirs[0].patient), theirs[0].at, theirs[-1].at)
        signed, answers = signings.read(db, *period), other_answers.read(db, *period)
        for card in theirs:
            unit = card.snapshot.unit or NO_UNIT
            if card.topic not in KINDS:
                found.by_unit[unit]["notices"] += 1
                continue
            found.by_week[monday(card.at, zone)][unit] += 1
            kinds = [KINDS[card.topic], "cards", "alerts", *["silent"] * card.silent]
            found.by_unit[unit].update(kinds)
            codes = (
                c
                for s in signings.following(signed, card.user_id, card.at)
                for c in s.event.drafted
            )
            taken = signings.order_keys(codes, catalogue) & set(card.orders.values())
            elsewhere = other_answers.following(answers, card.at)
            chosen = set() if card.silent else _count_response(db, found, card, taken, elsewhere)
            offers.append((card, chosen))
        _count_tests(db, found, offers, catalogue.orders)
    return found


def _count_response(
    db: Connection,
    found: AlertCounts,
    card: StoredCard,
    signed: set[str],
    elsewhere: other_answers.OtherAnswer | None,
) -> set[str]:
    """Counts the last response to a card, and returns its orders that were accepted or signed."""
    answers = cards.responses(db, card.uuid)
    outcome = wording.outcome(answers[-1].outcome, answers[-1].reason) if answers else "none"
    reason = answers[-1].reason if answers else None
    if not answers and elsewhere and (answer := elsewhere.event.answer):
        outcome, reason = "overridden" if answer.snoozes else "answered", answer.display
    if outcome == "answered" or (signed and outcome == "none"):
        outcome = "accepted"
    found.responses[KINDS[card.topic]][outcome] += 1
    if outcome == "overridden":
        found.reasons[reason or "No reason given"] += 1
    return signed.union(*(answer.orders for answer in answers))


def _count_tests(
    db: Connection,
    found: AlertCounts,
    offers: list[tuple[StoredCard, set[str]]],
    orders: Mapping[str, SiteOrder],
) -> None:
    """Counts the tests on one patient's cards as suggested, accepted and resulted.

    A test that is offered again within `RESULT_HOURS` still counts as one suggestion.
    """
    began: dict[tuple[str, bool], datetime] = {}
    taken: set[tuple[str, datetime]] = set()
    for card, accepted in offers:
        for key in card.orders.values():
            order = orders.get(key)
            counts = found.tests[order.label if order else key, card.silent]
            first = began.get((key, card.silent))
            if first is None or card.at - first > _RESULT_WITHIN:
                first = began[key, card.silent] = card.at
                counts["suggested"] += 1
                if order and order.markers:
                    counts["traced"] += 1
                    counts["resulted"] += _was_resulted(db, card, order.markers)
            if key in accepted and (key, first) not in taken:
                taken.add((key, first))
                counts["accepted"] += 1


def _was_resulted(db: Connection, card: StoredCard, variables: frozenset[str]) -> bool:
    patient = patients.survivor_of(db, card.patient)
    # EHRs time a specimen only to the minute, so look from the start of the card's minute.
    since = card.at.replace(second=0, microsecond=0) - timedelta(microseconds=1)
    later = readings.values(db, patient.key, patient.revision, since, card.at + _RESULT_WITHIN)
    return any(reading.variable in variables for reading in later)
