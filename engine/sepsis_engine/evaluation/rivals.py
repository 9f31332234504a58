"""These figures compare the service with a hospital's present score and with its clinicians."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation.alerts import threshold_for
from sepsis_engine.evaluation.counting import in_stays_with, stay_count
from sepsis_engine.evaluation.metrics import Interval, Intervals, auroc_interval, with_intervals
from sepsis_engine.evaluation.naming import INLINE
from sepsis_engine.evaluation.policy import Replay
from sepsis_engine.evaluation.policy_figures import BUDGETS, WarningFigures, warning_figures
from sepsis_engine.hours import Hours
from sepsis_engine.uncertainty import DECIMALS

STANDS_HOURS = 8
"""A value of the present score stands until the next one, and for at most this many hours."""


class PresentScore(NamedTuple):
    by_stay: Mapping[str, tuple[Doubles, Doubles]]
    """Each stay has the hours since admission at which it was scored, in order, and the scores."""
    threshold: float | None

    def at(self, hours: Hours) -> Doubles:
        """Return the score that stood at the end of each hour, or NaN where none did."""
        scores = np.full(len(hours), np.nan)
        edges = hours.stay.searchsorted(np.arange(len(hours.stays) + 1))
        for stay, first, end in zip(hours.stays, edges, edges[1:], strict=False):
            if stay.id in self.by_stay:
                (times, values), ends = self.by_stay[stay.id], hours.hour[first:end] + 1
                last = times.searchsorted(ends, "right") - 1
                stands = (last >= 0) & (ends - times[last] <= STANDS_HOURS)
                scores[first:end] = np.where(stands, values[last], np.nan)
        return scores


@dataclass(frozen=True)
class ThresholdPoint:
    threshold: float
    warnings: WarningFigures = field(metadata=INLINE)


@dataclass(frozen=True)
class BesidePresent:
    """These figures compare the score that a hospital uses now with the service.

    The AUROCs cover the hours that both scored. The warnings cover every stay that has at least
    one value of the present score.
    """

    hours_covered: float
    auroc: Interval
    model_auroc: Interval
    model: WarningFigures
    at_its_threshold: ThresholdPoint | None
    curve: list[ThresholdPoint]


def beside_present(replay: Replay, present: PresentScore, label: Flags) -> BesidePresent:
    scored, hours = replay.scored, replay.scored.hours
    theirs = present.at(hours)
    given, judged = ~np.isnan(theirs), scored.assessed & hours.early
    both, stays = judged & given, in_stays_with(hours, given)
    if label[both].all() or not label[both].any():
        raise InputError(
            "the present score covers no septic hours of these stays, or no others; "
            "check its encounters, and the zone of its times"
        )
    theirs = np.where(given, theirs, theirs[given].min() - 1).round(DECIMALS)

    def at(threshold: float) -> ThresholdPoint:
        warnings = replay.warnings_of(theirs >= threshold)
        return ThresholdPoint(threshold, warning_figures(scored, warnings, stays))

    edges = [threshold_for(hours[stays], given[stays], theirs[stays], b) for b in BUDGETS]
    return BesidePresent(
        hours_covered=float(both.sum() / judged.sum()),
        auroc=with_intervals(label[both], theirs[both], hours.stay[both])[0],
        model_auroc=with_intervals(label[both], scored.risk[both], hours.stay[both])[0],
        model=warning_figures(scored, replay.now, stays),
        at_its_threshold=None if present.threshold is None else at(present.threshold),
        curve=[at(edge) for edge in dict.fromkeys(edges)],
    )


@dataclass(frozen=True)
class BeforeTreatment:
    """These figures count only the hours before a stay's first antimicrobial or culture.

    A later warning tells the team what it already knew.
    """

    hours: int
    auroc: dict[str, Interval | None]
    caught: float | None
    intervals: Intervals
    treated_at_once: int
    """This counts the septic stays that were treated in their first hour, and so were missed."""


def before_treatment(
    replay: Replay, scores: Mapping[str, Doubles], label: Flags
) -> BeforeTreatment | None:
    """Return None if the data do not say when any stay's treatment began."""
    hours = replay.scored.hours
    treated = np.array([stay.hours_to_treatment for stay in hours.stays], np.float64)[hours.stay]
    if np.isnan(treated).all():
        return None
    untreated, known = hours.hour + 1 <= treated, ~np.isnan(treated)
    rows = untreated & replay.scored.assessed & hours.early
    in_time = replay.now._replace(warned=replay.now.warned & untreated)
    septic = known & np.isfinite(hours.to_onset)
    found, stay = warning_figures(replay.scored, in_time, known), hours.stay[rows]
    return BeforeTreatment(
        hours=int(rows.sum()),
        auroc={name: auroc_interval(label[rows], own[rows], stay) for name, own in scores.items()},
        caught=found.caught,
        intervals={"caught": found.intervals["caught"]},
        treated_at_once=stay_count(hours, septic) - stay_count(hours, septic & untreated),
    )
