"""The tables of history.toml, which say how a patient's history is recognised."""

import re
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from fhir_adapter.codes import NO_SYSTEM, code_key
from fhir_adapter.config import Code, Text
from fhir_adapter.values import words
from sepsis_engine import CHARTED, Reading, tables
from sepsis_engine.medical_history import EarlierResult
from sepsis_engine.tables import Section
from sepsis_engine.text import mentions, words_beyond
from sepsis_engine.variables import VariableName

_ICD_SYSTEM = re.compile(rf"icd|2\.16\.840\.1\.113883\.6\.(3|90|103)$|^{re.escape(NO_SYSTEM)}$")


def icd_codes(codes: Iterable[str]) -> list[str]:
    """Returns the ICD codes among these `system|code` values, without their dots."""
    keys = (code_key(*code.split("|", 1)).partition("|") for code in codes)
    return [code.replace(".", "").upper() for system, _, code in keys if _ICD_SYSTEM.search(system)]


class Recognition(Section, frozen=True):
    """The codes and words by which a diagnosis, a medication or an order is recognised."""

    icd: tuple[Text, ...] = ()
    snomed: tuple[Text, ...] = ()
    codes: tuple[Code, ...] = ()
    names: tuple[Text, ...] = ()
    words: tuple[Text, ...] = ()
    only_beside: tuple[Text, ...] | None = None
    with_: tuple[Text, ...] = Field((), alias="with")
    unless: tuple[Text, ...] = ()

    def match(self, codes: Collection[str], names: Collection[str], details: str = "") -> bool:
        """Returns whether something with these codes and names is recognised.

        `details` is a medication's route and dosage, which only `with` and `unless` are matched
        against.
        """
        listed = [*(code_key("sct", c) for c in self.snomed), *self.codes]
        starts = tuple(code.replace(".", "").upper() for code in self.icd)
        is_named = (
            any(code.startswith(starts) for code in icd_codes(codes))
            or any(code in listed or code_key(*code.split("|", 1)) in listed for code in codes)
            or any(words(name) == words(whole) for name in names for whole in self.names)
            or self._is_worded(names)
        )
        said = " ; ".join([*names, details])
        has_with = not self.with_ or mentions(said, self.with_)
        return bool(is_named and has_with and not mentions(said, self.unless))

    def _is_worded(self, names: Collection[str]) -> bool:
        worded = [name for name in names if mentions(name, self.words)]
        if self.only_beside is None:
            return bool(worded)
        known = (*self.words, *self.only_beside)
        return bool(worded) and not any(words_beyond(name, known) for name in worded)


class Gestation(Section, frozen=True):
    from_weeks: PositiveFloat
    until_weeks: PositiveFloat
    least_weeks: PositiveFloat


class CircumstanceRule(Section, frozen=True):
    label: str = Field(min_length=1, max_length=80)
    diagnoses: Recognition = Recognition()
    medications: tuple[Recognition, ...] = ()
    orders: Recognition = Recognition()
    ended_by: Recognition = Recognition()
    gestation: Gestation | None = None
    lasts_hours: PositiveFloat | None = None
    hours_after: NonNegativeFloat = 0
    this_stay: bool = False


class BaselineRule(Section, frozen=True):
    variables: tuple[VariableName, ...]
    from_days: PositiveFloat
    until_days: PositiveFloat

    def period(self, admitted: datetime) -> tuple[datetime, datetime]:
        return admitted - timedelta(self.from_days), admitted - timedelta(self.until_days)

    def of(self, readings: Iterable[Reading], admitted: datetime) -> tuple[EarlierResult, ...]:
        """Returns the baseline of each variable whose best earlier result is abnormal.

        The best result is used so that an earlier illness cannot excuse this one. A result from
        after the baseline period can improve a baseline, but cannot make one by itself.
        """
        since, until = self.period(admitted)
        earlier = [r for r in readings if r.variable in self.variables and since <= r.time]
        known = {r.variable for r in earlier if r.time < until}
        baselines = []
        for name in filter(known.__contains__, self.variables):
            variable, own = CHARTED[name], (r for r in earlier if r.variable == name)
            side, (low, high) = -1 if variable.worse == "low" else 1, variable.harmless
            ranked = sorted((side * r.value, r.time, r.value) for r in own)
            if ranked and not low <= (best := ranked[0][2]) <= high:
                baselines.append(EarlierResult(variable=name, value=best, time=ranked[0][1]))
        return tuple(baselines)


class HistoryRules(Section, frozen=True):
    baseline: BaselineRule
    circumstances: dict[str, CircumstanceRule]

    @classmethod
    def load(cls, site_toml: Path | None = None) -> Self:
        return tables.load(cls, tables.shipped("fhir_adapter", "history.toml"), site_toml)
