"""These figures say what the whole policy would have done in each emergency visit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.assessor import Assessor
from sepsis_engine.clock import HOUR, from_seconds
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.baselines import BASELINES, latest_values
from sepsis_engine.evaluation.emergency_calibration import first_scored
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.policy import Policy, by_rules
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import YOUNG_AGE
from sepsis_engine.model import Model
from sepsis_engine.status import Status
from sepsis_engine.stays import Case, Stay

_RIVALS = ("NEWS", "SIRS", "qSOFA")


@dataclass(frozen=True)
class VisitFigures:
    """These are the figures of some visits. A share is None if it has no visits to count."""

    visits: int
    septic: int
    auroc: metrics.Interval | None
    observed_over_expected: float | None
    unscored: float | None
    """This share of visits never got a risk. They count as missed unless a rule warned."""
    caught_within_an_hour: float | None
    caught_during_visit: float | None
    caught_before_treatment: float | None
    false_alarms_within_an_hour: float | None
    false_alarms: float | None
    ppv: float | None
    septic_read_low: float | None
    other_low_offered_a_lab: float | None
    intervals: metrics.Intervals


@dataclass(frozen=True)
class BedsideScore:
    auroc: float | None
    caught_at_the_same_rate: float | None
    """The score catches this share when it warns of as many other visits as the service does.

    A bedside score has few steps, so the share is interpolated between two of them.
    """


@dataclass(frozen=True)
class EmergencyFigures:
    overall: VisitFigures
    rivals: dict[str, BedsideScore]
    groups: dict[str, VisitFigures]


class _Outcomes(NamedTuple):
    """This is what the service says at some moments. The risk is NaN where it gives none."""

    risk: Doubles
    warned: Flags
    low: Flags
    offered: Flags

    @classmethod
    def at(cls, model: Model, policy: Policy, moments: Sequence[tuple[Stay, Case]]) -> Self:
        cases = [case for _, case in moments]
        units = [stay.unit_at(case.at) for stay, case in moments]
        said = cls(np.full(len(cases), np.nan), *np.zeros((3, len(cases)), np.bool_))
        assessor_of = cache(lambda rules: Assessor(model, rules))
        for rules, rows, batch in by_rules(policy, cases, units):
            assessed = (assessor := assessor_of(rules)).assess(batch)
            made, changes = assessed.prediction, assessed.change.tolist()
            said.risk[rows] = np.where(made.scored, probability(made.logits[:, 0]), np.nan)
            for row, case, status, change in zip(
                rows, batch, assessed.statuses, changes, strict=True
            ):
                said.warned[row] = status.warns(policy.screen_warns(units[row], case.unit.area))
                said.low[row] = status is Status.LOW
                said.offered[row] = bool(assessor.suggest(case, status, change, ()))
        return said


@dataclass(frozen=True, eq=False)
class JudgedVisits:
    """This holds what happened in emergency visits. Every array has one entry for each visit."""

    visits: Sequence[Stay]
    septic: Flags
    first: _Outcomes
    """This is what the service said with the first risk, or in the first hour if there was none."""
    within_an_hour: Flags
    during_visit: Flags
    before_treatment: Doubles
    """This is 1 if a warning came before any antimicrobial or culture, and NaN if unknown."""
    rivals: dict[str, Doubles]

    @classmethod
    def of(cls, model: Model, policy: Policy, visits: Sequence[Stay]) -> Self:
        hours = Hours.of(visits)
        hourly = _Outcomes.at(model, policy, [(s, s.case(hour)) for s, hour in hours.moments()])
        arrival, scored = np.flatnonzero(hours.hour == 0), first_scored(hours, hourly.risk >= 0)
        first = arrival.copy()
        first[hours.stay[scored]] = scored

        # The service assesses each new value at once, so a warning can come and go within an hour.
        between = [
            (number, stay, at)
            for number, stay in enumerate(visits)
            for at in map(from_seconds, np.unique(np.maximum(stay.chart.time, stay.chart.known)))
            if stay.admitted <= at < stay.admitted + stay.hours * HOUR
        ]
        said = _Outcomes.at(model, policy, [(stay, stay.case_at(at)) for _, stay, at in between])
        warned_after = np.full(len(visits), np.inf)
        np.minimum.at(warned_after, hours.stay[hourly.warned], hours.hour[hourly.warned] + 1)
        for number, stay, at in compress(between, said.warned):
            warned_after[number] = min(warned_after[number], (at - stay.admitted) / HOUR)
        treated = np.array([stay.hours_to_treatment for stay in visits], np.float64)
        in_time = np.isfinite(warned_after) & (warned_after <= treated)
        latest = latest_values(hours[arrival])
        return cls(
            visits=visits,
            septic=np.isfinite(hours.to_onset[arrival]),
            first=_Outcomes._make(column[first] for column in hourly),
            within_an_hour=warned_after <= 1,
            during_visit=np.isfinite(warned_after),
            before_treatment=np.where(np.isnan(treated), np.nan, in_time),
            rivals={name: BASELINES[name].score(latest) for name in _RIVALS},
        )

    def figures(self) -> EmergencyFigures:
        ages = np.array([stay.age or 0 for stay in self.visits])
        groups = {
            f"Under {YOUNG_AGE}": ages < YOUNG_AGE,
            f"{YOUNG_AGE} and over": ages >= YOUNG_AGE,
        }
        return EmergencyFigures(
            overall=self.among(np.ones(len(ages), np.bool_)),
            rivals={name: self._rival(own) for name, own in self.rivals.items()},
            groups={
                name: self.among(members)
                for name, members in (groups | groups_of(self.visits)).items()
                if members.any()
            },
        )

    def among(self, members: Flags) -> VisitFigures:
        """Return the figures for these visits."""
        septic, others, first = members & self.septic, members & ~self.septic, self.first
        scored = members & (first.risk >= 0)
        label, risk = self.septic[scored], first.risk[scored]
        shares = {
            "unscored": ~scored[members],
            "caught_within_an_hour": self.within_an_hour[septic],
            "caught_during_visit": self.during_visit[septic],
            "caught_before_treatment": self.before_treatment[septic & (self.before_treatment >= 0)],
            "false_alarms_within_an_hour": self.within_an_hour[others],
            "false_alarms": self.during_visit[others],
            "ppv": self.septic[members & self.during_visit],
            "septic_read_low": (first.low & ~self.within_an_hour)[septic],
            "other_low_offered_a_lab": first.offered[others & first.low],
        }
        intervals = {n: metrics.share_interval(float(s.sum()), len(s)) for n, s in shares.items()}
        intervals["observed_over_expected"] = metrics.ratio_interval(label.astype(float), risk)
        return VisitFigures(
            visits=int(members.sum()),
            septic=int(septic.sum()),
            auroc=metrics.auroc_interval(label, risk, np.flatnonzero(scored)),
            observed_over_expected=metrics.observed_over_expected(label, risk),
            **{name: float(own.mean()) if len(own) else None for name, own in shares.items()},
            intervals=intervals,
        )

    def _rival(self, score: Doubles) -> BedsideScore:
        if self.septic.all() or not self.septic.any():
            return BedsideScore(None, None)
        hits, misses = (
            np.r_[0, c.cumsum()] for c in metrics.RankedScores(self.septic, score).counts()
        )
        caught = np.interp(self.within_an_hour[~self.septic].sum(), misses, hits) / hits[-1]
        scored = self.first.risk >= 0
        return BedsideScore(metrics.auroc(self.septic[scored], score[scored]), float(caught))
