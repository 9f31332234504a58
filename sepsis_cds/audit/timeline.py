"""One patient's timeline: what was known and when, and why each card was or was not shown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from heapq import merge
from itertools import groupby
from math import inf
from operator import attrgetter

from sqlalchemy import Connection

from cds_hooks.config import Override
from sepsis_cds.audit import wording
from sepsis_cds.audit.cited import snooze_row
from sepsis_cds.audit.coverage import NO_SCORE, Coverage
from sepsis_cds.store import audit_records, patients, readings
from sepsis_cds.store.assessments import AssessmentKind
from sepsis_cds.store.audit_records import ABOUT_NO_PATIENT, about, after, between, of_kind
from sepsis_cds.store.columns import MICROSECOND
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, Sealed, events, records
from sepsis_engine import HOUR
from sepsis_engine.units import folded

GAP, VALUES, REFUSED = "gap", "values", "refused"

# A new patient waits a moment for the first poll.
_SHORTEST_GAP = timedelta(minutes=5)


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime
    kind: str
    """A kind of record, or GAP, VALUES or REFUSED."""
    text: str
    seq: int | None = None
    user_id: str | None = None
    card: str | None = None


def timeline(
    db: Connection, patient_key: int, since: datetime | None, until: datetime | None, zone: tzinfo
) -> list[TimelineEntry]:
    """Oldest first. Gaps and snoozes that began before `since` are included if they outlast it."""
    keys = patients.family(db, patient_key)
    own = list(records.read(db, about(keys)))
    if not own:
        return []

    def within(line: TimelineEntry) -> bool:
        return (since is None or since <= line.at) and (until is None or line.at < until)

    batches = {
        (r.patient, r.event.revision): r.seq for r in records.only(events.ReadingsStored, own)
    }
    lines = [line for key in keys for line in _arrivals(db, key, batches, zone) if within(line)]
    answered = {record.card for record in own if record.kind == events.FeedbackReceived.KIND}
    ids = {key: patients.get(db, key).id for key in keys}
    # A merge is recorded under both records.
    echoes = {
        r.seq
        for r in records.only(events.RecordsMerged, own)
        if r.event.former == ids[r.patient or 0]
    }
    told = (
        _line(r, zone, answered)
        for r in own
        if r.kind != events.ReadingsStored.KIND and r.seq not in echoes
    )
    lines += filter(within, told)
    lines += filter(within, _ward_views(db, keys, own, since, until, zone))
    lasting = [*_gaps(db, own, zone), *_about_the_service(db, own, zone), *_snoozes(own, zone)]
    lines += (
        line
        for line, end in lasting
        if (since is None or since < end or since <= line.at) and (until is None or line.at < until)
    )
    former = {r.seq: ids[r.patient] for r in own if r.patient and r.patient != keys[0]}
    return [
        replace(line, text=f"{line.text} (Under the former record {former[line.seq]}.)")
        if line.seq in former
        else line
        for line in sorted(dict.fromkeys(lines), key=lambda line: (line.at, line.seq or inf))
    ]


def _line(record: Sealed[Event], zone: tzinfo, answered: set[str | None]) -> TimelineEntry:
    event, text = record.event, wording.describe(record, zone)
    at = record.at
    if isinstance(event, events.AssessmentMade) and event.kind is AssessmentKind.BACKFILL:
        at = event.at
    if isinstance(event, events.HookAnswered) and event.shown and record.card not in answered:
        text += " No response was recorded."
    return TimelineEntry(at, record.kind, text, record.seq, record.user_id, record.card)


_Lasting = Iterator[tuple[TimelineEntry, datetime]]
"""Lines, each with the time until which it mattered."""


def _gaps(db: Connection, own: Sequence[Sealed[Event]], zone: tzinfo) -> _Lasting:
    downtime = records.read_kind(events.DowntimeEnded, db, ABOUT_NO_PATIENT, after(own[0].seq))
    through = records.pruned_through(db)
    whole = (r for r in merge(own, downtime, key=attrgetter("seq")) if r.seq > through)
    coverage = Coverage()
    spans = [span for record in whole for span in coverage.feed(record)]
    spans += coverage.finish(audit_records.end(db))
    for span in spans:
        if span.state == NO_SCORE and span.end - span.start >= _SHORTEST_GAP:
            why = _why_no_score(db, span.start, span.unit)
            text = f"There was no current score until {wording.when(span.end, zone)}{why}."
            yield TimelineEntry(span.start, GAP, text), span.end


def _why_no_score(db: Connection, at: datetime, unit: str | None) -> str:
    if (config := records.config_before(db, at + MICROSECOND)) is None:
        return ""
    settings = config["settings"]
    own = (u["mode"] for name, u in settings["units"].items() if folded(name) == folded(unit or ""))
    off = (next(own, None) or settings["mode"]) == "off"
    return ", because the unit was excluded from monitoring" if off else ""


def _snoozes(own: Sequence[Sealed[Event]], zone: tzinfo) -> _Lasting:
    """Newest first, so that whatever ended a snooze early is already known."""
    ended: list[datetime] = []
    for record in reversed(own):
        if row := snooze_row(record):
            if row.reason == Override.RESUME:
                ended = [row.start]
            else:
                yield _line(record, zone, set()), min([row.until, *ended])


def _about_the_service(db: Connection, own: Sequence[Sealed[Event]], zone: tzinfo) -> _Lasting:
    """Downtime and changes while we knew the patient, and any pruning of their records."""
    first, last = own[0].at, _last_news(db, own)
    kinds = of_kind(events.DowntimeEnded.KIND, events.SettingsChanged.KIND)
    for record in records.read(db, ABOUT_NO_PATIENT, kinds, *between(first, None)):
        down = record.event.since if isinstance(record.event, events.DowntimeEnded) else None
        if (began := down or record.at) <= last:
            text = wording.describe(record, zone)
            yield TimelineEntry(began, GAP if down else record.kind, text, record.seq), record.at
    pruned = records.last_pruning(db)
    if pruned and own[0].seq <= pruned.event.through:
        text = wording.describe(pruned, zone)
        yield TimelineEntry(first, pruned.kind, text, pruned.seq), pruned.event.before


def _last_news(db: Connection, own: Sequence[Sealed[Event]]) -> datetime:
    """When the patient last left or, if they have not, the end of the trail."""
    keys = {record.patient for record in own if record.patient}
    if any(patients.get(db, key).encounter for key in keys):
        return audit_records.end(db)
    return max((r.at for r in own if r.kind != events.DataViewed.KIND), default=own[0].at)


def _ward_views(
    db: Connection,
    keys: Sequence[int],
    own: Sequence[Sealed[Event]],
    since: datetime | None,
    until: datetime | None,
    zone: tzinfo,
) -> Iterator[TimelineEntry]:
    """A ward list refreshes itself, so each viewer is named at most once an hour."""
    stay = [*between(own[0].at, _last_news(db, own) + MICROSECOND), *between(since, until)]
    seen: dict[str | None, datetime] = {}
    for record in records.read_kind(events.DataViewed, db, ABOUT_NO_PATIENT, *stay):
        lately = record.user_id in seen and record.at - seen[record.user_id] < HOUR
        if not lately and not set(keys).isdisjoint(record.event.patients):
            seen[record.user_id] = record.at
            yield _line(record, zone, set())


def _arrivals(
    db: Connection, key: int, batches: Mapping[tuple[int | None, int], int], zone: tzinfo
) -> Iterator[TimelineEntry]:
    """One line for the values that were taken together and reached us together."""
    history = readings.history(db, key)
    held: dict[tuple[str, str], ReadingVersion] = {}
    for (revision, learned), batch in groupby(history, lambda each: (each[0], each[1].learned)):
        seq = batches.get((key, revision))
        values: dict[datetime, list[str]] = {}
        for _, version in batch:
            before = held.get((version.observation, version.variable))
            held[version.observation, version.variable] = version
            had = before if before and before.value is not None else None
            if version.value is None:
                what = f"{wording.value(had or version)}, taken {wording.when(version.time, zone)},"
                yield TimelineEntry(
                    learned, REFUSED, f"{what} {wording.why_refused(version, bool(had))}.", seq
                )
            else:
                corrected = had and had.value != version.value
                was = f" (corrected from {had.value:g})" if had and corrected else ""
                values.setdefault(version.time, []).append(wording.value(version) + was)
        for taken, named in sorted(values.items()):
            text = f"Values taken {wording.when(taken, zone)} reached us: {', '.join(named)}."
            yield TimelineEntry(learned, VALUES, text, seq)
