"""This module gathers the figures that `evaluate` reports for stays on wards and in ICUs.

`evaluate` scores every hour once. Each part of the report is then a plain function of those
scores, or of the model and the hours, and no part reads another's result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sepsis_engine.assessor import Assessor
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import AlertFigures
from sepsis_engine.evaluation.baselines import BASELINES, latest_values
from sepsis_engine.evaluation.calibration import require_both_outcomes, require_both_scored
from sepsis_engine.evaluation.counting import stay_count
from sepsis_engine.evaluation.draws import BandCoverage, band_coverage
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.model_alone import (
    MODEL,
    CalibrationFigures,
    Discrimination,
    GroupFigures,
    HourlyScores,
    StatusFigures,
    calibration_figures,
    discrimination,
    group_figures,
    status_figures,
    threshold_alerts,
)
from sepsis_engine.evaluation.orders import OrderFigures, order_figures
from sepsis_engine.evaluation.policy import Policy, Replay
from sepsis_engine.evaluation.policy_figures import PolicyFigures, policy_figures
from sepsis_engine.evaluation.rivals import (
    BeforeTreatment,
    BesidePresent,
    PresentScore,
    before_treatment,
    beside_present,
)
from sepsis_engine.evaluation.scored import score
from sepsis_engine.evaluation.shortcuts import ShortcutOdds, shortcut_odds
from sepsis_engine.evaluation.whole_stays import WholeStays, whole_stays
from sepsis_engine.evaluation.worse_values import WorseValue, worse_values
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.parallel import in_parallel
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import StaySet
from sepsis_engine.variables import VARIABLES


@dataclass(frozen=True)
class JudgedData:
    name: str
    stays: int
    septic: int
    hours: int
    declined: float
    """This is the share of all hours that the model declined to score."""
    never_measured: list[str]


@dataclass(frozen=True)
class BandFigures:
    draws: BandCoverage | None
    """This is None if the stays have no large blood draw."""


@dataclass(frozen=True)
class StayFigures:
    data: JudgedData
    discrimination: dict[str, Discrimination]
    curves: dict[str, metrics.Curves]
    alerts: dict[str, AlertFigures]
    statuses: dict[str, StatusFigures]
    calibration: CalibrationFigures
    whole_stays: WholeStays
    groups: dict[str, GroupFigures]
    policy: PolicyFigures
    present_score: BesidePresent | None
    before_treatment: BeforeTreatment | None
    orders: OrderFigures | None
    uncertainty: BandFigures
    worse_values: dict[str, WorseValue]
    shortcuts: ShortcutOdds


def evaluate(
    model: Model,
    data: StaySet,
    policy: Policy,
    present: PresentScore | None = None,
    progress: Progress = silently,
) -> StayFigures:
    hours, tiers = Hours.of(data.stays), model.manifest.tiers
    require_both_outcomes(hours, data.name)
    scored, latest = score(model, hours, progress), latest_values(hours)
    baselines = {name: baseline.score(latest) for name, baseline in BASELINES.items()}
    replay = Replay(scored, tiers, policy)
    hourly = HourlyScores(scored, tiers, {MODEL: scored.risk} | baselines, *replay.rules_met)
    groups = {name: members[hours.stay] for name, members in groups_of(data.stays).items()}
    judged, label, scores = hourly.judged, hourly.label, hourly.scores
    require_both_scored(label[judged], data.name)
    # These parts share the cores. The slowest come early, so that none is left to run alone.
    parts: dict[str, Callable[[], Any]] = {
        "discrimination": lambda: {n: discrimination(hourly, own) for n, own in scores.items()},
        "orders": lambda: order_figures(Assessor(model, policy.rules_of(None)), hours[hours.early]),
        "policy": lambda: policy_figures(replay, hourly, groups),
        "worse_values": lambda: worse_values(model, hours[judged]),
        "shortcuts": lambda: shortcut_odds(model, hours[judged]),
        "uncertainty": lambda: BandFigures(band_coverage(model, hours)),
        "groups": lambda: {name: group_figures(hourly, rows) for name, rows in groups.items()},
        "present_score": lambda: beside_present(replay, present, label) if present else None,
        "before_treatment": lambda: before_treatment(replay, scores, label),
    }
    return StayFigures(
        data=JudgedData(
            name=data.name,
            stays=len(data.stays),
            septic=stay_count(hours, np.isfinite(hours.to_onset)),
            hours=len(hours),
            declined=1 - float(scored.assessed.mean()),
            never_measured=[v.label for n, v in VARIABLES.items() if np.isnan(latest[n]).all()],
        ),
        curves={name: metrics.curves(label[judged], own[judged]) for name, own in scores.items()},
        alerts=threshold_alerts(hourly),
        statuses=status_figures(hourly),
        calibration=calibration_figures(hourly),
        whole_stays=whole_stays(scored, tiers),
        **dict(zip(parts, in_parallel(lambda name: parts[name](), parts), strict=True)),
    )
