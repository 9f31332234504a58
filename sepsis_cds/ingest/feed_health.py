"""Whether the HL7 v2 feed is live, and whether polls find anything that it has not brought."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from sqlalchemy import Connection

from fhir_adapter.results import is_from_feed
from sepsis_cds.config.feed import FeedSettings, Stream
from sepsis_cds.store import PatientState, feed_counts
from sepsis_cds.store.feed_counts import DayCount, What
from sepsis_cds.store.inbox import KEPT
from sepsis_cds.store.readings import ReadingVersion
from sepsis_engine import HOUR, READABLE

_TWO_DAYS = timedelta(days=2)
_MISS_COUNTS_FOR = 6 * HOUR
_IN_FLIGHT = timedelta(minutes=2)
_REGULAR, _GAPS_OF_SILENCE = 20, 7


def stream_of(variable: str) -> Stream:
    return "vitals" if READABLE[variable].bedside else "labs"


@dataclass(frozen=True)
class FeedHealth:
    settings: FeedSettings
    now: datetime
    days: Sequence[DayCount]

    @classmethod
    def read(cls, db: Connection, settings: FeedSettings | None, now: datetime) -> Self | None:
        return cls(settings, now, sorted(feed_counts.since(db, now - KEPT))) if settings else None

    @property
    def is_healthy(self) -> bool:
        """Whether the feed carries vitals and labs, is not silent, and has missed nothing lately.

        While it is healthy, well patients are polled less often.
        """
        carries_all = {"vitals", "labs"} <= set(self.settings.carries)
        return carries_all and not (self.silent or self.lately("missed"))

    @property
    def through(self) -> Mapping[str, datetime]:
        """When each stream's newest message was sent.

        The time of sending is used, not that of arrival, because a backlog is as bad as silence.
        """
        streams = (each for each in self.days if each.what == "stream")
        return {each.name: each.latest for each in streams if each.latest < self.now + _IN_FLIGHT}

    @property
    def silent(self) -> list[Stream]:
        live = {name for name, at in self.through.items() if self.now - at <= self.settings.silence}
        live -= {name.partition("|")[0] for name in self.silent_senders}
        return [stream for stream in self.settings.carries if stream not in live]

    @property
    def silent_senders(self) -> dict[str, datetime]:
        """The senders that have gone silent, as `stream|sender`, with their last message's time.

        Senders are judged one by one, because one lab's messages can mask another's silence. A
        small sender's pause means little, so each is judged by its usual gap on its last days.
        """
        by_sender, silent = defaultdict(list), {}
        for each in (each for each in self.days if each.what == "sender"):
            if each.name.partition("|")[2] not in self.settings.retired_senders:
                by_sender[each.name].append(each)
        for name, own in by_sender.items():
            last = [each for each in own if own[-1].day - each.day < _TWO_DAYS]
            messages, latest = sum(each.times for each in last), last[-1].latest
            usual_gap = (latest - last[0].day) / messages
            allowed = max(self.settings.silence, min(_GAPS_OF_SILENCE * usual_gap, HOUR))
            if messages >= _REGULAR and self.now - latest > allowed:
                silent[name] = latest
        return silent

    def counted(self, what: What) -> Counter[str]:
        """Returns the counts of this kind for today and yesterday together, by name."""
        counts: Counter[str] = Counter()
        for each in self.days:
            if each.what == what and self.now - each.day < _TWO_DAYS:
                counts[each.name] += each.times
        return counts

    def lately(self, what: What) -> list[str]:
        """Returns the variables or units with a value that the feed missed in the last 6 hours."""
        recent = (each for each in self.days if abs(self.now - each.latest) < _MISS_COUNTS_FOR)
        return sorted({each.name for each in recent if each.what == what})


def misses(
    feed: FeedSettings, patient: PatientState, added: Sequence[ReadingVersion], now: datetime
) -> Iterator[feed_counts.Seen]:
    """Yields counts of the values that the feed missed.

    A value was missed if a poll found it first, although the feed had had time to bring it.
    """
    since = patient.reads.polled
    for version in added:
        if (
            version.value is not None
            and not (is_from_feed(version.observation) or READABLE[version.variable].labels_only)
            and stream_of(version.variable) in feed.carries
            and (since and since < version.known < now - _IN_FLIGHT)
        ):
            yield from (("missed", version.variable, now), ("missed_on", patient.unit or "", now))
