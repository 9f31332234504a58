"""Readings as append-only versions, so that what was known at any past revision can be had."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, insert, select

from engine.readings import Reading
from sepsis_cds.store import patients
from sepsis_cds.store.columns import Moment
from sepsis_cds.store.patients import PatientState
from sepsis_cds.store.schema import readings


class Version(NamedTuple):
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
    void_reason: str | None = None


Versions = dict[tuple[str, str], Version]
"""The latest version for each Observation and variable."""

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)
# Past this many, it is quicker to read a whole window than to name what is wanted of it.
_MOST_NAMED = 200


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


_VERSIONS = _window(*Version._fields)
_NAMED = _VERSIONS.where(readings.c.observation.in_(bindparam("named", expanding=True)))
_VALUES = _window("observation", "variable", "value", "time", "issued", "learned")
_DIGESTS = _window("observation", "digest")

_UNREADABLE = (
    "not_a_number",
    "ambiguous_number",
    "no_unit",
    "unknown_unit",
    "conflicting_units",
    "conflicting_values",
    "conflicting_versions",
    "implausible",
)
_REFUSED = _window("observation").where(readings.c.void_reason.in_(_UNREADABLE))


def versions(
    db: Connection,
    patient: int,
    revision: int,
    since: datetime,
    until: datetime = _END_OF_TIME,
    of: Collection[str] | None = None,
) -> Versions:
    """With `of`, at least those Observations' versions."""
    bounds = {"patient": patient, "revision": revision, "since": since, "until": until}
    if of is None or len(of) > _MOST_NAMED:
        rows = db.execute(_VERSIONS, bounds).all()
    else:
        rows = db.execute(_NAMED, bounds | {"named": list(of)}).all()
    return {(v.observation, v.variable): v for v in map(Version._make, rows)}


def values(
    db: Connection, patient: int, revision: int, since: datetime, until: datetime = _END_OF_TIME
) -> list[Reading]:
    """A value that has reached us is known, even if the EHR's clock has it issued later."""
    bounds = {"patient": patient, "revision": revision, "since": since, "until": until}
    latest = {row[:2]: row for row in db.execute(_VALUES, bounds).all()}
    return [
        Reading(variable, value, time, max(time, min(issued or time, learned)), observation)
        for observation, variable, value, time, issued, learned in latest.values()
        if value is not None
    ]


def digests(db: Connection, patient: PatientState, since: datetime) -> dict[str, int | None]:
    """Those of each Observation's latest version."""
    bounds = {"patient": patient.key, "revision": patient.revision, "since": since}
    return {row[0]: row[1] for row in db.execute(_DIGESTS, bounds).all()}


def unreadable(db: Connection, patient: PatientState, since: datetime) -> dict[str, datetime]:
    """The time of each variable's last value that was sent but could not be used."""
    bounds = {"patient": patient.key, "revision": patient.revision, "since": since}
    refused = db.scalars(_REFUSED, bounds).all()
    held = versions(db, patient.key, patient.revision, since, of=refused) if refused else {}
    in_order = sorted(held.values(), key=lambda version: version.time)
    return {v.variable: v.time for v in in_order if v.void_reason in _UNREADABLE}


def append(
    db: Connection,
    patient: PatientState,
    new: list[Version],
    digests: Mapping[str, int],
    mapping: int,
) -> None:
    """The patient must be locked. `digests` are those of the Observations as they were sent."""
    if new:
        shared = {"patient": patient.key, "revision": patient.revision + 1, "mapping": mapping}
        rows = [{**v._asdict(), **shared, "digest": digests.get(v.observation)} for v in new]
        db.execute(insert(readings), rows)
        patients.change(db, patient.key, revision=patient.revision + 1)
