"""`sepsis-cds evaluate`: how well a model does on labelled stays."""

from pathlib import Path
from typing import Annotated

import typer

from sepsis_cds.cli import options
from sepsis_cds.cli.model_folder import as_json
from sepsis_cds.cli.options import OutcomeOption, grouped
from sepsis_cds.cli.terminal import err, out
from sepsis_engine import InputError


@grouped
def evaluate(
    sources: options.StayOptions,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE.html", help="FILE.json is written beside it."),
    ] = Path("evaluation.html"),
    model: options.ModelFolder = None,
    outcome: OutcomeOption = "sepsis",
    compare: Annotated[
        Path | None, options.option("FILE.csv", "The present score: encounter, time and score.")
    ] = None,
    compare_threshold: Annotated[
        float | None, options.option("SCORE", "The lowest present score that alerts.")
    ] = None,
) -> None:
    """Judge a model on labelled stays: one HTML report, and the same figures as JSON."""
    from sepsis_cds.cli.labelled import Loader, labelled, steps
    from sepsis_cds.files.present_score import check_present_score, read_present_score
    from sepsis_engine.evaluation import mortality, mortality_report
    from sepsis_engine.evaluation.figures import MODEL
    from sepsis_engine.evaluation.figures import evaluate as figures_of
    from sepsis_engine.evaluation.metrics import verdict
    from sepsis_engine.evaluation.report import as_html, interval
    from sepsis_engine.model import Model
    from sepsis_engine.mortality.model import MortalityModel

    _check_output(output)
    if (compare_threshold is not None and not compare) or (compare and outcome != "sepsis"):
        raise InputError("--compare-threshold needs --compare, which is for sepsis only")
    loader = Loader(sources)
    if outcome == "mortality":
        site = loader.settings and loader.settings.mortality
        judged = MortalityModel.load(model or (site.model if site else None))
        figures = mortality.evaluate(judged, loader.deaths([loader.paths])[0], steps)
        if figures["seen_in_training"]:
            err.print(
                "note: the model appears to have been trained on these stays, which flatters it"
            )
        page = mortality_report.as_html(figures)
        auroc, ratio = figures["auroc"], figures["observed_over_expected"]
        calibration = f"{ratio:.2f}"
    else:
        loaded = Model.load(loader.model_folder(model))
        if compare:
            check_present_score(compare)
        policy, cohort = loader.policy(), loader.load([loader.paths])
        data = labelled(cohort.sets)
        present = compare and read_present_score(
            compare,
            compare_threshold,
            data.stays,
            cohort.encounters,
            loader.zone,
            sources.date_order,
        )
        figures = figures_of(loaded, data, policy, present or None, steps)
        figures |= {"notes": cohort.notes, "labelled_by": cohort.labelled_by}
        page, auroc = as_html(figures), figures["discrimination"][MODEL]["auroc"]
        overall = figures["calibration"]["overall"]
        ratio, calibration = overall["value"], interval(overall, 2)
    twin = output.with_suffix(".json")
    output.write_text(page, "utf-8")
    twin.write_bytes(as_json(figures))

    err.print(f"Wrote {output} and {twin}.")
    out.print(f"AUROC {interval(auroc)}")
    out.print(f"Observed over expected {calibration}")
    out.print(f"That is {verdict(ratio)}.")


def _check_output(output: Path) -> None:
    if output.suffix.lower() != ".html":
        raise InputError(f"--output {output} is not an .html file; name one")
    if not output.parent.is_dir():
        raise InputError(f"the folder of --output {output} does not exist; create it first")
    # Without its report beside it, a JSON file of that name may well be someone's FHIR data.
    if (twin := output.with_suffix(".json")).exists() and not output.exists():
        raise InputError(f"--output {output} would overwrite {twin}; choose another name")
