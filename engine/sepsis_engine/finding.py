"""A finding: the model's assessment of a patient, with red flags, the screen and data gaps."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from sepsis_engine.assessment import Assessment, Declined, Driver, Question, Tier
from sepsis_engine.medical_history import NO_HISTORY, MedicalHistory
from sepsis_engine.readings import Reading
from sepsis_engine.rule_results import Excused, Met, ScreenResult, distinct
from sepsis_engine.status import Status, status_of
from sepsis_engine.stays import Area
from sepsis_engine.text import Explained
from sepsis_engine.variables import CHARTED


class Gap(Explained):
    """Why the readings may not be all that the EHR holds."""

    POLL_FAILED = "poll_failed", "this patient's results could not be read from the EHR"
    INCOMPLETE = "incomplete", "the EHR returned only part of this patient's results"
    STALE_FEED = "stale_feed", "results have not been read from the EHR lately"
    WRONG_CLOCK = "wrong_clock", "the service's clock and the EHR's disagree"
    FUTURE_VALUES = "future_values", "results are dated in the future, so a clock or zone is wrong"


WHY_UNKNOWN: Mapping[str | None, str] = {why: why.explanation for why in (*Declined, *Gap)}
"""The explanation of each word that is stored for an assessment without a risk."""


class RaisedWarning(BaseModel, frozen=True):
    """A patient's last need for attention. It is kept so that it cannot fade as its data ages."""

    flagged: bool
    at: datetime
    by_screen: bool = False
    """Whether the warning was a positive screen.

    A warning that was neither that nor a red flag was the high tier.
    """
    labels: tuple[str, ...] = ()
    values: tuple[tuple[str, datetime, float], ...] = ()
    """The latest value of each variable that the warning's rules read."""

    @property
    def status(self) -> Status:
        if self.flagged:
            return Status.RED_FLAG
        return Status.SCREEN_POSITIVE if self.by_screen else Status.HIGH


class Prospect(NamedTuple):
    """What one order's results could do. The chances were fitted to draws in intensive care."""

    change: float
    """The chance that the results change the patient's status."""
    rise: float
    """The chance that the results lead to a graver status that needs attention."""
    likeliest: Status
    """The status that the results most likely lead to, other than the present one."""
    likeliest_chance: float
    by_organ: bool
    """Whether a positive screen would come from organ dysfunction, as the signs are present."""


@dataclass(frozen=True)
class Finding:
    assessment: Assessment
    latest: Mapping[str, Reading]
    """Each variable's last value at the moment of assessment."""
    flags: tuple[Met, ...]
    screen: ScreenResult
    gap: Gap | None
    prospects: Mapping[str, Prospect]
    """What each order's results could do, by the order's key. It is empty without a risk."""
    orders: tuple[str, ...]
    """The keys of the orders to suggest: the protocol's if there is a warning, then ranked ones.

    Orders that are already under way are not taken into account.
    """
    explain: Callable[[], tuple[Driver, ...]] = tuple
    area: Area = Area.WARD
    age: float | None = None
    history: MedicalHistory = NO_HISTORY
    excused: tuple[Excused, ...] = ()
    has_cleared: Callable[[str], bool] = lambda _: False
    """Says whether a variable that an organ criterion reads is back within its limits."""

    @cached_property
    def drivers(self) -> tuple[Driver, ...]:
        """The abnormal values that move the risk, the largest effect first.

        They are worked out when first asked for, since that runs the model again.
        """
        return self.explain() if self.assessment.estimate else ()

    @property
    def status(self) -> Status:
        return status_of(self.tier, self.flags, self.screen.keys)

    @property
    def tier(self) -> Tier:
        return self.assessment.tier

    @property
    def question(self) -> Question:
        return self.assessment.question

    @property
    def flag_keys(self) -> tuple[str, ...]:
        return tuple(flag.key for flag in self.flags)

    @property
    def risk(self) -> float | None:
        return self.assessment.estimate.risk if self.assessment.estimate else None

    def last_warning(self, before: RaisedWarning | None) -> RaisedWarning | None:
        """Returns the warning to remember for the patient: `before`, this finding's, or none.

        An earlier and graver warning stands until newer values have been read that could end it.
        For example, a patient who was last charted in shock is still named so a day later.
        """
        if before and before.status.is_graver_than(self.status) and not self._clears(before):
            return before
        if not self.status.needs_attention:
            return None
        rules = () if self.status is Status.HIGH else self.flags or self.screen.organs
        names = {reading.variable for met in rules for reading in met.evidence}
        # A new pulse says nothing of a low pressure, so only the organ's own values clear it.
        of_organs = names & {r.variable for met in self.screen.organs for r in met.evidence}
        names = of_organs if any(CHARTED[name].bedside for name in of_organs) else names
        return RaisedWarning(
            flagged=bool(self.flags),
            at=self.assessment.at,
            by_screen=self.status is Status.SCREEN_POSITIVE,
            labels=tuple(met.label for met in distinct(rules)),
            values=self._values(sorted(names)),
        )

    def _clears(self, warning: RaisedWarning) -> bool:
        """Returns whether this finding's values are enough to end an earlier warning.

        A vital sign must be taken again to clear a warning, but an old lab result may lapse.
        """
        names = [name for name, _, _ in warning.values]
        values = self._values(names)
        if self.gap or self.tier is Tier.UNKNOWN:
            return not self.gap and bool(values) and set(values).isdisjoint(warning.values)
        return values != warning.values or not any(CHARTED[name].bedside for name in names)

    def _values(self, names: Iterable[str]) -> tuple[tuple[str, datetime, float], ...]:
        latest = (self.latest[name] for name in names if name in self.latest)
        return tuple((each.variable, each.time, each.value) for each in latest)

    @property
    def why_unknown(self) -> Declined | Gap | None:
        if self.tier is not Tier.UNKNOWN:
            return None
        if self.assessment.declined is Declined.UNDER_18:
            return Declined.UNDER_18
        # A gap is named first, since it is the likelier cause of vital signs that seem missing.
        return self.gap or self.assessment.declined
