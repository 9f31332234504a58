"""What clinicians would meet over whole stays: the high tier, red flags, the screen and snoozes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from itertools import compress, groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.assessment import Tier
from sepsis_engine.clock import HOUR
from sepsis_engine.evaluation.alerts import alerts_at, threshold_for
from sepsis_engine.evaluation.metrics import ratio_interval, share_interval
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.manifest import Tiers
from sepsis_engine.medical_history import NO_HISTORY, MedicalHistory
from sepsis_engine.prediction import tier_of
from sepsis_engine.rule_results import OrganValue
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Area, Case
from sepsis_engine.uncertainty import DECIMALS

BUDGETS = (0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
_MOST_UNITS = 40
_BATCH = 192


class WarnedHour(NamedTuple):
    at: datetime
    unit: str | None
    tier: Tier
    risk: float | None = None
    flags: tuple[str, ...] = ()
    organs: tuple[OrganValue, ...] = ()
    """The values behind a positive screen."""
    area: Area = Area.ICU
    history: MedicalHistory = NO_HISTORY
    has_cleared: Callable[[str], bool] = lambda _: False
    """Says whether a variable was within its limits in any hour since the last with a warning."""


class Policy(Protocol):
    """A site's alert policy, which the engine does not know."""

    @property
    def rules_of(self) -> Callable[[str | None], Rules]: ...
    @property
    def snooze_hours(self) -> float: ...
    @property
    def screen_warns(self) -> Callable[[str | None, Area], bool]: ...
    def screening_wards(self) -> "Policy":
        """The same policy, but with a positive screen warning on every ward."""

    def interrupts(self, warned: Iterable[WarnedHour]) -> Iterable[bool]:
        """Whether each of one stay's hours with a warning, in order, interrupts a clinician."""


def by_rules(
    policy: Policy, cases: Sequence[Case], units: Sequence[str | None]
) -> Iterator[tuple[Rules, list[int], list[Case]]]:
    """Batches of the cases that share a unit's rules, each with its cases' places among all."""
    rules, rows = {unit: policy.rules_of(unit) for unit in set(units)}, defaultdict(list)
    for row, unit in enumerate(units):
        rows[rules[unit]].append(row)
    for own, places in rows.items():
        for start in range(0, len(places), _BATCH):
            batch = places[start : start + _BATCH]
            yield own, batch, [cases[row] for row in batch]


class Warnings(NamedTuple):
    """Whether each hour had a warning, and whether that interrupted a clinician."""

    warned: Flags
    interrupted: Flags


