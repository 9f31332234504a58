"""Builds the audit timeline: what was known and when, what was shown, and who answered."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from itertools import chain

from sqlalchemy import Connection

from cds_hooks.config import LONGEST_SNOOZE, REST_OF_STAY
from sepsis_cds.audit import arrivals, gaps, other_answers, signings, wording
from sepsis_cds.audit.coverage import Downtime, downtime
from sepsis_cds.audit.entries import GAP, OPEN, VALUES, TimelineEntry
from sepsis_cds.audit.recommendation import recommendation
from sepsis_cds.audit.selection import SHOWN, Selection, users_named
from sepsis_cds.store import audit_records, patients, staff
from sepsis_cds.store.assessments import LONGEST_BACKFILL, AssessmentKind
from sepsis_cds.store.audit_records import (
    ABOUT_NO_PATIENT,
    STUB,
    WITH_A_CARD,
    about,
    between,
    by_user,
    of_kind,
)
from sepsis_cds.store.columns import MICROSECOND
from sepsis_cds.trail import Event, Sealed, events, records

_AUTOMATIC_KINDS = (
    events.AssessmentMade.KIND,
    events.ReadingsStored.KIND,
    events.WriteBackUpdated.KIND,
)

_Own = Sequence[Sealed[Event]]


def timeline(db: Connection, selection: Selection, zone: tzinfo) -> Iterator[TimelineEntry]:
    """Yields the timeline entries that a selection asks for.

    One patient's entries come oldest first. If no patient is selected, the service's own entries
    come first, followed by each patient's in turn.
    """
    story = _TimelineBuilder(db, selection, zone)
    if selection.patient:
        return iter(story.of_patient(patients.family(db, selection.patient)))
    each_patient = chain.from_iterable(map(story.of_patient, story.families()))
    return chain(story.of_the_service(), each_patient)


def patients_in(db: Connection, selection: Selection) -> list[int]:
    """Returns the patient keys in a timeline, or nothing if the selection names one patient."""
    if selection.patient:
        return []
    if selection.user_id or selection.cards_only or selection.show != "all":
        keys = {entry.patient for entry in timeline(db, selection, UTC)}
        return sorted(filter(None, keys))
    return [family[0] for family in _TimelineBuilder(db, selection, UTC).families()]


class _TimelineBuilder:
    def __init__(self, db: Connection, selection: Selection, zone: tzinfo) -> None:
        self._db, self._selection, self._zone = db, selection, zone
        self._names = staff.all_names(db)
        self._users = users_named(db, selection.user_id) if selection.user_id else None
        self._found = recommendation(db, selection.card) if selection.card else None
        # Scores, values and gaps are slow to build, and a selection of what people did can skip
        # them.
        self._only_user_actions = bool(
            selection.user_id or selection.card or selection.cards_only or selection.show == "views"
        )

    @cached_property
    def _downtime(self) -> Downtime:
        return downtime(self._db)

    @cached_property
    def _end(self) -> datetime:
        return audit_records.end(self._db)

    def of_the_service(self) -> Iterator[TimelineEntry]:
        chosen = self._selection
        own = [
            ABOUT_NO_PATIENT,
            ~of_kind(STUB, events.MonitoringChanged.KIND),
            *between(chosen.since, chosen.until),
        ]
        own += [by_user(*self._users)] if self._users else []
        down = records.read_kind(events.DowntimeEnded, self._db, ABOUT_NO_PATIENT)
        return filter(self._is_wanted, map(self._entry, chain(down, records.read(self._db, *own))))

    def families(self) -> Iterator[list[int]]:
        """Yields the keys, merged ones included, of each patient who may appear in the period."""
        chosen, db = self._selection, self._db
        since = chosen.since and chosen.since - LONGEST_SNOOZE
        until = chosen.until and chosen.until + LONGEST_BACKFILL
        if self._only_user_actions:
            whose = [by_user(*self._users)] if self._users else [WITH_A_CARD] * chosen.cards_only
            keys = audit_records.patients_between(db, None, None, *whose, *between(since, until))
        else:
            keys = audit_records.patients_between(db, since, until) | {
                p.key for p in patients.tracked(db)
            }
        for key in sorted({patients.family(db, key)[0] for key in keys}):
            yield patients.family(db, key)

    def of_patient(self, keys: list[int]) -> list[TimelineEntry]:
        db, chosen = self._db, self._selection
        own = list(
            records.read(db, about(keys), *[~of_kind(*_AUTOMATIC_KINDS)] * self._only_user_actions)
        )
        if not own:
            return []
        ids = {key: patients.get(db, key).id for key in keys}
        found = list(self._recorded(own, ids))
        if self._found:
            found += arrivals.inputs(self._found, self._zone)
        if not self._only_user_actions:
            found += (each for key in keys for each in arrivals.arrivals(db, key, own, self._zone))
            found += gaps.unscored(db, own, self._downtime, self._end, self._zone)
            found += gaps.unseen_warnings(own, self._zone)
        if chosen.patient and not (chosen.card or chosen.cards_only):
            found += self._of_the_service_meanwhile(keys, own)
        return [
            replace(each, text=f"{each.text} (Under the former record {ids[each.patient]}.)")
            if each.patient and each.patient != keys[0]
            else each
            for each in sorted(filter(self._is_wanted, found), key=lambda entry: entry.place)
        ]

    def _is_wanted(self, entry: TimelineEntry) -> bool:
        chosen, kinds = self._selection, SHOWN[self._selection.show]
        return (
            entry.falls_in(chosen.since, chosen.until)
            and (kinds is None or entry.kind in kinds)
            and (chosen.values or entry.kind != VALUES)
            and (self._users is None or entry.user_id in self._users)
            and (entry.card is not None or not chosen.cards_only)
            and (
                not chosen.card
                or (self._found is not None and entry.card == self._found.record.card)
            )
        )

    def _recorded(self, own: _Own, ids: dict[int, str]) -> Iterator[TimelineEntry]:
        """Yields the entries for one patient's records, newest first.

        In that order, whatever ended a snooze early or followed a card is known before it is
        needed.
        """
        signed, resumed = signings.among(own), list[datetime]()
        answers = other_answers.among(own)
        responses: dict[str | None, list[Sealed[Event]]] = {}
        for record in reversed(own):
            event = record.event
            # A merge is recorded under both records.
            echo = (
                isinstance(event, events.RecordsMerged) and event.former == ids[record.patient or 0]
            )
            if isinstance(event, events.ReadingsStored) or (echo and self._selection.patient):
                continue
            entry = self._entry(record)
            match event:
                case events.SnoozeChanged(until=datetime() as until):
                    ends = OPEN if until == REST_OF_STAY else until
                    entry = replace(entry, until=min([ends, *resumed]))
                case events.SnoozeChanged(start=start):
                    resumed = [start]
                case events.PatientMoved(event="left"):
                    resumed = [record.at]
            later = responses.setdefault(record.card, []) if record.card else []
            yield self._with_what_followed(entry, record, later, signed, answers)
            # An auditor's view of a card is recorded under its id too, and answers nothing.
            if not isinstance(event, events.DataViewed):
                later.insert(0, record)

    def _with_what_followed(
        self,
        entry: TimelineEntry,
        record: Sealed[Event],
        later: _Own,
        signed: Sequence[signings.Signing],
        answers: Sequence[other_answers.OtherAnswer],
    ) -> TimelineEntry:
        event, text, then = record.event, entry.text, list[str]()
        if isinstance(event, events.HookAnswered) and event.shown:
            orders = signings.names_following(signed, record.user_id, record.at)
            then = [f"signed: {', '.join(orders)}"] if orders else []
            if others := [name for name in orders if name not in signings.names(event)]:
                text += f" They then went to sign: {', '.join(others)}."
            if not later and (answer := other_answers.following(answers, record.at)):
                said = other_answers.described([answer], record.at, self._names, self._zone)
                text += f" {said[0]}"
                then.append(f"{answer.event.event} {wording.VIAS[answer.event.via or '']}")
            elif not (orders or later):
                text += " No response was recorded."
        elif isinstance(event, events.HookAnswered) and (orders := signings.names(event)):
            then = [f"signed: {', '.join(orders)}"]
        elif isinstance(event, events.FeedbackReceived):
            began = (r for r in records.only(events.SnoozeChanged, later[:3]) if r.at == record.at)
            then = [wording.action(each.event, self._zone) for each in began]
        return replace(entry, text=text, action="; ".join(filter(None, (entry.action, *then))))

    def _entry(self, record: Sealed[Event]) -> TimelineEntry:
        event = record.event
        text = wording.describe(record, self._zone, wording.who(record.user_id, self._names))
        entry = TimelineEntry(
            record.at,
            record.kind,
            text,
            record.patient,
            record,
            action=wording.action(event, self._zone),
        )
        if isinstance(event, events.AssessmentMade) and event.kind is AssessmentKind.BACKFILL:
            return replace(entry, at=event.at)
        if isinstance(event, events.DowntimeEnded):
            return replace(entry, at=event.since, kind=GAP, until=record.at)
        return entry

    def _of_the_service_meanwhile(self, keys: list[int], own: _Own) -> Iterable[TimelineEntry]:
        """Yields the entries about the service that concern this patient.

        These are downtime and changes of settings while the patient was known, views of lists that
        showed the patient, and any pruning of their records.
        """
        db, chosen, first = self._db, self._selection, own[0].at
        staying = any(patients.get(db, key).encounter for key in keys)
        last = (
            self._end
            if staying
            else max((r.at for r in own if r.kind != events.DataViewed.KIND), default=first)
        )
        yield from (
            self._entry(d) for d in self._downtime if first <= d.at and d.event.since <= last
        )
        during = (ABOUT_NO_PATIENT, *between(first, None), *between(chosen.since, chosen.until))
        yield from map(
            self._entry,
            records.read_kind(
                events.SettingsChanged, db, *during, *between(None, last + MICROSECOND)
            ),
        )
        for view in records.read_kind(
            events.DataViewed, db, *during, audit_records.listing_any(keys)
        ):
            if not set(keys).isdisjoint(view.event.patients):
                yield self._entry(view)
        pruned = records.last_pruning(db)
        if pruned and own[0].seq <= pruned.event.through:
            yield replace(self._entry(pruned), at=first, until=pruned.event.before)
