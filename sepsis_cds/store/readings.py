"""Readings as append-only versions, so that what was known at any past revision can be had."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from engine.readings import Reading
from sepsis_cds.store import patients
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

_SINCE = (
    select(*(readings.c[name] for name in Version._fields))
    .where(
        readings.c.patient == bindparam("patient"),
        readings.c.time > bindparam("since"),
        readings.c.revision <= bindparam("revision"),
    )
    .order_by(readings.c.id)
)
_BETWEEN = _SINCE.where(readings.c.time <= bindparam("until"))

# Bounds the search; a result issued later still than this counts from the next hour.
_LONGEST_WAIT = timedelta(hours=24)
_BECAME_KNOWN = (
    select(readings.c.id)
    .where(
        readings.c.patient == bindparam("patient"),
        readings.c.time > bindparam("since"),
        readings.c.time <= bindparam("until"),
        (readings.c.time > bindparam("after"))
        | ((readings.c.issued > bindparam("after")) & (readings.c.learned > bindparam("after"))),
    )
    .limit(1)
)


def versions(
    db: Connection, patient: int, revision: int, since: datetime, until: datetime | None = None
) -> Versions:
    bounds = {"patient": patient, "revision": revision, "since": since, "until": until}
    rows = db.execute(_BETWEEN if until else _SINCE, bounds).all()
    return {
        (version.observation, version.variable): version for version in map(Version._make, rows)
    }


def became_known(db: Connection, patient: int, after: datetime, until: datetime) -> bool:
    """Whether any stored value's time, or its issue, falls in this span."""
    bounds = {"patient": patient, "after": after, "until": until, "since": after - _LONGEST_WAIT}
    return db.scalar(_BECAME_KNOWN, bounds) is not None


def as_readings(latest: Iterable[Version]) -> list[Reading]:
    return [
        # A value that has reached us is known, even if the EHR's clock says it is yet to be issued.
        Reading(
            v.variable,
            v.value,
            v.time,
            max(v.time, min(v.issued or v.time, v.learned)),
            v.observation,
        )
        for v in latest
        if v.value is not None
    ]


def append(db: Connection, patient: PatientState, new: list[Version], mapping: int) -> None:
    """The patient must be locked."""
    if new:
        shared = {"patient": patient.key, "revision": patient.revision + 1, "mapping": mapping}
        db.execute(insert(readings), [version._asdict() | shared for version in new])
        patients.change(db, patient.key, revision=patient.revision + 1)
