"""What `train` and `evaluate` do for `--outcome mortality`. Commands import this when they run."""

from pathlib import Path

from engine.errors import InputError
from engine.evaluation import mortality
from engine.evaluation.figures import Figures
from engine.evaluation.model_card import CARD_FILE
from engine.evaluation.mortality_report import as_html, mortality_card
from engine.mortality.model import MortalityModel
from sepsis_cds.cli.labelled import Sources, steps
from sepsis_cds.cli.model_folder import new_folder
from sepsis_cds.cli.terminal import err, out


def train(sources: Sources, output: Path, seed: int, effort: float, credit: str) -> None:
    from engine.training.fit_mortality import MortalityRecipe, train_mortality

    with new_folder(output) as files:
        data = _files_only(sources).load([[path] for path in sources.paths]).sets
        model = train_mortality(data, MortalityRecipe(seed=seed).scaled(effort), credit, steps)
        files |= model.files
        files[CARD_FILE] = mortality_card(model.manifest).encode()
    err.print(f"Wrote {output}.")
    out.print(f"Model {model.manifest.content_hash[:12]}, by cross-validation:")
    out.print(f"  AUROC {model.manifest.metrics['auroc']:.3f}")


def evaluate(sources: Sources, folder: Path | None) -> tuple[Figures, str]:
    """The figures, and their report."""
    site = sources.settings and sources.settings.mortality
    model = MortalityModel.load(folder or (site.model if site else None))
    (data,) = _files_only(sources).load([sources.paths]).sets
    figures = mortality.evaluate(model, data, steps)
    if figures["seen_in_training"]:
        err.print("note: the model appears to have been trained on these stays, which flatters it")
    return figures, as_html(figures)


def _files_only(sources: Sources) -> Sources:
    if sources.onsets or sources.database or not sources.paths:
        raise InputError(
            "--outcome mortality reads deaths from PhysioNet 2012 files; "
            "give their PATH, without --onsets or --database"
        )
    return sources
