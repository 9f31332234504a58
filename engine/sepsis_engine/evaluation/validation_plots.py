"""This module draws the plots of a validation report, from the report's figures alone."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sepsis_engine.evaluation.figures import StayFigures
from sepsis_engine.evaluation.model_alone import MODEL
from sepsis_engine.evaluation.plots import picture
from sepsis_engine.evaluation.policy_figures import WarningFigures


def plots(figures: StayFigures) -> dict[str, str]:
    """Return each plot as a `data:` address, under the name that the templates use."""
    drawings = {
        "budgets": _budgets,
        "roc": _roc,
        "precision": _precision,
        "calibration": _calibration,
    }
    return {name: picture(partial(draw, figures=figures)) for name, draw in drawings.items()}


def _roc(axes: Axes, figures: StayFigures) -> None:
    for name, curve in figures.curves.items():
        points = ([0, *curve.false_positive_rate], [0, *curve.sensitivity])
        axes.plot(*points, label=name, linewidth=_width(name))
    axes.set(title="ROC curve", xlabel="False positive rate", ylabel="Sensitivity")


def _precision(axes: Axes, figures: StayFigures) -> None:
    for name, curve in figures.curves.items():
        axes.plot(curve.sensitivity, curve.precision, label=name, linewidth=_width(name))
    axes.set(title="Precision and recall", xlabel="Sensitivity", ylabel="Precision, by hour")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _calibration(axes: Axes, figures: StayFigures) -> None:
    deciles = figures.calibration.deciles
    expected, observed = [d.expected for d in deciles], [d.observed for d in deciles]
    top = max(*expected, *observed)
    axes.plot(expected, observed, marker="o", label="Each tenth of the hours")
    axes.plot([0, top], [0, top], linestyle="--", label="Perfect")
    axes.set(title="Calibration at 4 hours", xlabel="Predicted risk", ylabel="Observed rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5))
        axis.set_major_formatter(PercentFormatter(1))


def _budgets(axes: Axes, figures: StayFigures) -> None:
    curve = figures.policy.curve
    rates, caught = _rates_and_caught([point.warnings for point in curve])
    axes.plot(rates, caught, marker="o", markersize=4, label="This service, by budget")
    labelled = 0.0
    for point, x, y in zip(curve, rates, caught, strict=True):
        if x - labelled > rates[-1] / 12:
            axes.annotate(
                f"{100 * point.budget:g}%", (x, y), (2, -12), textcoords="offset points", size=8
            )
            labelled = x
    if present := figures.present_score:
        theirs = _rates_and_caught([point.warnings for point in present.curve])
        axes.plot(*theirs, marker="o", markersize=4, label="Present score")
    now = _rates_and_caught([figures.policy.overall])
    axes.plot(*now, "D", color="#d55e00", label="As set now")
    axes.set(xlabel="Alerts per 100 patient-days", ylabel="Septic stays caught by onset")
    axes.set(title="Alerts against cases caught", xlim=(0, None), ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _rates_and_caught(rows: Sequence[WarningFigures]) -> tuple[list[float], list[float]]:
    return [row.per_100_patient_days or 0 for row in rows], [row.caught or 0 for row in rows]


def _width(name: str) -> float:
    return 2.5 if name == MODEL else 1.2
