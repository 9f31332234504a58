"""This module refits the emergency risk's probabilities and tiers to labelled visits."""

from dataclasses import replace

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, Indices, probability
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.alerts import threshold_for
from sepsis_engine.evaluation.calibration import changed, missing_signs, require_plausible_ratio
from sepsis_engine.evaluation.scored import Scored, score
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import YOUNG_AGE, Calibration, DataSet, Tiers
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import StaySet
from sepsis_engine.uncertainty import DECIMALS
from sepsis_engine.visits import septic_count

HIGH_BUDGET, MEDIUM_BUDGET = 0.045, 0.25
"""These are the shares of the scored visits without sepsis that may reach each tier."""
LEAST_SEPTIC_VISITS = 30


def first_scored(hours: Hours, assessed: Flags) -> Indices:
    """Return the row of each visit's first risk, on which probabilities are fitted and judged."""
    rows = np.flatnonzero(assessed)
    return rows[np.unique(hours.stay[rows], return_index=True)[1]]


def has_enough_visits(visits: StaySet) -> bool:
    septic = septic_count(visits)
    return min(septic, len(visits.stays) - septic) >= LEAST_SEPTIC_VISITS


def require_enough_visits(visits: StaySet) -> None:
    if not has_enough_visits(visits):
        raise InputError(
            f"{septic_count(visits):,} of the {len(visits.stays):,} emergency visits to fit on "
            f"were for sepsis. Give at least {LEAST_SEPTIC_VISITS} that were and as many that were "
            "not: take the visits of a longer period"
        )


def require_unpicked_visits(visits: StaySet, progress: Progress = silently) -> None:
    """Refuse visits whose rate of sepsis suggests that they were picked by their outcome.

    The shipped model gives the expected rate, so that the refusal can come before training.
    """
    require_enough_visits(visits)
    scored = score(Model.load(), Hours.of(visits.stays), progress)
    _require_plausible_rate(scored, visits.name)


def _require_plausible_rate(scored: Scored, name: str) -> None:
    first = first_scored(scored.hours, scored.assessed)
    observed = np.isfinite(scored.hours.to_onset[first]).sum()
    require_plausible_ratio(observed / scored.risk[first].sum(), name)


def calibrated_on_visits(
    model: Model,
    visits: StaySet,
    budgets: tuple[float, float],
    progress: Progress = silently,
    *,
    any_rate: bool = True,
) -> Model:
    """Return the model with its emergency risk refitted, and its 4-hour risk unchanged.

    `budgets` holds the high tier's budget and then the medium tier's.
    """
    if (was := model.manifest.emergency) is None:
        raise InputError("this model has no emergency risk; fit one with `sepsis-cds train --from`")
    require_enough_visits(visits)
    before = score(model, Hours.of(visits.stays), progress)
    hours, first = before.hours, first_scored(before.hours, before.assessed)
    septic = np.isfinite(hours.to_onset[first])
    is_mixed = septic.any() and not septic.all()
    line = metrics.fitted_line(before.logits[first, 0], septic) if is_mixed else None
    if line is None or line.slope <= 0:
        raise InputError(
            "The model does not rank the septic visits above the others, so it cannot be "
            "calibrated on them. Check the labels, the ages and the vital signs."
        )
    if not any_rate:
        _require_plausible_rate(before, visits.name)
    correction = Calibration(slope=line.slope, intercept=line.intercept)
    after = replace(before, logits=correction.apply(before.logits))

    is_young = np.array([(stay.age or 0) < YOUNG_AGE for stay in visits.stays])[hours.stay]
    as_if_old = probability(after.logits[:, 0] - np.log(was.young_odds) * is_young)
    refitted = was.changed(
        calibration=was.calibration.then(correction),
        tiers=_tiers(hours, after.assessed, as_if_old * after.assessed, budgets),
        usual_risk=round(float(after.risk[first].mean()), DECIMALS),
        missing_signs=was.missing_signs | missing_signs(model, hours[first], line.slope),
        metrics={"auroc": round(metrics.auroc(septic, after.risk[first]) or 0, 4)},
        data=(*(d for d in was.data if d.role != "calibration"), DataSet.of(visits, "calibration")),
    )
    return changed(model, {"emergency": refitted})


def _tiers(hours: Hours, assessed: Flags, risk: Doubles, budgets: tuple[float, float]) -> Tiers:
    high, medium = (threshold_for(hours.whole(), assessed, risk, each) for each in budgets)
    reached, septic = hours.stay[risk.round(DECIMALS) >= high], hours.stay[hours.to_onset < np.inf]
    caught = len(np.intersect1d(reached, septic))
    return Tiers(
        medium=medium,
        high=high,
        high_budget=budgets[0],
        medium_budget=budgets[1],
        high_ppv=round(caught / max(len(np.unique(reached)), 1), 3),
        high_sensitivity=round(caught / len(np.unique(septic)), 3),
    )
