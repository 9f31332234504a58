"""All that a definition of sepsis may read about one Encounter, and the label that it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from enum import StrEnum
from typing import NamedTuple

from sepsis_engine.readings import Reading
from sepsis_engine.stays import Sex
from sepsis_engine.treatments import Ending, Treatment

LABELLED_FROM = frozenset(
    {"pao2", "fio2", "platelets", "bilirubin_total", "creatinine", "lactate", "urine_output"}
    | {"urine_hourly", "mean_bp", "sys_bp", "dias_bp", "heart_rate"}
    | {"gcs", "gcs_eye", "gcs_verbal", "gcs_motor"}
)


class Period(NamedTuple):
    start: datetime
    end: datetime


@dataclass(frozen=True)
class History:
    encounter: str
    period: Period
    admission: str
    """The Encounter that this one is part of, or else its own id."""
    in_hospital: Period
    """The admission with all its parts."""
    ending: Ending | None
    """None while the admission goes on."""
    zone: tzinfo
    readings: Mapping[str | None, Sequence[Reading]]
    """By the Encounter that they name."""
    treatments: Sequence[Treatment]
    lacking: Collection[str] = ()
    """The kinds of record that could not be had, in words."""
    sex: Sex | None = None
    disposition: str = ""
    """How the admission ended, in the hospital's own words."""
    discharged: datetime | None = None
    """The record of a part, such as a stay in intensive care, may be closed later than this."""

    def all_readings(self, variable: str) -> list[Reading]:
        return [r for own in self.readings.values() for r in own if r.variable == variable]

    def when(self, moment: datetime) -> str:
        return f"{moment.astimezone(self.zone):%Y-%m-%d %H:%M}"


class Sepsis(StrEnum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class Verdict(NamedTuple):
    sepsis: Sepsis
    evidence: str
    onset: datetime | None = None
    infection_time: datetime | None = None


class Label(NamedTuple):
    """One Encounter's row in a list of onsets."""

    encounter: str
    sepsis: Sepsis
    onset: datetime | None
    infection_time: datetime | None
    evidence: str
