"""`sepsis-cds train`: from stays to a model folder."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from engine.errors import InputError
from sepsis_cds.cli.labelled import labelled_set, stay_set, steps
from sepsis_cds.cli.reading_options import MappingCsv, Paths, Zone, reader_for
from sepsis_cds.cli.terminal import err, out

_TRAINING_NEEDS = ("torch", "onnx", "lightgbm")


def train(
    paths: Paths,
    valid: Annotated[
        Path, typer.Option(metavar="PATH", help="Other labelled stays, to set risks and tiers on.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder.")],
    seed: Annotated[int, typer.Option(min=0, max=10**9, help="Same seed, same model.")] = 0,
    effort: Annotated[
        float, typer.Option(min=0.001, max=10, help="Scales the steps; 0.1 gives a quick trial.")
    ] = 1.0,
    credit: Annotated[str, typer.Option(help="Who to credit for the data, in the manifest.")] = "",
    mapping: MappingCsv = None,
    zone: Zone = None,
) -> None:
    """Train a model. Each PATH is a data set; those without sepsis labels train the imputer."""
    if absent := [name for name in _TRAINING_NEEDS if find_spec(name) is None]:
        raise InputError(f"training needs {', '.join(absent)}; pip install 'sepsis-cds[train]'")
    from engine.training.recipe import Recipe
    from engine.training.train import train as train_model

    # Made now, so that a folder that cannot be written costs no training.
    output.mkdir(parents=True, exist_ok=True)
    if any(output.iterdir()):
        raise InputError(f"--output {output} is not empty; name a new folder")

    started, reader = time.monotonic(), reader_for(mapping, zone)
    held_out = labelled_set([valid], reader)
    data = [stay_set([path], reader) for path in paths]
    model = train_model(data, held_out, Recipe(seed=seed).scaled(effort), credit, steps)
    model.save(output)

    manifest, minutes = model.manifest, (time.monotonic() - started) / 60
    err.print(f"Wrote {output} in {minutes:.1f} minutes.")
    out.print(f"Model {manifest.content_hash[:12]}, on {held_out.name}:")
    out.print(f"  AUROC at 4 hours {manifest.metrics['auroc']:.3f}")
    out.print(
        f"  High tier from {manifest.tiers.high:.1%}: "
        f"catches {manifest.tiers.high_sensitivity:.0%}, PPV {manifest.tiers.high_ppv:.0%}"
    )
