"""The alert policy over a recorded stay, for a validation report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from cds_hooks.config import Answer
from cds_hooks.episode import RiskSnapshot, Snooze, active_snooze
from sepsis_engine import HOUR
from sepsis_engine.evaluation.policy import WarnedHour
from sepsis_engine.rules import Rules


@dataclass(frozen=True)
class ReplayedPolicy:
    """The chart is opened every hour, and each warning is answered with "not sepsis"."""

    rules: Rules
    snooze_hours: float
    screen_warns: Callable[[str | None], bool]

    def interrupts(self, warned: Iterable[WarnedHour]) -> Iterator[bool]:
        snoozes: tuple[Snooze, ...] = ()
        for at, unit, tier, risk, flags, screen in warned:
            state = RiskSnapshot(
                tier=tier, risk=risk, flags=flags, unit=unit, encounter_id=None, screen=screen
            )
            if shown := active_snooze(snoozes, state, at) is None:
                new = Snooze("", Answer.NOT_SEPSIS, at, at + self.snooze_hours * HOUR, state)
                snoozes = (*(each for each in snoozes if each.until > at), new)
            yield shown
