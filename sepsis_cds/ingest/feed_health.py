"""Whether the HL7 v2 feed can stand in for polls. It must be live, and have proved whole."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self, get_args

from sqlalchemy import Connection

from fhir_adapter.results import is_from_feed
from sepsis_cds.config.feed import FeedSettings, Stream
from sepsis_cds.store import PatientState, feed_counts, inbox, patients
from sepsis_cds.store.feed_counts import DayCount
from sepsis_cds.store.inbox import KEPT
from sepsis_cds.store.readings import ReadingVersion
from sepsis_engine import HOUR, READABLE

ESSENTIAL = (
    *("heart_rate", "resp_rate", "temperature", "spo2", "sys_bp"),
    *("lactate", "wbc", "creatinine", "platelets"),
)
POLLED_AFTER_A_MISS = 6 * HOUR

_MISSES_COUNT_FOR = timedelta(days=2)
_FEWEST_MISSES, _SHARE_OF_MISSES = 3, 0.05
_IN_FLIGHT = timedelta(minutes=2)
_BETWEEN_VITALS = 9 * HOUR
_POLLED_AFTER_A_LOSS, _SEARCH_TAKES = HOUR / 2, timedelta(seconds=30)
_REGULAR, _GAPS_OF_SILENCE = 20, 7


def stream_of(variable: str) -> Stream:
    return "vitals" if READABLE[variable].bedside else "labs"


@dataclass(frozen=True)
class FeedHealth:
    settings: FeedSettings
    now: datetime
    through: Mapping[str, datetime]
    """When each stream's newest message was sent. A backlog is as bad as silence."""
    ever_carried: frozenset[str]
    carried: Counter[str]
    too_old: Counter[str]
    missed: Counter[str]
    """Values that only a poll found. These three count today and yesterday."""
    unknown_units: Counter[str]
    silent_senders: Mapping[str, datetime]
    """As `stream|sender`, with its newest message's time. One lab can hide another's silence."""
    is_losing: bool

    @classmethod
    def read(cls, db: Connection, settings: FeedSettings | None, now: datetime) -> Self | None:
        if settings is None:
            return None
        days = feed_counts.since(db, now - KEPT)
        counts: dict[str, Counter[str]] = {what: Counter() for what in get_args(feed_counts.What)}
        for each in (each for each in days if now - each.day < _MISSES_COUNT_FOR):
            counts[each.what][each.name] += each.times
        streams = (
            each for each in days if each.what == "stream" and each.latest < now + _IN_FLIGHT
        )
        return cls(
            settings,
            now,
            through={each.name: each.latest for each in sorted(streams)},
            ever_carried=frozenset(each.name for each in days if each.what == "carried"),
            carried=counts["carried"],
            too_old=counts["too_old"],
            missed=counts["missed"],
            unknown_units=counts["unknown_unit"],
            silent_senders=_silent_senders(days, settings, now),
            is_losing=inbox.has_lost_results(db, now - _POLLED_AFTER_A_LOSS, now - _SEARCH_TAKES),
        )

    @property
    def silent(self) -> list[Stream]:
        return [stream for stream in self.settings.carries if not self._is_live(stream)]

    @cached_property
    def lacking(self) -> list[str]:
        """The variables for which polling must go on."""
        unseen = (name for name in ESSENTIAL if name not in self.ever_carried)
        often_missed = (
            name
            for name, times in sorted(self.missed.items())
            if times >= _FEWEST_MISSES and times > _SHARE_OF_MISSES * self.carried[name]
        )
        return [name for name in dict.fromkeys([*unseen, *often_missed]) if self._is_expected(name)]

    @property
    def keeps_census(self) -> bool:
        return self._is_live("adt")

    @property
    def stands_in(self) -> bool:
        return (
            self._is_live("vitals")
            and self._is_live("labs")
            and not (self.lacking or self.is_losing)
        )

    def covers(self, patient: PatientState) -> bool:
        """It has also proved that it carries this patient's unit, and knows who they are."""
        now, heard = self.now, patient.vitals_heard
        return bool(
            self.stands_in
            and (heard and abs(now - heard) < _BETWEEN_VITALS)
            and not (patient.poll_until and now < patient.poll_until)
            and not (patient.poll_error or patient.unlisted_since or patient.is_ahead_of_fhir)
        )

    def note_misses(
        self, db: Connection, polled: Iterable[tuple[PatientState, list[ReadingVersion]]]
    ) -> None:
        """Each patient as they were before the poll, and locked, with what it added."""
        missed = [(p.key, v.variable) for p, new in polled for v in new if self._is_missed(p, v)]
        feed_counts.add(db, (("missed", name, self.now) for _, name in missed), self.now)
        until = {"poll_until": self.now + POLLED_AFTER_A_MISS}
        patients.change_all(db, {key: until for key, _ in missed})

    def _is_missed(self, patient: PatientState, version: ReadingVersion) -> bool:
        issued, through = (
            version.issued or version.time,
            self.through.get(stream_of(version.variable)),
        )
        return bool(
            version.value is not None
            and not is_from_feed(version.observation)
            and self._is_expected(version.variable)
            and patient.vitals_heard
            and (patient.polled and through and patient.polled < issued < through - _IN_FLIGHT)
        )

    def _is_expected(self, variable: str) -> bool:
        own, settings = READABLE[variable], self.settings
        waits = own.labels_only or (own.part_of or variable) in settings.may_lag
        return stream_of(variable) in settings.carries and not waits

    def _is_live(self, stream: Stream) -> bool:
        through = self.through.get(stream)
        recent = through is not None and self.now - through <= self.settings.silence
        one_is_silent = any(name.startswith(f"{stream}|") for name in self.silent_senders)
        return recent and stream in self.settings.carries and not one_is_silent


def _silent_senders(
    days: Sequence[DayCount], settings: FeedSettings, now: datetime
) -> dict[str, datetime]:
    """A small sender's pause means little, so each is judged by its own usual gap."""
    by_sender = defaultdict(list)
    for each in days:
        if each.what == "sender" and now - each.day < _MISSES_COUNT_FOR:
            by_sender[each.name].append(each)
    silent = {}
    for name, own in by_sender.items():
        messages, latest = sum(day.times for day in own), max(own).latest
        usual_gap = (latest - min(own).day) / messages
        allowed = max(settings.silence, min(_GAPS_OF_SILENCE * usual_gap, HOUR))
        if messages >= _REGULAR and now - latest > allowed:
            silent[name] = latest
    return silent
