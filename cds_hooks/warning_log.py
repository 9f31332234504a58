"""The warnings, answers and pages of one stay, from which its episode and snoozes follow.

An answer never overwrites an earlier one. It is one more fact in the log, so a later answer can
undo it and leave everything as it was.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from cds_hooks.config import Answer
from cds_hooks.episode import Episode, RiskSnapshot, Signature, Snooze
from cds_hooks.interrupting import FLAG
from fhir_adapter.patients import Encounter
from sepsis_engine.bundle import Element
from sepsis_engine.rule_results import OrganValue

_CLOCKS_DIFFER = timedelta(minutes=10)
_CONFIRMATION_LASTS = timedelta(days=14)


@dataclass(frozen=True)
class Warned:
    episode: str
    at: datetime
    assessment: int
    labels: tuple[str, ...]
    snapshot: RiskSnapshot
    needs_answer: bool = True
    """This is False for a lesser warning during a red flag, which is paged but needs no answer."""


@dataclass(frozen=True)
class Answered:
    episode: str
    at: datetime
    assessment: int
    answer: Answer
    user_id: str
    seen: RiskSnapshot
    acknowledges: bool
    """Whether the answer acknowledges the waiting warnings.

    An answer to an older card does not acknowledge a graver warning that has come since.
    """
    dismisses: bool = False
    snoozes_until: datetime | None = None
    is_void: bool = False
    """Whether the answer is ignored, as it was about another stay or predates a confirmation."""

    @property
    def signature(self) -> Signature:
        return Signature(user_id=self.user_id, at=self.at)


@dataclass(frozen=True)
class Page:
    id: str
    warning: int
    """The assessment that raised the warning."""
    assessment: int
    """The assessment of the latest warning that the page covers. An escalation covers all."""
    escalation: bool
    to: str | None
    """The destination's address. If it is None, the page counts as sent to every destination."""
    due: datetime
    failures: int = 0
    tried: datetime | None = None
    delivered: datetime | None = None


@dataclass(frozen=True)
class Spell:
    """A stretch of time during which one kind of warning has held."""

    began: datetime
    seen: datetime
    raised: bool = False
    """Whether clinicians have been warned during this spell."""
    rehearsed: bool = False
    """Whether silent mode has recorded the page that it would have sent."""


@dataclass(frozen=True)
class Bundle:
    confirmed: datetime
    """The time of the confirmation of sepsis from which the bundle's deadlines are counted."""
    elements: tuple[Element, ...]
    read: datetime | None
    """When the chart was last read for the bundle, or None if it needs to be read again."""


@dataclass
class _Course:
    """The running state of an episode while its warnings and answers are applied in order."""

    latest: Warned
    set_aside: Answered | None = None
    """The confirmation from an earlier, dismissed episode, which a "resume" answer restores."""
    facts: list[Warned | Answered] = field(default_factory=list)
    waiting: list[Warned] = field(default_factory=list)
    acknowledgement: Answered | None = None
    confirmation: Answered | None = None
    dismissal: Answered | None = None

    def warn(self, warning: Warned) -> None:
        self.waiting.append(warning)
        self.facts.append(warning)
        if warning.needs_answer:
            self.latest, self.acknowledgement = warning, None

    def answer(self, given: Answered) -> None:
        self.facts.append(given)
        if given.dismisses:
            # A dismissal leaves the other fields as they are, so that it can be undone.
            self.dismissal = given
            return
        if given.answer in (Answer.RESUME, Answer.SUSPECTED_SEPSIS):
            self.dismissal = None
            restored = given if given.answer is Answer.SUSPECTED_SEPSIS else self.set_aside
            self.confirmation = self.confirmation or restored
        if given.acknowledges:
            self.waiting, self.acknowledgement = [], self.acknowledgement or given


