"""One patient's story: what we knew, when we knew it, and why a card did or did not leave."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from heapq import merge
from itertools import groupby
from math import inf

from sqlalchemy import Connection, select

from cds_hooks.config import Override
from engine.clock import HOUR
from sepsis_cds.audit import trail, wording
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.cited import snooze_row
from sepsis_cds.audit.coverage import NO_SCORE, Coverage
from sepsis_cds.audit.trail import Sealed, column
from sepsis_cds.settings import folded
from sepsis_cds.store import patients
from sepsis_cds.store.readings import Version
from sepsis_cds.store.schema import readings

GAP, VALUES, REFUSED = "gap", "values", "refused"

# A new patient waits a moment for the first poll.
_SHORTEST_GAP = timedelta(minutes=5)


@dataclass(frozen=True)
class Line:
    at: datetime
    kind: str
    """An Event, or GAP, VALUES or REFUSED."""
    text: str
    seq: int | None = None
    user_id: str | None = None
    card: str | None = None
    assessment: int | None = None


def timeline(
    db: Connection, patient_key: int, since: datetime | None, until: datetime | None, zone: tzinfo
) -> list[Line]:
    """Oldest first. Gaps and snoozes that began before `since` are included if they outlast it."""
    keys = trail.family(db, patient_key)
    own = list(trail.records(db, column.patient.in_(keys)))
    if not own:
        return []

    def within(line: Line) -> bool:
        return (since is None or since <= line.at) and (until is None or line.at < until)

    batches = {(r.patient, r.facts["revision"]): r.seq for r in own if r.kind == Event.READINGS}
    lines = [line for key in keys for line in _arrivals(db, key, batches, zone) if within(line)]
    answered = {record.card for record in own if record.kind == Event.FEEDBACK}
    ids = {key: patients.get(db, key).id for key in keys}
    # A merge is recorded under both records.
    echoes = {r.seq for r in own if r.patient and r.facts.get("from") == ids[r.patient]}
    told = (
        _line(r, zone, answered) for r in own if r.kind != Event.READINGS and r.seq not in echoes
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


def _line(record: Sealed, zone: tzinfo, answered: set[str | None]) -> Line:
    facts, text = record.facts, wording.describe(record, zone)
    if record.kind == Event.ASSESSMENT:
        at = record.moment("at") if facts["kind"] == "backfill" else record.at
        return Line(at, record.kind, text, record.seq, assessment=facts["id"])
    if facts.get("shown") and record.card not in answered:
        text += " No response was recorded."
    cited = facts.get("assessment")
    return Line(record.at, record.kind, text, record.seq, record.user_id, record.card, cited)


_Lasting = Iterator[tuple[Line, datetime]]
"""Lines, each with the time until which it mattered."""


def _gaps(db: Connection, own: Sequence[Sealed], zone: tzinfo) -> _Lasting:
    pruned = trail.last_pruning(db)
    downtime = trail.records(db, trail.general(Event.MONITORING), column.seq > own[0].seq)
    in_order = merge(own, downtime, key=lambda record: record.seq)
    whole = (r for r in in_order if pruned is None or r.seq > pruned.facts["through"])
    coverage = Coverage()
    spans = [span for record in whole for span in coverage.feed(record)]
    spans += coverage.finish(trail.end(db))
    for span in spans:
        if span.state == NO_SCORE and span.end - span.start >= _SHORTEST_GAP:
            why = _why_no_score(db, span.start, span.unit)
            text = f"No current score stood until {wording.when(span.end, zone)}{why}."
            yield Line(span.start, GAP, text), span.end


def _why_no_score(db: Connection, at: datetime, unit: str | None) -> str:
    change = trail.newest(db, trail.general(Event.CHANGE), column.at <= at)
    if change is None:
        return ""
    settings = trail.config(db, change.facts["config"])["settings"]
    own = (u["mode"] for name, u in settings["units"].items() if folded(name) == folded(unit or ""))
    off = (next(own, None) or settings["mode"]) == "off"
    return ", because the unit was excluded from monitoring" if off else ""


def _snoozes(own: Sequence[Sealed], zone: tzinfo) -> _Lasting:
    """Newest first, so that whatever ended a snooze early is already known."""
    ended: list[datetime] = []
    for record in reversed(own):
        if row := snooze_row(record):
            if row["reason"] == Override.RESUME:
                ended = [row["start"]]
            else:
                yield _line(record, zone, set()), min([row["until"], *ended])


def _about_the_service(db: Connection, own: Sequence[Sealed], zone: tzinfo) -> _Lasting:
    """Downtime and changes while we knew the patient, and any pruning of their records."""
    first, last = own[0].at, _last_news(db, own)
    during = (trail.general(Event.MONITORING, Event.CHANGE), column.at >= first)
    for record in trail.records(db, *during):
        down = record.kind == Event.MONITORING
        began = record.moment("since") if down else record.at
        if began <= last:
            text = wording.describe(record, zone)
            yield Line(began, GAP if down else record.kind, text, record.seq), record.at
    pruned = trail.last_pruning(db)
    if pruned and own[0].seq <= pruned.facts["through"]:
        text = wording.describe(pruned, zone)
        yield Line(first, pruned.kind, text, pruned.seq), pruned.moment("before")


def _last_news(db: Connection, own: Sequence[Sealed]) -> datetime:
    """When the patient last left or, if they have not, the end of the trail."""
    keys = {record.patient for record in own if record.patient}
    if any(patients.get(db, key).encounter for key in keys):
        return trail.end(db)
    return max((r.at for r in own if r.kind != Event.VIEW), default=own[0].at)


def _ward_views(
    db: Connection,
    keys: Sequence[int],
    own: Sequence[Sealed],
    since: datetime | None,
    until: datetime | None,
    zone: tzinfo,
) -> Iterator[Line]:
    """A ward list refreshes itself, so each viewer is named at most once an hour."""
    stay = column.at.between(own[0].at, _last_news(db, own))
    seen: dict[str | None, datetime] = {}
    for record in trail.records(db, trail.general(Event.VIEW), stay, *trail.between(since, until)):
        lately = record.user_id in seen and record.at - seen[record.user_id] < HOUR
        if not lately and not set(keys).isdisjoint(record.facts.get("patients", ())):
            seen[record.user_id] = record.at
            yield _line(record, zone, set())


def _arrivals(
    db: Connection, key: int, batches: Mapping[tuple[int | None, int], int], zone: tzinfo
) -> Iterator[Line]:
    """One line for the values that were taken together and reached us together."""
    theirs = select(readings.c.revision, *(readings.c[name] for name in Version._fields))
    rows = db.execute(theirs.where(readings.c.patient == key).order_by(readings.c.id))
    held: dict[tuple[str, str], Version] = {}
    for (revision, learned), batch in groupby(rows, lambda row: (row.revision, row.learned)):
        seq = batches.get((key, revision))
        values: dict[datetime, list[str]] = {}
        for version in (Version._make(row[1:]) for row in batch):
            before = held.get((version.observation, version.variable))
            held[version.observation, version.variable] = version
            had = before if before and before.value is not None else None
            if version.value is None:
                what = f"{wording.value(had or version)}, taken {wording.when(version.time, zone)},"
                yield Line(learned, REFUSED, f"{what} {wording.why_void(version, bool(had))}.", seq)
            else:
                corrected = had and had.value != version.value
                was = f" (corrected from {had.value:g})" if had and corrected else ""
                values.setdefault(version.time, []).append(wording.value(version) + was)
        for taken, named in sorted(values.items()):
            text = f"Values taken {wording.when(taken, zone)} reached us: {', '.join(named)}."
            yield Line(learned, VALUES, text, seq)
