"""`sepsis-cds calibrate` refits a model's probabilities and tiers to one hospital."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sepsis_cds.cli import options
from sepsis_cds.cli.model_folder import new_folder, print_emergency_change
from sepsis_cds.cli.options import grouped, option
from sepsis_cds.cli.terminal import err, out
from sepsis_engine import InputError
from sepsis_engine.hours import EARLY_HOURS

if TYPE_CHECKING:
    from sepsis_engine.evaluation.comparison import StayChange
    from sepsis_engine.manifest import Tiers

_REPORT = "calibration.html"
_HELD_OUT_ONE_IN = 3


@grouped
def calibrate(
    output: options.NewFolder,
    sources: options.StayOptions,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help="How many stays without sepsis may reach the high tier in their first 48 hours, "
            "as in 10%. By default, as in the model. With only emergency visits, it is theirs.",
        ),
    ] = None,
    medium_budget: Annotated[
        str | None, option("PERCENT", "The same for the medium tier or above.")
    ] = None,
    test: Annotated[
        Path | None, option("PATH", "Stays to report on. Default: a held-out third.")
    ] = None,
    whole_cohort: options.WholeCohort = False,
    model: options.ModelFolder = None,
) -> None:
    """Refit a model's probabilities and tiers to labelled stays, and report on held-out ones."""
    from sepsis_cds.cli.labelled import Loader, held_out, note_unused, steps
    from sepsis_cds.cohorts.cohort import labelled
    from sepsis_engine.evaluation import comparison
    from sepsis_engine.evaluation.calibration import calibrated
    from sepsis_engine.evaluation.emergency_calibration import (
        calibrated_on_visits,
        has_enough_visits,
    )
    from sepsis_engine.evaluation.model_card import CARD_FILE, sepsis_card
    from sepsis_engine.evaluation.naming import as_json
    from sepsis_engine.evaluation.provenance import Provenance
    from sepsis_engine.model import Model
    from sepsis_engine.visits import emergency_visits, inpatient_stays

    loader = Loader(sources)
    after = before = Model.load(loader.model_folder(model))
    for typed in filter(None, (budget, medium_budget)):
        _share(typed)
    with new_folder(output) as files:
        cohort = loader.load([loader.paths, [test] if test else []])
        if test:
            fit, (tested, notes) = labelled(cohort.sets[:-1]), held_out(cohort)
        else:
            fit, tested = cohort.split(labelled(cohort.sets), _HELD_OUT_ONE_IN)
            notes = list(cohort.notes)
        visits, stays = emergency_visits(fit), inpatient_stays(fit)
        emergency = before.manifest.emergency
        # If there are too few visits and too few stays, try the kind that was given, so that
        # the error is about that kind.
        fits_visits = not stays.stays or bool(emergency and has_enough_visits(visits))
        fits_stays = not fits_visits or comparison.has_enough(stays)
        stay_change, visit_change = None, None
        if fits_stays:
            comparison.require_enough(stays, inpatient_stays(tested))
            budgets = _budgets(budget, medium_budget, before.manifest.tiers)
            after = calibrated(after, stays, *budgets, steps, any_rate=whole_cohort)
        if fits_visits:
            typed_budgets = (None, None) if fits_stays else (budget, medium_budget)
            budgets = _budgets(*typed_budgets, (emergency or before.manifest).tiers)
            after = calibrated_on_visits(after, visits, budgets, steps, any_rate=whole_cohort)
            held_visits = emergency_visits(tested)
            visit_change = comparison.emergency_change(before, after, loader.policy(), held_visits)
        if fits_stays:
            held_stays = inpatient_stays(tested)
            stay_change = comparison.before_and_after(before, after, stays, held_stays, steps)
        if not (stay_change or visit_change):
            raise InputError(f"{tested.name} has no emergency visit to report on")
        notes += note_unused(None if fits_stays else stays, None if fits_visits else visits)
        provenance = Provenance.of(before.manifest)
        report = comparison.Comparison(tested.name, provenance, stay_change, visit_change, notes)
        files |= after.files
        files[CARD_FILE] = sepsis_card(after.manifest, stay_change).encode()
        files[_REPORT] = report.as_html().encode()
        files["calibration.json"] = as_json(report)

    err.print(f"Wrote {output}; its report is {output / _REPORT}.")
    if stay_change:
        _summarise(stay_change)
    if visit_change:
        print_emergency_change(visit_change)


def _budgets(high: str | None, medium: str | None, tiers: "Tiers") -> tuple[float, float]:
    shares = (
        tiers.high_budget if high is None else _share(high),
        tiers.medium_budget if medium is None else _share(medium),
    )
    if shares[0] >= shares[1]:
        raise InputError(
            f"the high tier's budget, {shares[0]:.1%}, is not below the medium tier's, "
            f"{shares[1]:.1%}; lower --budget or raise --medium-budget"
        )
    return shares


def _share(typed: str) -> float:
    number, percent, rest = typed.strip().replace(",", ".").partition("%")
    try:
        share = float(number) / (100 if percent else 1)
    except ValueError:
        share = 0
    if rest or not 0 < share < 1:
        raise InputError(f"{typed!r} is not a budget; write a share of stays, as 10% or 0.1")
    return share


def _summarise(change: "StayChange") -> None:
    from sepsis_engine.evaluation.metrics import WELL_CALIBRATED, is_well_calibrated
    from sepsis_engine.evaluation.report import interval

    tested, sides = change.tested_on, {"before": change.before, "after": change.after}
    out.print(
        f"Model {change.after.hash[:12]}, on {tested.stays:,} held-out stays "
        f"in their first {EARLY_HOURS} hours ({tested.early_septic:,} septic by then):"
    )
    for name, side in sides.items():
        high = side.high
        out.print(
            f"  High tier {name}: from {high.threshold:.1%}, catches {high.caught or 0:.0%}, "
            f"warns of {high.false_alarms or 0:.1%} of the others"
        )
    for name, side in sides.items():
        out.print(f"  Observed over expected {name}: {interval(side.calibration[4], 2)}")
    if not is_well_calibrated(change.after.calibration[4].value):
        low, top = WELL_CALIBRATED
        err.print(f"warning: that is outside {low} to {top}; read the report before using it.")
