"""Readings as append-only versions, so that what was known at any past revision can be had."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Select, bindparam, case, select, type_coerce

from sepsis_cds.store.columns import Moment, microseconds_of, storable
from sepsis_cds.store.schema import readings
from sepsis_cds.store.statements import Statement, among
from sepsis_engine import Reading, from_seconds

BareVersion = tuple[str, str, float | None, int, int]
"""What scoring needs of a version: its Observation, variable, value, time and when it was known.

The times are microseconds since 1970.
"""


class ReadingVersion(NamedTuple):
    """What one Observation said of one variable: a value, or why it was refused or withdrawn."""

    observation: str
    variable: str
    value: float | None
    time: datetime
    issued: datetime | None
    updated: datetime | None
    learned: datetime
    code: str | None = None
    sent_value: str | None = None
    sent_unit: str | None = None
    refusal: str | None = None
    preliminary: bool | None = None
    """True if the feed has yet to send this result as final."""
    uncounted: float | None = None
    """A value that the Observation has but that is not counted, as when another route was first."""

    def sealed(self) -> tuple[object, ...]:
        """Returns the fields that the trail seals. The last two are left out if both are None."""
        return self[:-2] if self[-2:] == (None, None) else self

    @property
    def known(self) -> datetime:
        """When the value became known: when it was issued, but never before it was measured.

        A value that has reached us is known, even if the EHR's clock has it issued later.
        """
        return max(self.time, min(self.issued or self.time, self.learned))

    def bare(self) -> BareVersion:
        """Returns what `bare_versions` will give for this version once it is stored."""
        times = microseconds_of(self.time), microseconds_of(self.known)
        return storable(self.observation), self.variable, self.value, *times

    def reading(self) -> Reading | None:
        return (
            None if self.value is None else Reading(self.variable, self.value, self.time, self.time)
        )


ReadingVersions = dict[tuple[str, str], ReadingVersion]
"""The latest version for each Observation and variable."""
Digests = dict[str, int | None]
"""The digest of each Observation as it was last sent, by the Observation's id."""


class Revision(NamedTuple):
    patient: int
    number: int
    versions: list[ReadingVersion]
    digests: Digests


_APPEND = Statement(readings.insert())
_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)
# With more Observations than this, reading a whole window is quicker than asking for them by id.
_MOST_NAMED = 1000


def _window(*names: str) -> Select[*tuple[Any, ...]]:
    return (
        select(*(readings.c[name] for name in names))
        .where(
            readings.c.patient == bindparam("patient"),
            readings.c.time > bindparam("since"),
            readings.c.time <= bindparam("until", _END_OF_TIME, Moment),
            readings.c.revision <= bindparam("revision"),
        )
        .order_by(readings.c.id)
    )


_VERSIONS = Statement(_window(*ReadingVersion._fields))
_ISSUED = case(
    (readings.c.issued > readings.c.learned, readings.c.learned), else_=readings.c.issued
)
_KNOWN = case((readings.c.time < _ISSUED, _ISSUED), else_=readings.c.time)
_VALUES = Statement(
    _window("variable", "value", "time").add_columns(_KNOWN, readings.c.observation)
)
_BARE = Statement(
    _window("observation", "variable", "value").add_columns(
        type_coerce(readings.c.time, BigInteger), type_coerce(_KNOWN, BigInteger)
    )
)
_OF_MANY = (
    select(readings.c.patient)
    .where(among(readings.c.patient, "patients"))
    .where(readings.c.time > bindparam("since"))
    .order_by(readings.c.id)
)
_DIGESTS = Statement(_OF_MANY.add_columns(readings.c.observation, readings.c.digest))
_VERSION = [readings.c[name] for name in ReadingVersion._fields]
_PRESENT = Statement(_OF_MANY.add_columns(*_VERSION))
_NAMED = Statement(_OF_MANY.add_columns(*_VERSION).where(among(readings.c.observation, "named")))

_IN_REVISION = (
    readings.c.patient == bindparam("patient"),
    readings.c.time.between(bindparam("first"), bindparam("last")),
    readings.c.revision == bindparam("revision"),
)
_OF_REVISION = Statement(
    select(*_VERSION, readings.c.mapping, readings.c.id).where(*_IN_REVISION).order_by("id")
)


def versions(
    db: Connection, patient: int, revision: int, since: datetime, until: datetime = _END_OF_TIME
) -> ReadingVersions:
    bounds = {"patient": patient, "revision": revision, "since": since, "until": until}
    rows = _VERSIONS.rows(db, bounds)
    return {(v.observation, v.variable): v for v in map(ReadingVersion._make, rows)}


