"""The CDC's Adult Sepsis Event: antimicrobial days and organ dysfunction around a blood culture."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import NamedTuple

from sepsis_engine.labels.definitions import EventRule, InfectionRule
from sepsis_engine.labels.history import History, Sepsis, Verdict
from sepsis_engine.labels.infection import antimicrobials, cultures, end_of
from sepsis_engine.labels.sofa import vasopressors, ventilation
from sepsis_engine.stays import Sex
from sepsis_engine.treatments import Treatment, TreatmentKind, of_kind

_DAY = timedelta(days=1)
_COMMUNITY_DAYS = 2
"""An event that begins by this day of the admission came from the community."""


class _Run(NamedTuple):
    """One drug, given with no more than a day's gap."""

    first: Treatment
    days: frozenset[date]
    parenteral_on: frozenset[date]


def judge(history: History, infection: InfectionRule, rule: EventRule) -> Verdict:
    drugs, verdicts = antimicrobials(history, infection), []
    surely, possibly = (list(_runs(history, rule, drugs, flag)) for flag in (False, True))
    start, end = history.period
    for culture in cultures(history, infection):
        day = _day(history, culture.start)
        window = {day + n * _DAY for n in range(-rule.window_days, rule.window_days + 1)}
        treated = [r for r in possibly if min(r.days) in window]
        # An event whose treatment runs into the Encounter counts: a septic arrival is no control.
        last = max((max(run.days) for run in treated), default=day)
        if culture.start < end and last >= _day(history, start):
            verdicts.append(_verdict(history, rule, culture, window, surely, possibly))
    # Of several cultures without sepsis, one that was treated says the most.
    verdicts.sort(key=lambda each: each.infection_time is None)
    for wanted in (Sepsis.YES, Sepsis.UNKNOWN, Sepsis.NO):
        if verdict := next((each for each in verdicts if each.sepsis is wanted), None):
            return verdict
    return Verdict(Sepsis.NO, "No blood culture was taken.")


def _verdict(
    history: History,
    rule: EventRule,
    culture: Treatment,
    window: set[date],
    surely: Sequence[_Run],
    possibly: Sequence[_Run],
) -> Verdict:
    words = f"Blood culture at {history.when(culture.start)}"
    first, days = _qualifying(surely, window)
    cut_short = (
        bool(first)
        and max(days) >= _day(history, history.discharged or history.in_hospital.end) - _DAY
    )
    enough = len(days) >= rule.antimicrobial_days or (
        cut_short and history.ending in ("died", "hospice", "transferred")
    )
    undecided = history.ending is None and _day(history, history.in_hospital.end) <= max(window)
    may_be = (
        undecided
        or (cut_short and history.ending in (None, "unstated"))
        or len(_qualifying(possibly, window)[1]) >= rule.antimicrobial_days
    )
    if first:
        words += (
            f" and {len(days)} antimicrobial days from {first.drug} at {history.when(first.start)}"
        )
    if not (enough or may_be):
        lacking = "which is too few" if first else "but no new parenteral antimicrobial near it"
        return Verdict(Sepsis.NO, f"{words}, {lacking}.")

    infection = min(culture.start, first.start if first else culture.start)
    organs = sorted(_organ_dysfunction(history, rule, window, infection))
    if not (organs or undecided):
        return Verdict(Sepsis.NO, f"{words}, but no organ dysfunction near it.", None, infection)
    if not (organs and enough):
        return Verdict(Sepsis.UNKNOWN, f"{words}. The record does not show how that went on.")
    found = "; ".join(f"{what} at {history.when(at)}" for at, what in organs)
    evidence = f"{words}. Organ dysfunction: {found}."
    return Verdict(Sepsis.YES, evidence, min(infection, organs[0][0]), infection)


def _day(history: History, moment: datetime) -> date:
    return moment.astimezone(history.zone).date()


def _days(first: date, last: date) -> set[date]:
    return {first + n * _DAY for n in range((last - first).days + 1)}


