"""This module replays a site's alert policy over recorded stays, to find which hours interrupt."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, partial
from itertools import compress, groupby
from typing import NamedTuple, Protocol

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.assessment import Tier
from sepsis_engine.clock import HOUR
from sepsis_engine.evaluation.scored import Scored
from sepsis_engine.manifest import Tiers
from sepsis_engine.medical_history import NO_HISTORY, MedicalHistory
from sepsis_engine.parallel import in_slices
from sepsis_engine.prediction import tier_of
from sepsis_engine.rule_results import OrganValue
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Area, Case
from sepsis_engine.uncertainty import DECIMALS

_MOST_UNITS = 40
_BATCH = 192
_ROWS_PER_TASK = 8 * _BATCH

_WarnedStay = tuple[tuple[int, ...], bytes]
"""This holds one stay's rows that have a warning, and which of them are in the high tier."""


class WarnedHour(NamedTuple):
    """This is what the policy is told about one hour that has a warning."""

    at: datetime
    unit: str | None
    tier: Tier
    risk: float | None = None
    flags: tuple[str, ...] = ()
    organs: tuple[OrganValue, ...] = ()
    """These are the values that made the screen positive."""
    area: Area = Area.ICU
    history: MedicalHistory = NO_HISTORY
    has_cleared: Callable[[str], bool] = lambda _: False
    """This says whether a variable was within its limits in any hour since the last warning."""


class Policy(Protocol):
    """The caller supplies a site's alert policy in this form, since the engine has none."""

    @property
    def rules_of(self) -> Callable[[str | None], Rules]: ...
    @property
    def snooze_hours(self) -> float: ...
    @property
    def screen_warns(self) -> Callable[[str | None, Area], bool]: ...
    def screening_wards(self) -> "Policy":
        """Return the same policy, but with a positive screen warning on every ward."""

    def interrupts(self, warned: Iterable[WarnedHour]) -> Iterable[bool]:
        """Say whether each of one stay's warned hours, given in order, interrupts a clinician."""


def by_rules(
    policy: Policy, cases: Sequence[Case], units: Sequence[str | None]
) -> Iterator[tuple[Rules, list[int], list[Case]]]:
    """Yield batches of cases that share a unit's rules, with their indices in `cases`."""
    rules, rows = {unit: policy.rules_of(unit) for unit in set(units)}, defaultdict(list)
    for row, unit in enumerate(units):
        rows[rules[unit]].append(row)
    for own, places in rows.items():
        for start in range(0, len(places), _BATCH):
            batch = places[start : start + _BATCH]
            yield own, batch, [cases[row] for row in batch]


class Warnings(NamedTuple):
    """These mark the hours that had a warning, and those in which it interrupted a clinician."""

    warned: Flags
    interrupted: Flags


@dataclass(frozen=True, eq=False)
class Replay:
    """This replays one policy over scored hours, with any threshold for the high tier."""

    scored: Scored
    tiers: Tiers
    policy: Policy
    _replayed: dict[_WarnedStay, list[bool]] = field(default_factory=dict, init=False)

    @cached_property
    def _by_rule(self) -> dict[int, WarnedHour]:
        """Return what the rules found in each row with a red flag or a positive screen."""
        batches = in_slices(self._rules_met_in, range(len(self.moments)), _ROWS_PER_TASK)
        return {
            row: self._state(row)._replace(flags=flags, organs=organs)
            for batch in batches
            for row, flags, organs in batch
        }

    def _rules_met_in(
        self, rows: Sequence[int]
    ) -> list[tuple[int, tuple[str, ...], tuple[OrganValue, ...]]]:
        """Return the red flags and the screen's values of each of these rows that has either."""
        cases = [stay.case(hour) for stay, hour in self.scored.hours[np.array(rows)].moments()]
        units, found = [self.moments[row][1] for row in rows], []
        for rules, places, batch in by_rules(self.policy, cases, units):
            checked = rules.check(batch)
            flags, screen, _ = rules.holding(checked.met, checked.signs_before)
            for n in np.flatnonzero(flags.any(axis=1) | (screen > 0)).tolist():
                organs = rules.organ_values(batch[n], checked.evidence[n]) if screen[n] else ()
                found.append((rows[places[n]], tuple(compress(rules.flags, flags[n])), organs))
        return found

    @cached_property
    def rules_met(self) -> tuple[Flags, Flags]:
        """Mark the hours that had a red flag, and those that had a positive screen."""
        flagged, screened = np.zeros((2, len(self.moments)), np.bool_)
        for row, found in self._by_rule.items():
            flagged[row], screened[row] = bool(found.flags), bool(found.organs)
        return flagged, screened

    @cached_property
    def moments(self) -> list[tuple[datetime, str | None]]:
        """Return the time at which each hour ended, and the patient's unit at that time."""
        ends = ((s, s.admitted + (hour + 1) * HOUR) for s, hour in self.scored.hours.moments())
        return [(at, stay.unit_at(at)) for stay, at in ends]

    @cached_property
    def now(self) -> Warnings:
        """Return the warnings with the high tier where the model has it."""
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
        # The rules' findings do not depend on the policy and are slow to compute, so share them.
        vars(wider).update(_by_rule=self._by_rule, moments=self.moments, _is_clear=self._is_clear)
        return wider

    def warned(self, high: float) -> Flags:
        """Mark the hours that would have a warning if the high tier began at this risk."""
        return self._warned_by_rule | (self.scored.risk.round(DECIMALS) >= high)

    def warnings(self, high: float) -> Warnings:
        """Replay the policy as if the high tier began at this risk."""
        risks, assessed = self.scored.risk, self.scored.assessed
        tiers = self.tiers.model_copy(update={"high": high})
        warned, is_high = self.warned(high), risks.round(DECIMALS) >= high

        def state(before: int, row: int) -> WarnedHour:
            found, risk = self._by_rule.get(row) or self._state(row), float(risks[row])
            found = found._replace(has_cleared=partial(self._has_cleared, before, row))
            return found._replace(tier=tier_of(risk, tiers), risk=risk) if assessed[row] else found

        interrupted = np.zeros_like(warned)
        for rows in self._rows_by_stay(warned):
            # A stay's replay depends on the threshold only through which of its hours are high.
            key = tuple(rows), is_high[rows].tobytes()
            if key not in self._replayed:
                self._replayed[key] = list(self.policy.interrupts(map(state, [0, *rows], rows)))
            interrupted[rows] = self._replayed[key]
        return Warnings(warned, interrupted)

    def warnings_of(self, warned: Flags) -> Warnings:
        """Replay another score's warnings, which are snoozed in the same way as the high tier."""
        interrupted = np.zeros_like(warned)
        for rows in self._rows_by_stay(warned):
            states = (WarnedHour(*self.moments[row], Tier.HIGH) for row in rows)
            interrupted[rows] = list(self.policy.interrupts(states))
        return Warnings(warned, interrupted)

    def units(self) -> dict[str, Flags]:
        """Mark the hours spent on each of the busiest units."""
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

    def _rows_by_stay(self, marked: Flags) -> Iterator[list[int]]:
        stay = self.scored.hours.stay.tolist()
        return (
            list(rows) for _, rows in groupby(np.flatnonzero(marked).tolist(), stay.__getitem__)
        )
