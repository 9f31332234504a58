"""What `train` and `evaluate` do for `--outcome mortality`. Commands import this when they run."""

from pathlib import Path

from sepsis_cds.cli.labelled import Loader, steps
from sepsis_cds.cli.model_folder import new_folder
from sepsis_cds.cli.terminal import err, out
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import mortality
from sepsis_engine.evaluation.figures import Figures
from sepsis_engine.evaluation.model_card import CARD_FILE
from sepsis_engine.evaluation.mortality_report import as_html, mortality_card
from sepsis_engine.mortality.model import MortalityModel


def train(loader: Loader, output: Path, seed: int, effort: float, credit: str) -> None:
    from sepsis_engine.training.fit_mortality import MortalityRecipe, train_mortality

    with new_folder(output) as files:
        data = _files_only(loader).load([[path] for path in loader.paths]).sets
        model = train_mortality(data, MortalityRecipe(seed=seed).scaled(effort), credit, steps)
        files |= model.files
        files[CARD_FILE] = mortality_card(model.manifest).encode()
    err.print(f"Wrote {output}.")
    out.print(f"Model {model.manifest.content_hash[:12]}, by cross-validation:")
    out.print(f"  AUROC {model.manifest.metrics['auroc']:.3f}")


def evaluate(loader: Loader, folder: Path | None) -> tuple[Figures, str]:
    """The figures, and their report."""
    site = loader.settings and loader.settings.mortality
    model = MortalityModel.load(folder or (site.model if site else None))
    (data,) = _files_only(loader).load([loader.paths]).sets
    figures = mortality.evaluate(model, data, steps)
    if figures["seen_in_training"]:
        err.print("note: the model appears to have been trained on these stays, which flatters it")
    return figures, as_html(figures)


def _files_only(loader: Loader) -> Loader:
    if loader.typed.onsets or loader.typed.database or not loader.paths:
        raise InputError(
            "--outcome mortality reads deaths from PhysioNet 2012 files; "
            "give their PATH, without --onsets or --database"
        )
    return loader