def _runs(
    history: History, rule: EventRule, drugs: Sequence[Treatment], at_longest: bool
) -> Iterator[_Run]:
    """A drug is new if it was not given in the two days before."""
    running: dict[tuple[str, bool], _Run] = {}
    for each in drugs:
        day, last = (_day(history, at) for at in (each.start, end_of(each, history, at_longest)))
        key = each.drug, each.drug in rule.new_by_injection and each.route == "enteral"
        run = running.get(key)
        if run is None or day - max(run.days) > 2 * _DAY:
            yield from filter(None, [run])
            run = _Run(each, frozenset([day]), frozenset())
        parenteral = () if each.route == "enteral" else _days(day, last)
        days = run.days | _days(max(run.days), last)
        running[key] = _Run(run.first, days, run.parenteral_on.union(parenteral))
    yield from running.values()


def _qualifying(runs: Sequence[_Run], window: set[date]) -> tuple[Treatment | None, set[date]]:
    """The longest stretch of days that a new drug begins in the window, and its first dose."""
    best: tuple[Treatment | None, set[date]] = (None, set())
    begun = sorted((r for r in runs if min(r.days) in window), key=lambda r: r.first.start)
    for run in begun if any(r.parenteral_on & window for r in begun) else ():
        day = min(run.days)
        covered = {each for r in runs if min(r.days) >= day for each in r.days}
        last = day
        while last + _DAY in covered:
            last += _DAY
        if len(days := _days(day, last)) > len(best[1]):
            best = run.first, days
    return best


def _kidneys_fail(sex: Sex | None, creatinine: float, baseline: float) -> bool:
    """Whether creatinine has doubled, or the eGFR by CKD-EPI 2021 has halved. Age cancels out."""
    knee, slope = (0.7, -0.241) if sex == "female" else (0.9, -0.302)
    now, before = ((c / knee) ** (slope if c < knee else -1.2) for c in (creatinine, baseline))
    return creatinine >= 2 * baseline or bool(2 * now <= before)


def _organ_dysfunction(
    history: History, rule: EventRule, window: set[date], infection: datetime
) -> Iterator[tuple[datetime, str]]:
    """The first time that each criterion was met in the window."""

    def first_new(periods: Sequence[tuple[datetime, datetime]]) -> list[datetime]:
        """Not under way on the day before."""
        days = [(start, _day(history, start), _day(history, end)) for start, end in periods]
        return [
            start
            for start, day, _ in days
            if day in window and not any(since < day <= until + _DAY for _, since, until in days)
        ][:1]

    pressors = [each for each in vasopressors(history) if each.drug != "dobutamine"]
    for drug in sorted({each.drug for each in pressors}):
        given = [(p.start, end_of(p, history, False)) for p in pressors if p.drug == drug]
        yield from ((at, f"{drug} begun") for at in first_new(given))
    yield from ((at, "ventilation begun") for at in first_new(ventilation(history)))

    tests: list[tuple[str, Callable[..., float], Callable[[float, float], bool]]] = [
        ("lactate", min, lambda value, _: value >= rule.lactate),
        ("bilirubin_total", min, lambda value, base: value >= max(rule.bilirubin, 2 * base)),
        (
            "platelets",
            max,
            lambda value, base: 2 * value <= base and value < rule.platelets <= base,
        ),
    ]
    diagnosed = of_kind(history.treatments, TreatmentKind.KIDNEY_FAILURE)
    if not any(each.start <= history.in_hospital.end for each in diagnosed):
        tests.append(("creatinine", min, partial(_kidneys_fail, history.sex)))
    admitted, left = history.in_hospital
    day_one = datetime.combine(_day(history, admitted), time(), history.zone)
    from_community = infection < day_one + _COMMUNITY_DAYS * _DAY
    for variable, best, fails in tests:
        values = sorted((r.time, r.value) for r in history.all_readings(variable))
        near = [(at, value) for at, value in values if _day(history, at) in window]
        whole = [value for at, value in values if day_one - _DAY <= at <= left]
        baseline = best([value for _, value in near] + (whole if from_community else []), default=0)
        failed = [(at, value) for at, value in near if fails(value, baseline)]
        name, beside = variable.partition("_")[0], f" (best {baseline:g})" * (variable != "lactate")
        yield from ((at, f"{name} {value:g}{beside}") for at, value in failed[:1])
