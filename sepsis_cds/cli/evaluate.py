"""`sepsis-cds evaluate` reports how well a model does on labelled stays."""

import re
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sepsis_cds.cli import options
from sepsis_cds.cli.model_folder import emergency_summary
from sepsis_cds.cli.options import OutcomeOption, grouped
from sepsis_cds.cli.terminal import err, out
from sepsis_engine import InputError, utc_now

if TYPE_CHECKING:
    from sepsis_cds.cli.labelled import Loader
    from sepsis_engine.evaluation.metrics import Interval
    from sepsis_engine.evaluation.validation import Validation

_LEFT_OUT = re.compile(
    r"(\S+ )?(stays|encounters) [^:]*(left out|skipped|not judged)", re.IGNORECASE
)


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
    against: Annotated[
        Path | None,
        options.option("FOLDER|FILE", "A proposed model or settings, to compare with the present."),
    ] = None,
    site: Annotated[
        str | None,
        options.option("NAME", "The site, for the committee's page. Default: from the data."),
    ] = None,
) -> None:
    """Judge a model on labelled stays: one HTML report, and the same figures as JSON."""
    from sepsis_cds.cli.against import evaluate_against
    from sepsis_cds.cli.labelled import Loader
    from sepsis_engine.evaluation import mortality, mortality_report
    from sepsis_engine.evaluation.model_alone import MODEL
    from sepsis_engine.evaluation.naming import as_json
    from sepsis_engine.evaluation.report import interval
    from sepsis_engine.mortality.model import MortalityModel

    _check_output(output)
    if (compare_threshold is not None and not compare) or (compare and outcome != "sepsis"):
        raise InputError("--compare-threshold needs --compare, which is for sepsis only")
    loader = Loader(sources)
    if against:
        if compare or outcome != "sepsis":
            raise InputError("--against is for sepsis, and does not go with --compare")
        evaluate_against(loader, model, against, output)
        return
    if outcome == "mortality":
        own = loader.settings and loader.settings.mortality
        judged = MortalityModel.load(model or (own.model if own else None))
        figures = mortality.evaluate(judged, loader.deaths([loader.paths])[0])
        if figures.seen_in_training:
            err.print(
                "note: the model appears to have been trained on these stays, which flatters it"
            )
        page, data = mortality_report.as_html(figures), as_json(figures)
        ratio = figures.observed_over_expected
        lines = _summary(figures.auroc, ratio, f"{ratio:.2f}")
    else:
        report = _validation(loader, model, compare, compare_threshold, site)
        page, data, lines = report.as_html(), as_json(report), []
        if stays := report.stays:
            overall = stays.calibration.overall
            lines = _summary(stays.discrimination[MODEL].auroc, overall.value, interval(overall, 2))
        if report.emergency:
            lines += emergency_summary("Emergency visits", report.emergency.overall)
    twin = output.with_suffix(".json")
    output.write_text(page, "utf-8")
    twin.write_bytes(data)

    err.print(f"Wrote {output} and {twin}.")
    for line in lines:
        out.print(line)


def _validation(
    loader: "Loader",
    folder: Path | None,
    compare: Path | None,
    threshold: float | None,
    site: str | None,
) -> "Validation":
    """Judge emergency visits and inpatient stays separately, each if there are enough of them."""
    from sepsis_cds.cli.labelled import steps
    from sepsis_cds.cohorts.cohort import labelled
    from sepsis_cds.cohorts.present_score import check_present_score, read_present_score
    from sepsis_engine.evaluation.calibration import LEAST_STAYS, has_both_outcomes
    from sepsis_engine.evaluation.emergency import JudgedVisits
    from sepsis_engine.evaluation.figures import evaluate as figures_of
    from sepsis_engine.evaluation.provenance import Provenance
    from sepsis_engine.evaluation.validation import CohortFacts, Validation
    from sepsis_engine.model import Model
    from sepsis_engine.visits import emergency_visits, inpatient_stays, septic_count

    model = Model.load(loader.model_folder(folder))
    if compare:
        check_present_score(compare)
    policy, cohort = loader.policy(), loader.load([loader.paths])
    data = labelled(cohort.sets)
    visits, stays, notes = emergency_visits(data), inpatient_stays(data), list(cohort.notes)
    figures = None
    if has_both_outcomes(stays) or not septic_count(visits):
        if not stays.stays:
            raise InputError(f"none of the emergency visits of {data.name} was for sepsis")
        order = loader.typed.date_order
        present = compare and read_present_score(
            compare, threshold, stays.stays, cohort.encounters, loader.zone, order
        )
        figures = figures_of(model, stays, policy, present or None, steps)
    elif compare:
        raise InputError("--compare judges stays on wards and in ICUs, and there are too few")
    elif stays.stays:
        notes.append(
            f"stays on wards and in ICUs not judged, since that takes {LEAST_STAYS} with sepsis "
            f"and {LEAST_STAYS} without: {len(stays.stays):,}"
        )
        err.print(f"note: {notes[-1]}")
    emergency = JudgedVisits.of(model, policy, visits.stays).figures() if visits.stays else None

    zone, hospitals = loader.zone or UTC, sorted({stay.hospital for stay in data.stays} - {""})
    days = [stay.admitted.astimezone(zone).date().isoformat() for stay in data.stays if stay.dated]
    facts = CohortFacts(
        site=site or (hospitals[0] if len(hospitals) == 1 else data.name),
        stays=len(data.stays),
        septic=septic_count(data),
        hospitals=hospitals,
        first=min(days, default=None),
        last=max(days, default=None),
        reported=utc_now().astimezone(zone).date().isoformat(),
        policy=loader.practice.in_words(by_one_model=True),
        left_out=[note for note in notes if _LEFT_OUT.match(note)],
        definition=cohort.definition,
        reviewed=sum(stay.id in cohort.reviewed for stay in data.stays),
    )
    provenance = Provenance.of(model.manifest)
    return Validation(data.name, provenance, figures, emergency, notes, cohort.labelled_by, facts)


def _summary(auroc: "Interval", ratio: float, calibration: str) -> list[str]:
    from sepsis_engine.evaluation.metrics import verdict
    from sepsis_engine.evaluation.report import interval

    return [
        f"AUROC {interval(auroc)}",
        f"Observed over expected {calibration}",
        f"That is {verdict(ratio)}.",
    ]


def _check_output(output: Path) -> None:
    if output.suffix.lower() != ".html":
        raise InputError(f"--output {output} is not an .html file; name one")
    if not output.parent.is_dir():
        raise InputError(f"the folder of --output {output} does not exist; create it first")
    # Without its report beside it, a JSON file of that name may well be someone's FHIR data.
    if (twin := output.with_suffix(".json")).exists() and not output.exists():
        raise InputError(f"--output {output} would overwrite {twin}; choose another name")