def present_versions(
    db: Connection, since: Mapping[int, datetime], of: Collection[str] | None
) -> defaultdict[int, ReadingVersions]:
    """Returns each patient's latest versions since a time of their own.

    If `of` names Observations, the versions of any others may be left out.
    """
    found: defaultdict[int, ReadingVersions] = defaultdict(dict)
    if since:
        which = {"patients": list(since), "since": min(since.values()), "named": list(of or ())}
        for patient, *row in (_NAMED if of and len(of) <= _MOST_NAMED else _PRESENT).rows(
            db, which
        ):
            if (version := ReadingVersion(*row)).time > since[patient]:
                found[patient][version.observation, version.variable] = version
    return found


def histories(
    db: Connection, since: Mapping[int, datetime]
) -> defaultdict[int, list[ReadingVersion]]:
    """Returns each patient's versions, oldest first, from at least as far back as `since` says."""
    found: defaultdict[int, list[ReadingVersion]] = defaultdict(list)
    # Patients are queried in groups by their starting hour, so that one patient's late lab result
    # does not make every patient's older hours be read.
    for _, alike in groupby(
        sorted(since, key=since.__getitem__), lambda p: since[p].timetuple()[:4]
    ):
        keys = list(alike)
        for patient, *row in _PRESENT.rows(db, {"patients": keys, "since": since[keys[0]]}):
            found[patient].append(ReadingVersion(*row))
    return found


def values(
    db: Connection, patient: int, revision: int, since: datetime, until: datetime = _END_OF_TIME
) -> list[Reading]:
    """Returns a patient's readings in a period as they stood at a revision, less retractions.

    A value that has reached us counts as known, even if the EHR's clock has it issued later.
    """
    bounds = {"patient": patient, "revision": revision, "since": since, "until": until}
    latest = {(row[4], row[0]): row for row in _VALUES.rows(db, bounds)}
    return [Reading._make((*row, False)) for row in latest.values() if row[1] is not None]


def bare_versions(
    db: Connection, patient: int, revision: int, since: datetime, until: datetime = _END_OF_TIME
) -> Sequence[BareVersion]:
    """Returns every version that was measured in a period, in the order in which it was stored."""
    bounds = {"patient": patient, "revision": revision, "since": since, "until": until}
    return _BARE.rows(db, bounds) if revision else []


def digests(db: Connection, since: Mapping[int, datetime]) -> defaultdict[int, Digests]:
    """Returns the digests of each patient's Observations, from at least as far back as `since`."""
    found: defaultdict[int, Digests] = defaultdict(dict)
    if since:
        which = {"patients": list(since), "since": min(since.values())}
        for patient, observation, digest in _DIGESTS.rows(db, which):
            found[patient][observation] = digest
    return found


def append(db: Connection, revisions: Iterable[Revision], mapping: int) -> None:
    """Stores the reading versions of these new revisions.

    The caller must have locked the patients, and must save their new revision numbers before the
    commit.
    """
    rows = [
        version._asdict()
        | {"patient": patient, "revision": number, "mapping": mapping}
        | {"digest": digests.get(version.observation)}
        for patient, number, new, digests in revisions
        for version in new
    ]
    _APPEND.run(db, *rows)


def history(db: Connection, patient: int) -> Iterator[tuple[int, ReadingVersion]]:
    """Yields every version of a patient's readings with its revision, oldest first."""
    theirs = select(readings.c.revision, *_VERSION).where(readings.c.patient == patient)
    return (
        (row[0], ReadingVersion(*row[1:])) for row in db.execute(theirs.order_by(readings.c.id))
    )


def of_revision(
    db: Connection, patient: int, revision: int, span: Sequence[int]
) -> Sequence[tuple[Any, ...]]:
    """Returns the versions that a revision added, each followed by its mapping key and row id."""
    return _OF_REVISION.rows(db, _revision(patient, revision, span))


def delete_revision(db: Connection, patient: int, revision: int, span: Sequence[int]) -> None:
    db.execute(readings.delete().where(*_IN_REVISION), _revision(patient, revision, span))


def _revision(patient: int, revision: int, span: Sequence[int]) -> dict[str, object]:
    """Returns the query parameters that pick the rows of one revision.

    `span` holds the rows' first and last time in seconds, so that the index can be used.
    """
    first, last = map(from_seconds, span)
    return {"patient": patient, "revision": revision, "first": first, "last": last}
