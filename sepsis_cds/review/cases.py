"""Whether a stay was caught, caught late, missed or a false alarm, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from cds_hooks.config import Answer
from sepsis_cds.cohorts.labels import HOURS_AFTER_ONSET
from sepsis_engine import HOUR
from sepsis_engine.assessment import Declined, Question
from sepsis_engine.manifest import HORIZONS
from sepsis_engine.status import Status
from sepsis_engine.stays import Stay
from sepsis_engine.sufficiency import SIGNS
from sepsis_engine.text import Explained
from sepsis_engine.visits import VISIT_HOURS

RUN_UP = 6 * HOUR
"""How long before onset is looked at to explain a miss.

A warning that was over before this period does not count as catching the sepsis.
"""

_OF_AGE = (Declined.UNDER_18, Declined.AGE_UNKNOWN)
_MINUTE = HOUR / 60


class Outcome(StrEnum):
    MISSED = "missed"
    LATE = "late"
    CAUGHT = "caught"
    FALSE_ALARM = "false_alarm"


class Reason(Explained):
    """The likely reason that no warning came in time."""

    SILENT_UNIT = "silent_unit", "the service would have warned, but the unit was silent"
    SNOOZED = "snoozed", "an earlier answer or order held the warning back"
    NOT_DELIVERED = "not_delivered", "there was a warning, but no page or card reached anyone"
    SCREEN_NOT_WARNING = (
        "screen_not_warning",
        "the screen was positive, but does not warn on that unit",
    )
    NOT_MONITORED = "not_monitored", "the service was not assessing the patient at the time"
    RESULTS_NOT_READ = "results_not_read", "the results could not be read from the EHR"
    NO_ADULT_AGE = "no_adult_age", "the patient was not known to be an adult"
    NO_VITAL_SIGNS = "no_vital_signs", "too few vital signs were charted before onset"
    LOW_SCORE = "low_score", "the risk stayed under the high tier, and no rule was met"


class ScoredMoment(NamedTuple):
    """What one assessment found, and what the policy of the time made of it."""

    at: datetime
    unit: str | None
    status: Status
    risk: float | None
    question: Question
    why_unknown: str | None
    warns: bool
    """Whether that status warns on that unit."""
    is_live: bool = True
    is_held: bool = False
    """Whether an order, or sepsis that is being treated, held the warning back."""
    is_hourly: bool = True


@dataclass(frozen=True)
class ReviewCase:
    """One stay, with what the service found and said. Its label is None if that is not known."""

    stay: Stay
    moments: Sequence[ScoredMoment]
    told: Sequence[datetime]
    """Each time that a warning reached a clinician, in order."""
    alerts: int
    """How many warnings were raised."""
    answers: Sequence[tuple[datetime, Answer]] = ()
    episodes_ended: Sequence[datetime] = ()

    @cached_property
    def deadline(self) -> datetime | None:
        """The end of the hour of onset. A warning by then is in time."""
        hour = self.stay.sepsis.onset_hour if self.stay.sepsis else None
        return None if hour is None else self.stay.admitted + (hour + 1) * HOUR

    @property
    def onset(self) -> datetime | None:
        label = self.stay.sepsis
        return (label.at or self.deadline - HOUR) if label and self.deadline else None

    @cached_property
    def first_warning(self) -> datetime | None:
        """When the first warning reached a clinician, or None if none did.

        In a septic stay, warnings that were over well before onset are left out.
        """
        over = [*self.episodes_ended, *(at for at, answer in self.answers if answer.dismisses)]
        last = max(
            (at for at in over if self.deadline and at < self.deadline - RUN_UP), default=None
        )
        return next((at for at in self.told if last is None or at > last), None)

    @property
    def outcome(self) -> Outcome | None:
        if self.deadline is None:
            return Outcome.FALSE_ALARM if self.stay.sepsis and self.told else None
        if self.first_warning is None:
            return Outcome.MISSED
        return Outcome.CAUGHT if self.first_warning <= self.deadline else Outcome.LATE

    @property
    def reason(self) -> Reason | None:
        if not self.deadline or self.outcome is Outcome.CAUGHT:
            return None
        recent = [m for m in self.moments if self.deadline - RUN_UP <= m.at <= self.deadline]
        if self.onset and self.onset < self.stay.admitted:
            return Reason.NOT_MONITORED
        if any(each.warns and not each.is_live for each in recent):
            return Reason.SILENT_UNIT
        if warning := [each for each in recent if each.warns]:
            is_answered = any(at < warning[-1].at and a.snoozes for at, a in self.answers)
            return Reason.SNOOZED if is_answered or warning[-1].is_held else Reason.NOT_DELIVERED
        if any(each.status is Status.SCREEN_POSITIVE for each in recent):
            return Reason.SCREEN_NOT_WARNING
        if not recent or self.deadline - recent[-1].at > HOUR:
            return Reason.NOT_MONITORED
        if (why := recent[-1].why_unknown) is None:
            # The model scores with older vital signs, but it cannot see a change without new ones.
            latest = self.stay.chart.latest(self.deadline)
            taken = (latest[name].time for own in SIGNS.values() for name in own if name in latest)
            is_charted = any(at >= self.deadline - RUN_UP for at in taken)
            return Reason.LOW_SCORE if is_charted else Reason.NO_VITAL_SIGNS
        if why in _OF_AGE:
            return Reason.NO_ADULT_AGE
        return Reason.NO_VITAL_SIGNS if why in list(Declined) else Reason.RESULTS_NOT_READ

    @property
    def at(self) -> datetime:
        """The time that assigns the stay to a week, a month and a unit.

        It is the onset, or else the first warning, or else the first assessment.
        """
        watched = self.moments[0].at if self.moments else self.stay.admitted
        return self.onset or self.first_warning or watched

    @cached_property
    def then(self) -> ScoredMoment | None:
        """The latest assessment made by the time `at`, or else the stay's first."""
        standing = [each for each in self.moments if each.at <= self.at]
        return next(iter(standing[-1:] or self.moments), None)

    @property
    def unit(self) -> str | None:
        return self.stay.unit_at(self.at) or (self.then.unit if self.then else None)

    @property
    def answer(self) -> tuple[datetime, Answer] | None:
        """When the first warning was first answered, and with what answer.

        A later, more specific answer is given in place of a bare acknowledgement.
        """
        since = self.first_warning
        given = [(at, answer) for at, answer in self.answers if since and at >= since]
        telling = (answer for _, answer in given if answer is not Answer.ACKNOWLEDGED)
        return (given[0][0], next(telling, given[0][1])) if given else None

    @property
    def minutes_to_answer(self) -> float | None:
        answer, since = self.answer, self.first_warning
        return (answer[0] - since) / _MINUTE if answer and since else None

    @property
    def minutes_to_antibiotics(self) -> float | None:
        """The minutes from a septic stay's first warning to its first antimicrobial.

        If no warning was sent, one that a silent unit held back counts. The result is None if the
        antimicrobial came first.
        """
        kept = next((each.at for each in self.moments if each.warns and not each.is_live), None)
        since, given = self.first_warning or kept, self.stay.first_antimicrobial
        is_timed = self.deadline and since and given and since <= given
        return (given - since) / _MINUTE if is_timed and given and since else None

    @property
    def scored_hours(self) -> int:
        return sum(each.is_hourly and each.why_unknown is None for each in self.moments)

    @property
    def observed_and_expected(self) -> tuple[float, float]:
        """The number of risks that sepsis followed, and the sum of those risks, for calibration.

        Each hourly risk counts, but of an emergency visit's risks only the first does.
        """
        deadline, observed, expected, asked = self.deadline, 0, 0.0, set()
        for each in self.moments if self.stay.sepsis else ():
            is_visit = each.question is Question.THIS_VISIT
            is_over = deadline and each.at > deadline + HOURS_AFTER_ONSET * HOUR
            if (
                each.risk is None
                or not each.is_hourly
                or is_over
                or (is_visit and each.question in asked)
            ):
                continue
            asked.add(each.question)
            ahead = (VISIT_HOURS if is_visit else HORIZONS[0]) * HOUR
            observed += bool(deadline and deadline <= each.at + ahead)
            expected += each.risk
        return observed, expected


class CaseRow(NamedTuple):
    """One row of `sepsis-cds review`. Its times are empty for a stay that has no dates."""

    encounter: str
    outcome: Outcome | None
    unit: str | None
    onset: datetime | None
    first_warning: datetime | None
    first_antimicrobial: datetime | None
    answer: Answer | None
    reason: Reason | None
    patient: str | None
    onset_hour: int | None
    first_warning_hour: int | None
    reviewed: str

    @classmethod
    def of(cls, case: ReviewCase, is_reviewed: bool) -> "CaseRow":
        stay, warned = case.stay, case.first_warning
        onset, shown = (at if stay.dated else None for at in (case.onset, warned))
        return cls(
            *(stay.id, case.outcome, case.unit, onset, shown, stay.first_antimicrobial),
            answer=case.answer[1] if case.answer else None,
            reason=case.reason,
            patient=stay.patient,
            onset_hour=stay.sepsis.onset_hour if stay.sepsis else None,
            first_warning_hour=max(-((stay.admitted - warned) // HOUR) - 1, 0) if warned else None,
            reviewed="yes" if is_reviewed else "no",
        )
