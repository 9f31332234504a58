"""What clinicians would meet over whole stays: the high tier, red flags, the screen and snoozes."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from itertools import compress, groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.assessment import Tier
from sepsis_engine.assessor import in_batches
from sepsis_engine.clock import HOUR
from sepsis_engine.evaluation.alerts import alerts_at, threshold_for
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.manifest import Tiers
from sepsis_engine.prediction import tier_of
from sepsis_engine.rules import Rules
from sepsis_engine.uncertainty import DECIMALS

BUDGETS = (0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
_MOST_UNITS = 40


class WarnedHour(NamedTuple):
    at: datetime
    unit: str | None
    tier: Tier
    risk: float | None = None
    flags: tuple[str, ...] = ()
    screen: bool = False


class Policy(Protocol):
    """A site's alert policy, which the engine does not know."""

    @property
    def rules(self) -> Rules: ...
    @property
    def snooze_hours(self) -> float: ...
    @property
    def screen_warns(self) -> Callable[[str | None], bool]: ...
    def interrupts(self, warned: Iterable[WarnedHour]) -> Iterable[bool]:
        """For one stay's hours with a warning, in order: those that no snooze holds back."""


class Warnings(NamedTuple):
    """By hour."""

    warned: Flags
    interrupted: Flags


@dataclass(frozen=True, eq=False)
class Replay:
    scored: Scored
    tiers: Tiers
    policy: Policy

    @cached_property
    def rules_met(self) -> tuple[Flags, Flags]:
        """[hour, red flag], and whether the screen is positive."""
        rules, cases = self.policy.rules, [s.case(hour) for s, hour in self.scored.hours.moments()]
        checks = map(rules.check, in_batches(cases))
        holding = [rules.holding(checked.met, checked.signs_before) for checked in checks]
        flags, screen = (
            np.concatenate([getattr(h, n) for h in holding]) for n in ("flags", "screen")
        )
        return flags > 0, screen > 0

    @cached_property
    def moments(self) -> list[tuple[datetime, str | None]]:
        """Each hour's end, and the unit then."""
        ends = ((s, s.admitted + (hour + 1) * HOUR) for s, hour in self.scored.hours.moments())
        return [(at, stay.unit_at(at)) for stay, at in ends]

    @cached_property
    def now(self) -> Warnings:
        return self.warnings(self.tiers.high)

    @cached_property
    def _by_rules(self) -> Flags:
        flags, screen = self.rules_met
        warns = {unit: self.policy.screen_warns(unit) for unit in {u for _, u in self.moments}}
        by_rules: Flags = flags.any(axis=1) | (screen & [warns[unit] for _, unit in self.moments])
        return by_rules

    def warnings(self, high: float) -> Warnings:
        """If the high tier began there."""
        (flags, screen), risks, assessed = self.rules_met, self.scored.risk, self.scored.assessed
        tiers, names = self.tiers.model_copy(update={"high": high}), list(self.policy.rules.flags)
        warned = self._by_rules | (risks.round(DECIMALS) >= high)

        def state(row: int) -> WarnedHour:
            (at, unit), risk = self.moments[row], risks[row] if assessed[row] else None
            tier = Tier.UNKNOWN if risk is None else tier_of(risk, tiers)
            return WarnedHour(
                at, unit, tier, risk, tuple(compress(names, flags[row])), bool(screen[row])
            )

        return self._interrupting(warned, map(state, np.flatnonzero(warned).tolist()))

    def warnings_of(self, warned: Flags) -> Warnings:
        """Of another score, snoozed in the same way."""
        rows = np.flatnonzero(warned)
        return self._interrupting(warned, (WarnedHour(*self.moments[r], Tier.HIGH) for r in rows))

    def figures(self, warnings: Warnings, rows: Flags | None = None) -> dict[str, Any]:
        """On these hours. A septic stay is caught or missed only where its onset fell."""
        hours = self.scored.hours.whole()
        rows = np.ones(len(hours), np.bool_) if rows is None else rows
        watched = rows & (hours.to_onset >= 0)
        last = np.zeros(len(hours.stays), np.intp)
        np.maximum.at(last, hours.stay, np.where(hours.to_onset >= 0, np.arange(len(hours)), 0))
        judged = rows & (np.isinf(hours.to_onset) | rows[last[hours.stay]])
        warned = warnings.warned[judged].astype(np.float64)
        found = asdict(alerts_at(hours[judged], self.scored.assessed[judged], warned, 1))
        del found["threshold"]
        return found | {
            "stays": len(np.unique(hours.stay[rows])),
            "septic": len(np.unique(hours.stay[judged & np.isfinite(hours.to_onset)])),
            "per_100_patient_days": 2400
            * warnings.interrupted[watched].sum()
            / max(watched.sum(), 1),
        }

    def units(self) -> dict[str, Flags]:
        """The hours on each of the busiest."""
        units, which = np.unique([unit or "" for _, unit in self.moments], return_inverse=True)
        busiest = np.argsort(-np.bincount(which), kind="stable")[:_MOST_UNITS]
        return {units[n] or "Unit not known": which == n for n in busiest} if any(units) else {}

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
