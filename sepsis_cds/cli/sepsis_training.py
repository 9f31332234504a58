"""These are the steps of `sepsis-cds train` for sepsis. The command imports them when it runs.

A model has two risks. Stays on wards and in ICUs train the networks and so the 4-hour risk.
Emergency visits then fit the emergency risk on top of them.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sepsis_cds.cli.labelled import Loader, held_out, note_unused, steps
from sepsis_cds.cli.model_folder import new_folder, print_emergency_change
from sepsis_cds.cli.terminal import err, out
from sepsis_cds.cohorts.cohort import Cohort, labelled
from sepsis_engine import InputError
from sepsis_engine.evaluation import comparison
from sepsis_engine.evaluation.calibration import changed, has_both_outcomes, require_unpicked
from sepsis_engine.evaluation.comparison import Comparison, StayChange
from sepsis_engine.evaluation.emergency_calibration import (
    has_enough_visits,
    require_unpicked_visits,
)
from sepsis_engine.evaluation.model_card import CARD_FILE, sepsis_card
from sepsis_engine.evaluation.naming import as_json
from sepsis_engine.evaluation.provenance import Provenance
from sepsis_engine.hours import EARLY_HOURS
from sepsis_engine.manifest import Manifest, Tiers
from sepsis_engine.model import Model
from sepsis_engine.stays import StaySet
from sepsis_engine.training.fit_emergency import carried_over, with_emergency_risk
from sepsis_engine.training.recipe import Recipe
from sepsis_engine.training.train import train
from sepsis_engine.training.tuning import tune
from sepsis_engine.visits import emergency_visits, inpatient_stays

_ENOUGH_VISITS_TO_SPLIT = 50
_AMPLE_FOR_A_FIFTH = 50
"""With fewer early septic stays than this, a fifth of them would be too few to set the tiers on."""


@dataclass(frozen=True)
class Training:
    """This holds what the user asked `train` to do."""

    loader: Loader
    base: Model | None
    """This is the model to tune, or None to start afresh."""
    valid: Path | None
    recipe: Recipe
    credit: str
    whole_cohort: bool

    def write(self, output: Path) -> None:
        started = time.monotonic()
        with new_folder(output) as files:
            model, report, aside = self._fitted()
            if report:
                files["tuning.html"] = report.as_html().encode()
                files["tuning.json"] = as_json(report)
            files |= model.files
            change = report.stays if report else None
            files[CARD_FILE] = sepsis_card(model.manifest, change).encode()
        err.print(f"Wrote {output} in {(time.monotonic() - started) / 60:.1f} minutes.")
        if aside:
            _print_four_hour_risk(model.manifest, change, aside.name)
        _print_emergency_risk(model.manifest, self.base)
        if report and report.emergency_change:
            print_emergency_change(report.emergency_change)

    def _fitted(self) -> tuple[Model, Comparison | None, StaySet | None]:
        """Return the model, its report if it was tuned, and any stays that set the 4-hour tiers."""
        base = self.base
        paths = [[path] for path in (*self.loader.paths, self.valid) if path]
        whole = self.loader.load(paths, all_labelled=bool(base))
        visits, held_visits = self._visits(whole)
        upstairs = replace(whole, sets=[inpatient_stays(data) for data in whole.sets])
        sets = self._for_fitting(upstairs.sets)
        stays = StaySet("", [stay for data in sets for stay in data.stays if stay.sepsis])

        # Tuning on visits alone must fail for want of visits, and not for want of ICU stays.
        fits_visits = has_enough_visits(visits) or bool(base and not sets)
        if fits_visits and not self.whole_cohort:
            require_unpicked_visits(visits, steps)
        aside, change, visit_change = None, None, None
        if base and fits_visits and not has_both_outcomes(stays):
            model = changed(base, {"credit": f"{base.manifest.credit} {self.credit}".strip()})
        else:
            data, aside = (sets, held_out(upstairs)[0]) if self.valid else _split(upstairs)
            model, change = self._four_hour_risk(data, aside)

        if fits_visits:
            start = base.manifest.emergency if base else None
            model = with_emergency_risk(model, visits, start, steps)
        if base and fits_visits:
            visit_change = comparison.emergency_change(
                base, model, self.loader.policy(), held_visits
            )
        elif base and aside:
            model = carried_over(base, model, aside)
        if change:
            change = replace(change, after=replace(change.after, hash=model.manifest.content_hash))
        unused = note_unused(None if aside else stays, None if fits_visits else visits)
        if not (base and (change or visit_change)):
            return model, None, aside
        name, notes = (aside or held_visits).name, [*whole.notes, *unused]
        report = Comparison(name, Provenance.of(base.manifest), change, visit_change, notes)
        return model, report, aside

    def _four_hour_risk(
        self, data: list[StaySet], aside: StaySet
    ) -> tuple[Model, StayChange | None]:
        if not self.whole_cohort:
            require_unpicked(aside, steps)
        if not self.base:
            return train(data, aside, self.recipe, self.credit, steps), None
        model = tune(self.base, data, aside, self.recipe, self.credit, steps)
        change = comparison.before_and_after(self.base, model, labelled(data), aside, steps)
        before, after = change.auroc_before.value, change.auroc.value
        if after <= before:
            raise InputError(
                f"tuning did not help: AUROC on {aside.name} went from {before:.3f} to "
                f"{after:.3f}, so no model was written. Keep the one you have and `calibrate` it, "
                "or give more stays"
            )
        return model, change

    def _for_fitting(self, sets: Sequence[StaySet]) -> list[StaySet]:
        """Leave out the set of `--valid`, which comes last, and any set that is empty."""
        return [data for data in (sets[:-1] if self.valid else sets) if data.stays]

    def _visits(self, cohort: Cohort) -> tuple[StaySet, StaySet]:
        """Returns the emergency visits to fit on, and those to report on.

        The second set is that of `--valid`, or else a fifth that is held out when tuning a model on
        enough visits. Otherwise it is empty.
        """
        sets = [emergency_visits(data) for data in cohort.sets]
        own = self._for_fitting(sets)
        name = " and ".join(data.name for data in own)
        visits = StaySet(name, [visit for data in own for visit in data.stays])
        if self.valid:
            return visits, sets[-1]
        if self.base and len(visits.stays) >= _ENOUGH_VISITS_TO_SPLIT:
            return cohort.split(visits, 5)
        return visits, StaySet("", [])


def _split(cohort: Cohort) -> tuple[list[StaySet], StaySet]:
    """Splits a cohort into the stays to fit on and the stays that are set aside to set the tiers.

    The latter are taken from the hospital's own stays, if any of those are labelled.
    """
    with_labels = [data for data in cohort.sets if any(stay.sepsis for stay in data.stays)]
    own = [data for data in with_labels if any(stay.id in cohort.encounters for stay in data.stays)]
    stays = labelled(own or with_labels or cohort.sets)
    onsets = (stay.sepsis.onset_hour for stay in stays.stays if stay.sepsis)
    early = sum(hour is not None and hour < EARLY_HOURS for hour in onsets)
    share, one_in = ("a fifth", 5) if early >= _AMPLE_FOR_A_FIFTH else ("a third", 3)
    _, aside = cohort.split(stays, one_in)
    held = {stay.id for stay in aside.stays}
    rest = [StaySet(d.name, [stay for stay in d.stays if stay.id not in held]) for d in cohort.sets]
    return [data for data in rest if data.stays], StaySet(f"{share} of {aside.name}", aside.stays)


def _print_four_hour_risk(manifest: Manifest, change: StayChange | None, name: str) -> None:
    out.print(f"Model {manifest.content_hash[:12]}, on {name}:")
    before = f", and {change.auroc_before.value:.3f} before tuning" if change else ""
    out.print(f"  AUROC at 4 hours {manifest.metrics['auroc']:.3f}{before}")
    _print_high_tier(manifest.tiers)


def _print_emergency_risk(manifest: Manifest, base: Model | None) -> None:
    """Print the emergency risk's figures, unless it was only carried over from the base model."""
    risk, was = manifest.emergency, base and base.manifest.emergency
    if risk and not (was and was.data == risk.data):
        out.print(f"Emergency risk of model {manifest.content_hash[:12]}, on {risk.data[-1].name}:")
        out.print(f"  AUROC {risk.metrics['auroc']:.3f}, on the visits that it was fitted to")
        _print_high_tier(risk.tiers)


def _print_high_tier(tiers: Tiers) -> None:
    out.print(
        f"  High tier from {tiers.high:.1%}: "
        f"catches {tiers.high_sensitivity:.0%}, PPV {tiers.high_ppv:.0%}"
    )
