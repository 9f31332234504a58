"""`sepsis-cds train`: from stays to a model folder."""

import time
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sepsis_cds.cli import options
from sepsis_cds.cli.model_folder import as_json, new_folder
from sepsis_cds.cli.options import OutcomeOption, grouped, option
from sepsis_cds.cli.terminal import err, out
from sepsis_engine import InputError

if TYPE_CHECKING:
    from sepsis_cds.cli.labelled import Loader
    from sepsis_cds.files.cohort import Cohort
    from sepsis_engine.model import Model
    from sepsis_engine.stays import StaySet

_TRAINING_NEEDS = ("torch", "onnx", "lightgbm")
_AMPLE_FOR_A_FIFTH = 50
"""Early septic stays. With fewer, a fifth would be too few to set the tiers on."""


@dataclass(frozen=True)
class _Stays(options.StayOptions):
    since: Annotated[str | None, typer.Option("--since", hidden=True)] = None


@grouped
def train(
    output: options.NewFolder,
    sources: _Stays,
    valid: Annotated[
        Path | None,
        option("PATH", "Stays for calibration. Default: a fifth, or a third if few are septic."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=10**9, help="The same seed gives the same model.")
    ] = 0,
    effort: Annotated[
        float, typer.Option(min=0.001, max=10, help="Scales the steps; 0.1 gives a quick trial.")
    ] = 1.0,
    credit: Annotated[str, typer.Option(help="Who to credit for the data, in the manifest.")] = "",
    outcome: OutcomeOption = "sepsis",
    whole_cohort: options.WholeCohort = False,
    start: Annotated[
        list[str] | None,
        option(
            "MODEL",
            "Tune this model on the stays: its folder, or `shipped`. As in other commands, "
            "a date is the first day of admission. Both can be given.",
            "--from",
        ),
    ] = None,
) -> None:
    """Train a model. Each PATH is a data set; those without sepsis labels train the imputer."""
    if absent := [name for name in _TRAINING_NEEDS if find_spec(name) is None]:
        raise InputError(f"training needs {', '.join(absent)}; run pip install '.[train]'")
    from sepsis_cds.cli.labelled import Loader

    base, since = _model_and_date(start or [])
    loader = Loader(replace(sources, since=since or sources.since))
    if outcome == "sepsis":
        _train_sepsis(loader, base, valid, output, seed, effort, credit, whole_cohort)
    elif valid or base:
        raise InputError("--outcome mortality is cross-validated; leave out --valid and --from")
    else:
        _train_mortality(loader, output, seed, effort, credit)


def _model_and_date(typed: list[str]) -> tuple["Model | None", str | None]:
    from sepsis_cds.dates import is_date
    from sepsis_engine.model import Model

    dates = [each for each in typed if is_date(each) and not Path(each).is_dir()]
    models = [each for each in typed if each not in dates]
    if len(dates) > 1 or len(models) > 1:
        raise InputError("give --from at most once for a model, and once for a date")
    folders = [None if each == "shipped" else Path(each) for each in models]
    return next(map(Model.load, folders), None), next(iter(dates), None)


def _train_sepsis(
    loader: "Loader",
    base: "Model | None",
    valid: Path | None,
    output: Path,
    seed: int,
    effort: float,
    credit: str,
    whole_cohort: bool,
) -> None:
    from sepsis_cds.cli.labelled import held_out, labelled, steps
    from sepsis_engine.evaluation import comparison
    from sepsis_engine.evaluation.calibration import require_unpicked
    from sepsis_engine.evaluation.model_card import CARD_FILE, sepsis_card
    from sepsis_engine.training.recipe import Recipe
    from sepsis_engine.training.train import train as train_model
    from sepsis_engine.training.tuning import tune

    started = time.monotonic()
    with new_folder(output) as files:
        cohort = loader.load(
            [[path] for path in (*loader.paths, valid) if path], all_labelled=bool(base)
        )
        data, aside = (cohort.sets[:-1], held_out(cohort)[0]) if valid else _split(cohort)
        if not whole_cohort:
            require_unpicked(aside, steps)
        recipe, figures = Recipe(seed=seed).scaled(effort), None
        if base:
            model = tune(base, data, aside, recipe, credit, steps)
            figures = comparison.before_and_after(base, model, labelled(data), aside, steps)
            _require_better(figures, aside.name)
            files["tuning.html"] = comparison.as_html(figures | {"notes": cohort.notes}).encode()
            files["tuning.json"] = as_json(figures)
        else:
            model = train_model(data, aside, recipe, credit, steps)
        files |= model.files
        files[CARD_FILE] = sepsis_card(model.manifest, figures).encode()

    manifest, minutes = model.manifest, (time.monotonic() - started) / 60
    err.print(f"Wrote {output} in {minutes:.1f} minutes.")
    out.print(f"Model {manifest.content_hash[:12]}, on {aside.name}:")
    before = f", and {figures['auroc_before']['value']:.3f} before tuning" if figures else ""
    out.print(f"  AUROC at 4 hours {manifest.metrics['auroc']:.3f}{before}")
    out.print(
        f"  High tier from {manifest.tiers.high:.1%}: "
        f"catches {manifest.tiers.high_sensitivity:.0%}, PPV {manifest.tiers.high_ppv:.0%}"
    )


def _require_better(figures: dict[str, Any], name: str) -> None:
    before, after = (figures[key]["value"] for key in ("auroc_before", "auroc"))
    if after <= before:
        raise InputError(
            f"tuning did not help: AUROC on {name} went from {before:.3f} to {after:.3f}, so no "
            "model was written. Keep the one you have and `calibrate` it, or give more stays"
        )


def _split(cohort: "Cohort") -> tuple[list["StaySet"], "StaySet"]:
    """Tiers are for the hospital that will use them, so its own stays set them if any can."""
    from sepsis_cds.cli.labelled import labelled
    from sepsis_engine.hours import EARLY_HOURS
    from sepsis_engine.stays import StaySet

    with_labels = [data for data in cohort.sets if any(stay.sepsis for stay in data.stays)]
    own = [data for data in with_labels if any(stay.id in cohort.encounters for stay in data.stays)]
    stays = labelled(own or with_labels or cohort.sets)
    onsets = (stay.sepsis.onset_hour for stay in stays.stays if stay.sepsis)
    early = sum(hour is not None and hour < EARLY_HOURS for hour in onsets)
    share, one_in = ("a fifth", 5) if early >= _AMPLE_FOR_A_FIFTH else ("a third", 3)
    _, aside = cohort.split(stays, one_in)
    held = {stay.id for stay in aside.stays}
    rest = [StaySet(d.name, [stay for stay in d.stays if stay.id not in held]) for d in cohort.sets]
    return rest, StaySet(f"{share} of {aside.name}", aside.stays)


def _train_mortality(loader: "Loader", output: Path, seed: int, effort: float, credit: str) -> None:
    from sepsis_cds.cli.labelled import steps
    from sepsis_engine.evaluation.model_card import CARD_FILE
    from sepsis_engine.evaluation.mortality_report import mortality_card
    from sepsis_engine.training.fit_mortality import MortalityRecipe, train_mortality

    with new_folder(output) as files:
        data = loader.deaths([[path] for path in loader.paths])
        model = train_mortality(data, MortalityRecipe(seed=seed).scaled(effort), credit, steps)
        files |= model.files
        files[CARD_FILE] = mortality_card(model.manifest).encode()
    err.print(f"Wrote {output}.")
    out.print(f"Model {model.manifest.content_hash[:12]}, by cross-validation:")
    out.print(f"  AUROC {model.manifest.metrics['auroc']:.3f}")
