"""A patient's recent readings in columns, and a cache that keeps them between assessments.

Reading and sorting a whole window again for each new result would make a patient who is charted
every minute cost ten times as much as one who is charted hourly.
"""

import hashlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from sqlalchemy import Connection

from sepsis_cds.store import PatientState, readings
from sepsis_cds.store.readings import BareVersion, ReadingVersion
from sepsis_engine import HOUR
from sepsis_engine.arrays import Doubles
from sepsis_engine.chart import Chart
from sepsis_engine.readings import CODES

CACHED_BY_MONITOR, CACHED_BY_API = 1_000_000, 100_000
"""The most versions that one process keeps. Each takes about 200 bytes.

A process that only answers calls keeps few, since each poll elsewhere outdates its copy.
"""


class Known(NamedTuple):
    """The values that an assessment may use."""

    chart: Chart
    fingerprint: str
    """The hash of the values that an audit record seals, so that an edited reading is found out."""
    values: int
    """How many values were stored, which leaves out those derived from others."""


def stored_window(db: Connection, patient: int, revision: int, at: datetime, hours: int) -> Known:
    """Reads from the database what was known at a moment, for a patient at a past revision."""
    since = at - hours * HOUR
    stored = readings.bare_versions(db, patient, revision, since, at)
    return RecentReadings.of(since, stored).known_at(at, hours)


def _fingerprint(names: list[str], values_and_times: Doubles) -> str:
    hashed = hashlib.sha256("".join(names).encode())
    hashed.update(np.ascontiguousarray(values_and_times, "<f8").ravel().data)
    return hashed.hexdigest()[:32]


def _name(observation: str, variable: str) -> str:
    return f"{observation}\0{variable}\0"


@dataclass(frozen=True, eq=False)
class RecentReadings:
    """One patient's reading versions that were measured after `since`, held as columns.

    The rows are ordered by name, and then oldest first.
    """

    since: datetime
    name: NDArray[np.object_]
    """The Observation's id and the variable, written as the fingerprint takes them."""
    source: NDArray[np.int64]
    """A hash of the Observation's id."""
    variable: NDArray[np.int8]
    value: Doubles
    """The value, or NaN if the version has none."""
    time: Doubles
    known: Doubles

    @classmethod
    def of(cls, since: datetime, versions: Sequence[BareVersion]) -> Self:
        """Makes the columns from versions in the order in which they were stored."""
        observations, variables, values, times, knowns = (
            list(zip(*versions, strict=True)) or [()] * 5
        )
        names = list(map(_name, observations, variables))
        order = np.array(sorted(range(len(names)), key=names.__getitem__), np.intp)
        time = np.array(times, np.int64) / 1e6
        columns: list[NDArray[Any]] = [
            np.array(names, np.object_),
            np.fromiter(map(hash, observations), np.int64),
            np.fromiter(map(CODES.__getitem__, variables), np.int8),
            np.array(values, np.float64),
            time,
            np.array(knowns, np.int64) / 1e6,
        ]
        order = order[time[order] > since.timestamp()]
        return cls(since, *(column[order] for column in columns))

    def plus(self, versions: Sequence[BareVersion], since: datetime) -> Self:
        """Returns a copy with newer versions added. Rows from before `since` may be dropped."""
        new = self.of(self.since, versions)
        places = self.name.searchsorted(new.name, "right") + np.arange(len(new.name))
        is_old = np.ones(len(self.name) + len(new.name), np.bool_)
        is_old[places] = False
        columns = []
        for held, added in zip(self._columns(), new._columns(), strict=True):
            columns.append(column := np.empty(len(is_old), held.dtype))
            column[is_old], column[places] = held, added
        joined = type(self)(self.since, *columns)
        if since - self.since < HOUR:
            return joined
        kept = joined.time > since.timestamp()
        return type(self)(since, *(column[kept] for column in columns))

    def holding(self, observations: Iterable[str]) -> list[str]:
        """Returns those of the Observations that have a version here."""
        asked = list(observations)
        starts = np.array([f"{each}\0" for each in asked], np.object_)
        found = self.name.take(self.name.searchsorted(starts), mode="clip") if self else ()
        return [o for o, name in zip(asked, found, strict=False) if name.startswith(f"{o}\0")]

    def known_at(self, at: datetime, hours: int) -> Known:
        """Returns the values of the hours up to `at` that were known by then."""
        until = at.timestamp()
        rows = np.flatnonzero((self.time > (at - hours * HOUR).timestamp()) & (self.time <= until))
        source, variable = self.source[rows], self.variable[rows]
        counts = ((self.known <= until) & ~np.isnan(self.value))[rows]
        # Of the versions with one name, only the last counts.
        counts[:-1] &= (source[:-1] != source[1:]) | (variable[:-1] != variable[1:])
        rows = rows[counts]
        name, source, variable, value, time, known = (each[rows] for each in self._columns())
        sealed = _fingerprint(name.tolist(), np.stack((value, time), axis=1))
        return Known(Chart.of_columns(variable, value, time, known, source), sealed, len(rows))

    def __len__(self) -> int:
        return len(self.name)

    def _columns(self) -> list[NDArray[Any]]:
        return [self.name, self.source, self.variable, self.value, self.time, self.known]


class ReadingCache:
    """Keeps each patient's recent readings. Threads may share it.

    An entry is used only while the patient's `Reads.mark` is the one that it was made for. That
    mark is a hash of all that was ever stored, so neither a rolled-back transaction, another
    replica nor a restored database can make an entry pass for current.
    """

    def __init__(self, most: int) -> None:
        self._lock = threading.Lock()
        self._entries = LRUCache[int, tuple[object, RecentReadings]](
            most, lambda entry: min(len(entry[1]) + 10, most)
        )

    def of(
        self, db: Connection, patients: Iterable[PatientState], since: Mapping[int, datetime]
    ) -> dict[int, RecentReadings]:
        """Returns each patient's readings, from at least as far back as their time in `since`."""
        found = {}
        for patient in patients:
            recent = self._get(patient)
            if recent is None or recent.since > since[patient.key]:
                start = since[patient.key]
                stored = readings.bare_versions(db, patient.key, patient.revision, start)
                self._put(patient, recent := RecentReadings.of(start, stored))
            found[patient.key] = recent
        return found

    def add(
        self,
        before: PatientState,
        after: PatientState,
        versions: Sequence[ReadingVersion],
        since: datetime,
    ) -> None:
        """Adds newly stored versions to a patient's cached readings, if those were current."""
        if versions and (recent := self._get(before)) is not None:
            self._put(after, recent.plus([each.bare() for each in versions], since))

    def _get(self, patient: PatientState) -> RecentReadings | None:
        with self._lock:
            mark, recent = self._entries.get(patient.key, (None, None))
        return recent if mark == (patient.revision, patient.reads.mark) else None

    def _put(self, patient: PatientState, recent: RecentReadings) -> None:
        with self._lock:
            self._entries[patient.key] = (patient.revision, patient.reads.mark), recent
