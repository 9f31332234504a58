"""Builds timeline entries for when values arrived and which ones a card was based on."""

from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import count, groupby

from sqlalchemy import Connection

from sepsis_cds.audit import wording
from sepsis_cds.audit.entries import INPUT, REFUSED, VALUES, TimelineEntry
from sepsis_cds.audit.recommendation import Recommendation
from sepsis_cds.ingest.copies import COPY
from sepsis_cds.store import readings
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, Sealed, events, records


def arrivals(
    db: Connection, key: int, own: Sequence[Sealed[Event]], zone: tzinfo
) -> Iterator[TimelineEntry]:
    """Yields timeline entries for the arrival of a patient's readings.

    Values that were measured together and arrived together share an entry. Each refused or
    retracted value has an entry of its own.
    """
    sealed = {
        r.event.revision: r for r in records.only(events.ReadingsStored, own) if r.patient == key
    }
    held: dict[tuple[str, str], ReadingVersion] = {}
    for revision, batch in groupby(readings.history(db, key), lambda each: each[0]):
        record, parts = sealed.get(revision), count()
        values: dict[datetime, list[str]] = {}
        for _, version in batch:
            learned, before = version.learned, held.get((version.observation, version.variable))
            held[version.observation, version.variable] = version
            had = before if before and before.value is not None else None
            if version.refusal == COPY and not had:
                continue  # The value had already arrived by the other route, poll or feed.
            if version.value is None:
                what = f"{wording.value(had or version)}, taken {wording.when(version.time, zone)},"
                text = f"{what} {wording.why_refused(version, bool(had))}."
                yield TimelineEntry(learned, REFUSED, text, key, record, next(parts), value=version)
            else:
                corrected = had and had.value != version.value
                was = f" (corrected from {had.value:g})" if had and corrected else ""
                values.setdefault(version.time, []).append(wording.value(version) + was)
        for taken, named in sorted(values.items()):
            text = f"Values taken {wording.when(taken, zone)} reached us: {', '.join(named)}."
            yield TimelineEntry(learned, VALUES, text, key, record, next(parts))


def inputs(found: Recommendation, zone: tzinfo) -> Iterator[TimelineEntry]:
    """Yields a timeline entry for each reading that a recommendation's assessment saw.

    The entries carry the time of the card, so that filtering by period keeps them with it.
    """
    record = found.record
    for part, version in enumerate(found.readings, 1):
        taken, learned = (wording.when(at, zone) for at in (version.time, version.learned))
        text = (
            f"The assessment saw {wording.value(version)}, taken {taken}, "
            f"which reached us {learned} as {wording.source(version)}."
        )
        yield TimelineEntry(record.at, INPUT, text, record.patient, record, part, value=version)
