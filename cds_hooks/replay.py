"""The alert policy over a recorded stay, for a validation report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from cds_hooks.config import Answer
from cds_hooks.episode import RiskSnapshot, Snooze, active_snooze
from cds_hooks.interrupting import interruption
from sepsis_engine import HOUR
from sepsis_engine.evaluation.policy import WarnedHour
from sepsis_engine.rule_results import OrganValue
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Area


@dataclass(frozen=True)
class ReplayedPolicy:
    """The chart is opened every hour, and each warning is answered with "not sepsis"."""

    rules_of: Callable[[str | None], Rules]
    snooze_hours: float
    screen_warns: Callable[[str | None, Area], bool]

    def interrupts(self, warned: Iterable[WarnedHour]) -> Iterator[bool]:
        snoozes: tuple[Snooze, ...] = ()
        dismissed: list[OrganValue] = []
        for hour in warned:
            seen = RiskSnapshot(
                tier=hour.tier,
                risk=hour.risk,
                flags=hour.flags,
                unit=hour.unit,
                encounter_id=None,
                screen=bool(hour.organs),
                organs=hour.organs,
            )
            state = seen.undismissed(dismissed, self.screen_warns(hour.unit, hour.area))
            warns = interruption(state, hour.history, is_confirmed=False).kinds
            if shown := bool(warns) and active_snooze(snoozes, state, hour.at) is None:
                until = hour.at + self.snooze_hours * HOUR
                new = Snooze("", Answer.NOT_SEPSIS, hour.at, until, seen)
                snoozes = (*(each for each in snoozes if each.until > hour.at), new)
                dismissed += hour.organs
            yield shown
