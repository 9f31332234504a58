"""What the whole policy would have done in the emergency department, visit by visit."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import compress
from typing import Any, NamedTuple, Self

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


class _Outcomes(NamedTuple):
    """What the service says at each of some moments. The risk is NaN where it gives none."""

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
    """Every array has one entry for each visit."""

    visits: Sequence[Stay]
    septic: Flags
    first: _Outcomes
    """What the service said with the visit's first risk, or in its first hour if it had none."""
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

    def figures(self) -> dict[str, Any]:
        ages = np.array([stay.age or 0 for stay in self.visits])
        groups = {
            f"Under {YOUNG_AGE}": ages < YOUNG_AGE,
            f"{YOUNG_AGE} and over": ages >= YOUNG_AGE,
        }
        overall = self.among(np.ones(len(ages), np.bool_))
        return {
            "overall": overall,
            "rivals": {name: self._rival(own) for name, own in self.rivals.items()},
            "groups": {
                name: self.among(members)
                for name, members in (groups | groups_of(self.visits)).items()
                if members.any()
            },
        }

    def among(self, members: Flags) -> dict[str, Any]:
        """The figures for these visits. One that was never scored counts as not warned of."""
        septic, others, first = members & self.septic, members & ~self.septic, self.first
        scored = members & (first.risk >= 0)
        label, risk = self.septic[scored], first.risk[scored]
        auroc, _ = metrics.with_intervals(label, risk, np.flatnonzero(scored))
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
        return {
            "visits": int(members.sum()),
            "septic": int(septic.sum()),
            "auroc": auroc and asdict(auroc),
            "observed_over_expected": metrics.observed_over_expected(label, risk),
            **{name: float(own.mean()) if len(own) else None for name, own in shares.items()},
            "intervals": intervals,
        }

    def _rival(self, score: Doubles) -> dict[str, float | None]:
        """A bedside score has few steps, so the point between two of them is interpolated."""
        if self.septic.all() or not self.septic.any():
            return {"auroc": None, "caught_at_the_same_rate": None}
        hits, misses = (np.r_[0, c.cumsum()] for c in metrics.Ranking(self.septic, score).counts())
        caught = np.interp(self.within_an_hour[~self.septic].sum(), misses, hits) / hits[-1]
        scored = self.first.risk >= 0
        return {
            "auroc": metrics.auroc(self.septic[scored], score[scored]),
            "caught_at_the_same_rate": float(caught),
        }
