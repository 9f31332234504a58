"""Sepsis-3: a culture paired with an antimicrobial, and organ dysfunction near that time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from sepsis_engine.clock import HOUR, from_seconds
from sepsis_engine.labels.definitions import InfectionRule, Sepsis3Rule
from sepsis_engine.labels.history import History, Sepsis, Verdict
from sepsis_engine.labels.infection import antimicrobials, cultures, end_of
from sepsis_engine.labels.sofa import Sofa, hourly_sofa, rises
from sepsis_engine.treatments import Treatment, TreatmentKind

_DOSE_COVERS = 24 * HOUR
_DOSE_MAY_SLIP = 3 * HOUR


class Suspicion(NamedTuple):
    at: datetime
    antimicrobial: Treatment
    culture: Treatment

    def in_words(self, history: History) -> str:
        culture = "Blood culture" if self.culture.kind is TreatmentKind.BLOOD_CULTURE else "Culture"
        return (
            f"{culture} at {history.when(self.culture.start)} and {self.antimicrobial.drug} "
            f"from {history.when(self.antimicrobial.start)}"
        )


def judge(history: History, infection: InfectionRule, rule: Sepsis3Rule) -> Verdict:
    drugs, taken = antimicrobials(history, infection), cultures(history, infection)
    paired = sorted(_suspicions(history, rule, drugs, taken), key=lambda each: each.at)
    if not paired:
        culture = "blood culture" if infection.cultures == "blood" else "culture"
        return Verdict(Sepsis.NO, f"No antimicrobial was started near a {culture}.")

    sofa, verdicts = hourly_sofa(history, rule), []
    for suspicion in paired:
        verdicts.append(_verdict(history, rule, suspicion, drugs, sofa))
        if verdicts[-1].sepsis is Sepsis.YES:
            return verdicts[-1]
    return next((each for each in verdicts if each.sepsis is Sepsis.UNKNOWN), verdicts[0])


def _suspicions(
    history: History, rule: Sepsis3Rule, drugs: Sequence[Treatment], taken: Sequence[Treatment]
) -> Iterator[Suspicion]:
    """A course that runs into the Encounter counts, so that a septic arrival is never a control."""
    (start, end), (before, after) = history.period, (hours * HOUR for hours in rule.culture_hours)
    for drug in drugs if rule.this_stay_only else _starts(history, drugs):
        if rule.this_stay_only:
            belongs = start <= drug.start < end
        else:
            belongs = _course_end(history, drug, drugs, at_longest=True) > start
        earlier = (c for c in taken if c.start < drug.start <= (c.end or c.start) + before)
        later = (c for c in taken if drug.start <= c.start <= drug.start + after)
        if rule.this_stay_only:
            later = (c for c in later if drug.start < (c.end or c.start))
        if belongs and (culture := next(earlier, None) or next(later, None)):
            at = min(culture.start, drug.start)
            if at < end:
                yield Suspicion(at, drug, culture)


def _starts(history: History, drugs: Sequence[Treatment]) -> Iterator[Treatment]:
    """A further dose of a drug that is being given starts nothing."""
    covered: dict[str, datetime] = {}
    for each in drugs:
        if each.drug not in covered or each.start > covered[each.drug] + _DOSE_MAY_SLIP:
            yield each
        until = max(end_of(each, history, False), each.start + _DOSE_COVERS)
        covered[each.drug] = max(until, covered.get(each.drug, until))


def _course_end(
    history: History, first: Treatment, drugs: Sequence[Treatment], at_longest: bool
) -> datetime:
    """When the antimicrobials that follow it without a day's break were last given."""
    end, given = first.start, {first.drug}
    for each in drugs:
        # In kidney failure, a drug may be given every other day.
        covers = _DOSE_COVERS * (2 if each.drug in given else 1)
        if each.start <= end + covers + _DOSE_MAY_SLIP:
            end = max(end, end_of(each, history, at_longest))
            given |= {each.drug} if each.start >= first.start else set()
    return end


def _verdict(
    history: History,
    rule: Sepsis3Rule,
    suspicion: Suspicion,
    drugs: Sequence[Treatment],
    sofa: Sofa,
) -> Verdict:
    infection, (before, after) = suspicion.in_words(history), rule.sofa_hours
    lasted, how_long = _course(history, rule, suspicion.antimicrobial, drugs)
    if lasted is Sepsis.NO:
        return Verdict(Sepsis.NO, f"{infection}, {how_long}.")

    gained = rises(sofa.total) if rule.rise else sofa.total
    since = (sofa.ends - suspicion.at.timestamp()) / HOUR.total_seconds()
    is_near = (-before <= since) & (since <= after)
    hours = np.flatnonzero((gained >= rule.points) & is_near)
    infection += how_long and f", {how_long}"
    if not len(hours):
        if history.ending is None and suspicion.at + after * HOUR > history.in_hospital.end:
            return Verdict(Sepsis.UNKNOWN, f"{infection}. The record ends too soon to judge SOFA.")
        verb = "rise by" if rule.rise else "reach"
        evidence = f"{infection}, but SOFA did not {verb} {rule.points} near that time."
        return Verdict(Sepsis.NO, evidence, infection_time=suspicion.at)

    hour = hours[0]
    failing = from_seconds(sofa.ends[hour])
    score = f"rose from {sofa.total[hour] - gained[hour]} to" if rule.rise else "was"
    organs = f"SOFA {score} {sofa.total[hour]} at {history.when(failing)}: {sofa.in_words(hour)}"
    if rule.rise and not (rises(sofa.if_long_standing)[is_near] >= rule.points).any():
        unsure = "That test had not been drawn before, so its value may not have changed."
        return Verdict(Sepsis.UNKNOWN, f"{infection}. {organs}. {unsure}", None, suspicion.at)
    onset = min(suspicion.at, failing) if lasted is Sepsis.YES else None
    return Verdict(lasted, f"{infection}. {organs}.", onset, suspicion.at)


def _course(
    history: History, rule: Sepsis3Rule, first: Treatment, drugs: Sequence[Treatment]
) -> tuple[Sepsis, str]:
    """Whether the antimicrobials went on for long enough, and that in words."""
    if not rule.course_hours:
        return Sepsis.YES, ""
    end, longest = (_course_end(history, first, drugs, flag) for flag in (False, True))
    hours, needed = (end - first.start) / HOUR, first.start + rule.course_hours * HOUR
    if end + _DOSE_MAY_SLIP >= needed:
        return Sepsis.YES, f"with antimicrobials for {hours:.0f} hours"
    if history.in_hospital.end - end <= _DOSE_COVERS:
        if history.ending == "died":
            return Sepsis.YES, "with antimicrobials until death"
        if history.ending in (None, "transferred", "unstated"):
            return Sepsis.UNKNOWN, "with antimicrobials still running when the record ends"
    if longest >= needed:
        return Sepsis.UNKNOWN, "but the record does not say when antimicrobials stopped"
    return Sepsis.NO, f"but antimicrobials stopped after {hours:.0f} hours"
