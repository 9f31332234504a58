"""The model beside what a hospital has without it: its present score, and its clinicians."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import threshold_for
from sepsis_engine.evaluation.policy import BUDGETS, Replay
from sepsis_engine.hours import Hours
from sepsis_engine.uncertainty import DECIMALS

STANDS_HOURS = 8
"""A present score stands until the next, and at most this long."""


class PresentScore(NamedTuple):
    by_stay: Mapping[str, tuple[Doubles, Doubles]]
    """Hours since admission, in order, and the score from then."""
    threshold: float | None

    def at(self, hours: Hours) -> Doubles:
        """At the end of each hour. NaN where there is none."""
        scores = np.full(len(hours), np.nan)
        edges = hours.stay.searchsorted(np.arange(len(hours.stays) + 1))
        for stay, first, end in zip(hours.stays, edges, edges[1:], strict=False):
            if stay.id in self.by_stay:
                (times, values), ends = self.by_stay[stay.id], hours.hour[first:end] + 1
                last = times.searchsorted(ends, "right") - 1
                stands = (last >= 0) & (ends - times[last] <= STANDS_HOURS)
                scores[first:end] = np.where(stands, values[last], np.nan)
        return scores


def beside_present(replay: Replay, present: PresentScore, label: Flags) -> dict[str, Any]:
    """AUROC is on the hours that both scored, and warnings on the stays that it scored at all."""
    scored, hours = replay.scored, replay.scored.hours
    theirs = present.at(hours)
    given, judged = ~np.isnan(theirs), scored.assessed & hours.early
    both, stays = judged & given, np.isin(hours.stay, hours.stay[given])
    if label[both].all() or not label[both].any():
        raise InputError(
            "the present score covers no septic hours of these stays, or no others; "
            "check its encounters, and the zone of its times"
        )
    theirs = np.where(given, theirs, theirs[given].min() - 1).round(DECIMALS)

    def at(threshold: float) -> dict[str, Any]:
        return {"threshold": threshold} | replay.figures(
            replay.warnings_of(theirs >= threshold), stays
        )

    edges = [threshold_for(hours[stays], given[stays], theirs[stays], b) for b in BUDGETS]
    return {
        "hours_covered": both.sum() / judged.sum(),
        "auroc": _auroc(hours, label, theirs, both),
        "model_auroc": _auroc(hours, label, scored.risk, both),
        "model": replay.figures(replay.now, stays),
        "at_its_threshold": None if present.threshold is None else at(present.threshold),
        "curve": [at(edge) for edge in dict.fromkeys(edges)],
    }


def before_treatment(
    replay: Replay, scores: Mapping[str, Doubles], label: Flags
) -> dict[str, Any] | None:
    """A warning after the first antimicrobial or culture tells the team what it already knew."""
    hours = replay.scored.hours
    treated = np.array([stay.hours_to_treatment for stay in hours.stays], np.float64)[hours.stay]
    if np.isnan(treated).all():
        return None
    untreated, known = hours.hour + 1 <= treated, ~np.isnan(treated)
    rows = untreated & replay.scored.assessed & hours.early
    in_time = replay.now._replace(warned=replay.now.warned & untreated)
    septic = known & np.isfinite(hours.to_onset)
    met = replay.figures(in_time, known)
    with_a_chance = len(np.unique(hours.stay[septic & untreated]))
    return {
        "hours": int(rows.sum()),
        "auroc": {name: _auroc(hours, label, own, rows) for name, own in scores.items()},
        "caught": met["caught"],
        "intervals": {"caught": met["intervals"]["caught"]},
        "treated_at_once": len(np.unique(hours.stay[septic])) - with_a_chance,
    }


def _auroc(hours: Hours, label: Flags, scores: Doubles, rows: Flags) -> dict[str, float] | None:
    auroc, _ = metrics.with_intervals(label[rows], scores[rows], hours.stay[rows])
    return asdict(auroc) if auroc else None
