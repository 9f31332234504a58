"""`sepsis-cds train` makes a model folder from stays."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sepsis_cds.cli import options
from sepsis_cds.cli.model_folder import new_folder
from sepsis_cds.cli.options import OutcomeOption, grouped, option
from sepsis_cds.cli.terminal import err, out
from sepsis_engine import InputError

if TYPE_CHECKING:
    from sepsis_cds.cli.labelled import Loader
    from sepsis_engine.model import Model

_TRAINING_NEEDS = ("torch", "onnx", "lightgbm")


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
        raise InputError(f"training needs {', '.join(absent)}; run pip install {' '.join(absent)}")
    from sepsis_cds.cli.labelled import Loader
    from sepsis_cds.cli.sepsis_training import Training
    from sepsis_engine.training.recipe import Recipe

    base, since = _model_and_date(start or [])
    loader = Loader(replace(sources, since=since or sources.since))
    if outcome == "sepsis":
        recipe = Recipe(seed=seed).scaled(effort)
        Training(loader, base, valid, recipe, credit, whole_cohort).write(output)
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
