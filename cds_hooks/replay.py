"""Replays the alert policy over a recorded stay, to count interruptions for a validation report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from cds_hooks.config import Answer
from cds_hooks.episode import RiskSnapshot, Snooze, active_snooze
from cds_hooks.interrupting import interruption
from sepsis_engine import HOUR
from sepsis_engine.evaluation.policy import WarnedHour
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Area


@dataclass(frozen=True)
class ReplayedPolicy:
    """The alert policy as it would have acted on a past stay.

    The replay assumes that the chart is opened every hour and that every warning is answered with
    "not sepsis".
    """

    rules_of: Callable[[str | None], Rules]
    snooze_hours: float
    screen_warns: Callable[[str | None, Area], bool]

    def screening_wards(self) -> "ReplayedPolicy":
        warns = self.screen_warns
        return replace(self, screen_warns=lambda unit, area: area is Area.WARD or warns(unit, area))

    def interrupts(self, warned: Iterable[WarnedHour]) -> Iterator[bool]:
        answers: list[Snooze] = []
        for hour in warned:
            if answers:
                answers = [
                    replace(each, snapshot=each.snapshot.without_cleared(hour.has_cleared))
                    for each in answers
                    if each.snapshot.organs or each.until > hour.at
                ]
            dismissed = [organ for each in answers for organ in each.snapshot.organs or ()]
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
            if shown := bool(warns) and active_snooze(tuple(answers), state, hour.at) is None:
                until = hour.at + self.snooze_hours * HOUR
                answers.append(Snooze("", Answer.NOT_SEPSIS, hour.at, until, seen))
            yield shown