@dataclass(frozen=True)
class WarningLog:
    facts: tuple[Warned | Answered, ...] = ()
    """The facts are in the order in which the service learned them."""
    pages: tuple[Page, ...] = ()
    spells: Mapping[str, Spell] = field(default_factory=dict)
    """The spell of each kind of warning, such as `high` or `flag:shock`."""
    bundle: Bundle | None = None
    ended_stay: Encounter | None = None
    """The stay that the log belongs to, set while the patient has left it and may yet return."""
    confirmed_before: datetime | None = None
    """When sepsis was confirmed in an episode of this stay that has since ended."""

    @cached_property
    def episode(self) -> Episode | None:
        if (course := self._course) is None:
            return None
        latest, dismissal, bundle = course.latest, course.dismissal, self.bundle
        answer = course.acknowledgement or dismissal
        confirmation = None if dismissal else course.confirmation
        is_tracked = bundle and confirmation and bundle.confirmed == confirmation.at
        return Episode(
            id=latest.episode,
            warned=(self.unescalated or latest).at,
            assessment=latest.assessment,
            warnings=latest.labels,
            snapshot=self._snapshot_still_covered(dismissal) if dismissal else latest.snapshot,
            acknowledged=answer.signature if answer else None,
            escalated=None if self.unescalated else self._escalated(latest),
            confirmed=confirmation.signature if confirmation else None,
            dismissed=dismissal.signature if dismissal else None,
            reason=dismissal.answer if dismissal else None,
            bundle=bundle.elements if bundle and is_tracked else (),
        )

    @property
    def waiting(self) -> list[Warned]:
        """Returns the warnings that nobody has answered, oldest first."""
        return self._course.waiting if self._course and not self._course.dismissal else []

    @property
    def unescalated(self) -> Warned | None:
        """Returns the oldest warning that needs an answer and is not yet answered or escalated."""
        return next((w for w in self.waiting if w.needs_answer and not self._escalated(w)), None)

    def snoozes(self, now: datetime) -> tuple[Snooze, ...]:
        """Returns the snoozes that have neither expired nor been ended by a later answer."""
        return tuple(
            Snooze(
                each.user_id,
                each.answer,
                each.at,
                each.snoozes_until,
                self._snapshot_still_covered(each),
            )
            for each in self.snoozing(now)
            if each.snoozes_until
        )

    def snoozing(self, now: datetime) -> list[Answered]:
        """Returns the answers whose snoozes are in force at `now`."""
        return [
            each
            for each in self._snoozing_answers
            if each.snoozes_until and each.at - _CLOCKS_DIFFER <= now < each.snoozes_until
        ]

    @property
    def dismissed_organs(self) -> list[OrganValue]:
        """Returns the organ values that clinicians have dismissed during this stay."""
        dismissals = (each for each in self._snoozing_answers if each.answer.dismisses)
        return [organ for each in dismissals for organ in each.seen.organs or ()]

    def lasting(self, now: datetime) -> list[Answered]:
        """Returns the answers that must be kept after their episode ends.

        These are the answers whose snooze is still in force, and those that dismissed organ values.
        """
        snoozing = self.snoozing(now)
        return [
            a
            for a in self._snoozing_answers
            if a in snoozing or (a.answer.dismisses and a.seen.organs)
        ]

    def confirmed_at(self, now: datetime) -> datetime | None:
        """Returns when a clinician last confirmed sepsis.

        The result is None if that was 14 days ago or more, or the episode was dismissed as "not
        sepsis".
        """
        episode = self.episode
        if episode and episode.reason is Answer.NOT_SEPSIS:
            return None
        at = episode.confirmed.at if episode and episode.confirmed else self.confirmed_before
        return at if at and now - at < _CONFIRMATION_LASTS else None

    def unsnoozed(self) -> "WarningLog":
        """Returns the log without its snoozes or any earlier confirmation.

        This is for a patient who may have begun another stay, where old answers must not hide a
        warning.
        """
        facts = (
            replace(f, snoozes_until=None) if isinstance(f, Answered) else f for f in self.facts
        )
        return replace(self, facts=tuple(facts), confirmed_before=None)

    def without_cleared(self, has_cleared: Callable[[str], bool]) -> "WarningLog":
        """Returns the log with recovered organs removed from answers, so that a relapse warns."""
        facts = (
            replace(f, seen=f.seen.without_cleared(has_cleared)) if isinstance(f, Answered) else f
            for f in self.facts
        )
        return replace(self, facts=tuple(facts))

    def has_warned_in(self, encounter_id: str | None) -> bool:
        """Returns whether the current episode has a warning that was raised under this Encounter.

        An episode can span Encounters, since it follows its patient from one to the next.
        """
        own = self._course.facts if self._course else ()
        return any(isinstance(f, Warned) and f.snapshot.encounter_id == encounter_id for f in own)

    def first_flagged(self, flags: Set[str]) -> datetime | None:
        """Returns when a warning or answer of the episode first showed any of these red flags."""
        own = self._course.facts if self._course else ()
        seen = ((f.at, f.snapshot if isinstance(f, Warned) else f.seen) for f in own)
        return min((at for at, state in seen if not flags.isdisjoint(state.flags)), default=None)

    def can_restore_confirmation(self, now: datetime) -> bool:
        """Returns whether a "resume" answer could still restore a confirmation now dismissed."""
        course = self._course
        return bool(course and course.dismissal and course.confirmation and self.snoozing(now))

    def portable(self, now: datetime) -> tuple[Warned | Answered, ...]:
        """Returns the facts to carry into another log: the current episode and the lasting answers.

        Answers from earlier episodes are changed so that they cannot acknowledge or dismiss the
        other log's warnings.
        """
        own = self._course.facts if self._course else []
        older = (each for each in self.lasting(now) if each not in own)
        return (*(replace(each, acknowledges=False, dismisses=False) for each in older), *own)

    def continues(self, episode: str) -> bool:
        """Returns whether `episode` is the current episode, or was joined to it by a merge."""
        return self._course is not None and any(f.episode == episode for f in self._course.facts)

    def adding(self, fact: Warned | Answered) -> "WarningLog":
        return replace(self, facts=(*self.facts, fact))

    @cached_property
    def _snoozing_answers(self) -> list[Answered]:
        """Returns the answers that began a snooze and have not been undone.

        Feedback can arrive late, so the answers are ordered by when they were given.
        """
        standing: list[Answered] = []
        answers = (fact for fact in self.facts if isinstance(fact, Answered) and not fact.is_void)
        for given in sorted(answers, key=lambda each: each.at):
            if given.answer in (Answer.RESUME, Answer.SUSPECTED_SEPSIS):
                standing.clear()
            elif given.snoozes_until:
                standing.append(given)
        return standing

    @cached_property
    def _course(self) -> _Course | None:
        course = None
        for fact in self._facts_in_force():
            if isinstance(fact, Warned):
                if course is None or course.dismissal:
                    course = _Course(fact, course.confirmation if course else None)
                course.warn(fact)
                continue
            if course is None and fact.answer is Answer.SUSPECTED_SEPSIS:
                course = _Course(Warned(fact.episode, fact.at, fact.assessment, (), fact.seen))
            if course:
                course.answer(fact)
        return course

    def _facts_in_force(self) -> list[Warned | Answered]:
        kept: list[Warned | Answered] = []
        for fact in self.facts:
            if isinstance(fact, Answered) and fact.is_void:
                continue
            if _is(fact, Answer.WITHDRAW_CONFIRMATION):
                kept = [each for each in kept if not _is(each, Answer.SUSPECTED_SEPSIS)]
            else:
                kept.append(fact)
        return kept

    def _escalated(self, warning: Warned) -> datetime | None:
        telling = (p for p in self.pages if p.escalation and p.assessment >= warning.assessment)
        return next((page.delivered for page in telling if page.delivered), None)

    def _snapshot_still_covered(self, given: Answered) -> RiskSnapshot:
        """Returns the snapshot behind an answer, without red flags that have since recurred.

        A red flag that cleared and came back is thus no longer covered by the answer.
        """
        spells = ((flag, self.spells.get(FLAG + flag)) for flag in given.seen.flags)
        flags = tuple(flag for flag, spell in spells if not spell or spell.began <= given.at)
        return given.seen.model_copy(update={"flags": flags})


def _is(fact: Warned | Answered, answer: Answer) -> bool:
    return isinstance(fact, Answered) and fact.answer is answer