@dataclass(frozen=True, eq=False)
class Replay:
    scored: Scored
    tiers: Tiers
    policy: Policy

    @cached_property
    def _by_rule(self) -> dict[int, WarnedHour]:
        """What the rules found in each hour with a red flag or a positive screen."""
        cases, found = [stay.case(hour) for stay, hour in self.scored.hours.moments()], {}
        for rules, rows, batch in by_rules(self.policy, cases, [u for _, u in self.moments]):
            checked = rules.check(batch)
            flags, screen, _ = rules.holding(checked.met, checked.signs_before)
            for n in np.flatnonzero(flags.any(axis=1) | (screen > 0)).tolist():
                found[rows[n]] = self._state(rows[n])._replace(
                    flags=tuple(compress(rules.flags, flags[n])),
                    organs=rules.organ_values(batch[n], checked.evidence[n]) if screen[n] else (),
                )
        return found

    @cached_property
    def rules_met(self) -> tuple[Flags, Flags]:
        """Whether each hour had a red flag, and whether its screen was positive."""
        flagged, screened = np.zeros((2, len(self.moments)), np.bool_)
        for row, found in self._by_rule.items():
            flagged[row], screened[row] = bool(found.flags), bool(found.organs)
        return flagged, screened

    @cached_property
    def moments(self) -> list[tuple[datetime, str | None]]:
        """Each hour's end, and the unit then."""
        ends = ((s, s.admitted + (hour + 1) * HOUR) for s, hour in self.scored.hours.moments())
        return [(at, stay.unit_at(at)) for stay, at in ends]

    @cached_property
    def now(self) -> Warnings:
        return self.warnings(self.tiers.high)

    @cached_property
    def _warned_by_rule(self) -> Flags:
        warned, screen_warns = (
            np.zeros(len(self.moments), np.bool_),
            cache(self.policy.screen_warns),
        )
        for row, found in self._by_rule.items():
            warned[row] = bool(found.flags) or screen_warns(found.unit, found.area)
        return warned

    def with_screen_on_wards(self) -> "Replay":
        wider = Replay(self.scored, self.tiers, self.policy.screening_wards())
        # The rules find the same whatever is then done about it, and they are the slow part.
        vars(wider).update(_by_rule=self._by_rule, moments=self.moments, _is_clear=self._is_clear)
        return wider

    def warnings(self, high: float) -> Warnings:
        """The warnings that there would be if the high tier began at that risk."""
        risks, assessed = self.scored.risk, self.scored.assessed
        tiers = self.tiers.model_copy(update={"high": high})
        warned = self._warned_by_rule | (risks.round(DECIMALS) >= high)

        def state(before: int, row: int) -> WarnedHour:
            found, risk = self._by_rule.get(row) or self._state(row), risks[row]
            found = found._replace(has_cleared=partial(self._has_cleared, before, row))
            return found._replace(tier=tier_of(risk, tiers), risk=risk) if assessed[row] else found

        rows = np.flatnonzero(warned).tolist()
        return self._interrupting(warned, map(state, [0, *rows], rows))

    def warnings_of(self, warned: Flags) -> Warnings:
        """The warnings of another score, which are snoozed in the same way."""
        rows = np.flatnonzero(warned)
        return self._interrupting(warned, (WarnedHour(*self.moments[r], Tier.HIGH) for r in rows))

    def figures(self, warnings: Warnings, rows: Flags | None = None) -> dict[str, Any]:
        """The figures for these hours. A septic stay counts only where its onset fell."""
        hours = self.scored.hours.whole()
        rows = np.ones(len(hours), np.bool_) if rows is None else rows
        watched = rows & (hours.to_onset >= 0)
        last = np.zeros(len(hours.stays), np.intp)
        np.maximum.at(last, hours.stay, np.where(hours.to_onset >= 0, np.arange(len(hours)), 0))
        judged = rows & (np.isinf(hours.to_onset) | rows[last[hours.stay]])
        warned = warnings.warned[judged].astype(np.float64)
        found = asdict(alerts_at(hours[judged], self.scored.assessed[judged], warned, 1))
        del found["threshold"]
        septic, assessed = np.isfinite(hours.to_onset), self.scored.assessed
        in_time = judged & (hours.to_onset >= 0)

        def stays(own: Flags) -> int:
            return len(np.unique(hours.stay[own]))

        caught = stays(in_time & septic & warnings.warned)
        others = judged & ~septic & np.isin(hours.stay, hours.stay[judged & assessed])
        false = stays(others & warnings.warned)
        alerts = np.bincount(hours.stay, watched & warnings.interrupted).astype(np.float64)
        # An hour without a score could bring few alerts, and would make the burden look lighter.
        days = np.bincount(hours.stay, watched & assessed) / 2400
        return found | {
            "stays": stays(rows),
            "septic": stays(judged & septic),
            "per_100_patient_days": alerts.sum() / days.sum() if days.any() else None,
            "intervals": {
                "caught": share_interval(caught, stays(in_time & septic)),
                "false_alarms": share_interval(false, stays(others)),
                "ppv": share_interval(caught, caught + false),
                "per_100_patient_days": ratio_interval(alerts, days),
            },
        }

    def units(self) -> dict[str, Flags]:
        """The hours spent on each of the busiest units."""
        units, which = np.unique([unit or "" for _, unit in self.moments], return_inverse=True)
        busiest = np.argsort(-np.bincount(which), kind="stable")[:_MOST_UNITS]
        return {units[n] or "Unit not known": which == n for n in busiest} if any(units) else {}

    def _state(self, row: int) -> WarnedHour:
        hours, (at, unit) = self.scored.hours, self.moments[row]
        case = hours.stays[hours.stay[row]].case_at(at)
        return WarnedHour(at, unit, Tier.UNKNOWN, area=case.unit.area, history=case.history)

    def _has_cleared(self, before: int, row: int, variable: str) -> bool:
        return any(self._is_clear(each, variable) for each in range(before + 1, row + 1))

    @cached_property
    def _is_clear(self) -> Callable[[int, str], bool]:
        def is_clear(row: int, variable: str) -> bool:
            hours, (at, unit) = self.scored.hours, self.moments[row]
            case = hours.stays[hours.stay[row]].case_at(at)
            return self.policy.rules_of(unit).has_cleared(case, variable)

        return cache(is_clear)

    def _interrupting(self, warned: Flags, states: Iterable[WarnedHour]) -> Warnings:
        interrupted = np.zeros_like(warned)
        by_stay = groupby(zip(self.scored.hours.stay[warned], states, strict=True), lambda p: p[0])
        interrupted[warned] = [
            each for _, own in by_stay for each in self.policy.interrupts(s for _, s in own)
        ]
        return Warnings(warned, interrupted)


def budget_curve(replay: Replay) -> list[dict[str, Any]]:
    scored = replay.scored
    edges = {b: threshold_for(scored.hours, scored.assessed, scored.risk, b) for b in BUDGETS}
    return [
        {"budget": budget, "threshold": edge} | replay.figures(replay.warnings(edge))
        for budget, edge in edges.items()
    ]
