"""`sepsis-cds evaluate`: how well a model does on labelled stays."""

import json
from pathlib import Path
from typing import Annotated

import typer

from engine.errors import InputError
from sepsis_cds.cli.labelled import labelled_set, steps
from sepsis_cds.cli.reading_options import MappingCsv, Paths, Zone, reader_for
from sepsis_cds.cli.terminal import err, out


def evaluate(
    paths: Paths,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE.html", help="FILE.json is written beside it."),
    ] = Path("evaluation.html"),
    model: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A model to use in place of the shipped.")
    ] = None,
    mapping: MappingCsv = None,
    zone: Zone = None,
) -> None:
    """Judge a model on labelled stays: one HTML report, and the same figures as JSON."""
    from engine.evaluation.figures import MODEL
    from engine.evaluation.figures import evaluate as figures_of
    from engine.evaluation.report import as_html
    from engine.model import Model

    _check_output(output)
    loaded = Model.load(model)
    figures = figures_of(loaded, labelled_set(paths, reader_for(mapping, zone)), steps)
    twin = output.with_suffix(".json")
    output.write_text(as_html(figures), "utf-8")
    twin.write_text(json.dumps(figures, indent=1, allow_nan=False) + "\n", "utf-8")

    err.print(f"Wrote {output} and {twin}.")
    auroc = figures["discrimination"][MODEL]["auroc"]
    out.print("AUROC {value:.3f} ({low:.3f} to {high:.3f})".format_map(auroc))


def _check_output(output: Path) -> None:
    if output.suffix.lower() != ".html":
        raise InputError(f"--output {output} is not an .html file; name one")
    if not output.parent.is_dir():
        raise InputError(f"the folder of --output {output} does not exist; create it first")
    # Without its report beside it, a JSON file of that name may well be someone's FHIR data.
    if (twin := output.with_suffix(".json")).exists() and not output.exists():
        raise InputError(f"--output {output} would overwrite {twin}; choose another name")
