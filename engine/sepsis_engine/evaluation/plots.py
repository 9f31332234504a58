"""The report's plots, drawn from its figures alone, as images to embed."""

import base64
import io
from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sepsis_engine.evaluation.figures import MODEL, Figures

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#999999", "#e69f00", "#009e73", "#cc79a7", "#d55e00")


def _roc(axes: Axes, figures: Figures) -> None:
    for name, curve in figures["curves"].items():
        points = ([0, *curve["false_positive_rate"]], [0, *curve["sensitivity"]])
        axes.plot(*points, label=name, linewidth=_width(name))
    axes.set(title="ROC curve", xlabel="False positive rate", ylabel="Sensitivity")


def _precision(axes: Axes, figures: Figures) -> None:
    for name, curve in figures["curves"].items():
        axes.plot(curve["sensitivity"], curve["precision"], label=name, linewidth=_width(name))
    axes.set(title="Precision and recall", xlabel="Sensitivity", ylabel="Precision, by hour")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _calibration(axes: Axes, figures: Figures) -> None:
    deciles = figures["calibration"]["deciles"]
    expected, observed = ([decile[key] for decile in deciles] for key in ("expected", "observed"))
    top = max(*expected, *observed)
    axes.plot(expected, observed, marker="o", label="Each tenth of the hours")
    axes.plot([0, top], [0, top], linestyle="--", label="Perfect")
    axes.set(title="Calibration at 4 hours", xlabel="Predicted risk", ylabel="Observed rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5))
        axis.set_major_formatter(PercentFormatter(1))


def _by_band(axes: Axes, figures: Figures) -> None:
    groups = figures["uncertainty"]["auroc_by_band_width"]
    widths = [group["band_width"] for group in groups]
    for name in figures["curves"]:
        aurocs = [group["aurocs"][name] for group in groups]
        axes.plot(widths, aurocs, marker="o", markersize=4, label=name, linewidth=_width(name))
    axes.set(title="AUROC by uncertainty", xlabel="Band width in log odds, by sixth of the hours")


def _by_hour(axes: Axes, figures: Figures) -> None:
    rows = figures["uncertainty"]["by_hour"]
    for kind in figures["uncertainty"]["variances"]:
        axes.plot([row["hour"] for row in rows], [row[kind] for row in rows], label=kind.title())
    axes.set(title="Uncertainty by hour of stay", xlabel="Hour", ylabel="Variance of the log odds")
    axes.set_ylim(bottom=0)


def _budgets(axes: Axes, figures: Figures) -> None:
    def points(rows: list[Figures]) -> tuple[list[float], list[float]]:
        return [row["per_100_patient_days"] for row in rows], [row["caught"] or 0 for row in rows]

    curve, present = figures["policy"]["curve"], figures["present_score"]
    axes.plot(*points(curve), marker="o", markersize=4, label="This service, by budget")
    labelled = 0.0
    for row, x, y in zip(curve, *points(curve), strict=True):
        if x - labelled > curve[-1]["per_100_patient_days"] / 12:
            axes.annotate(
                f"{100 * row['budget']:g}%", (x, y), (2, -12), textcoords="offset points", size=8
            )
            labelled = x
    if present:
        axes.plot(*points(present["curve"]), marker="o", markersize=4, label="Present score")
    axes.plot(*points([figures["policy"]["overall"]]), "D", color="#d55e00", label="As set now")
    axes.set(xlabel="Alerts per 100 patient-days", ylabel="Septic stays caught by onset")
    axes.set(title="Alerts against cases caught", xlim=(0, None), ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


_PLOTS = {
    "budgets": _budgets,
    "roc": _roc,
    "precision": _precision,
    "calibration": _calibration,
    "by_band": _by_band,
    "by_hour": _by_hour,
}


def plots(figures: Figures) -> dict[str, str]:
    """`data:` addresses, by name."""
    return {name: picture(partial(draw, figures=figures)) for name, draw in _PLOTS.items()}


def picture(draw: Callable[[Axes], None], size: tuple[float, float] = (5, 4)) -> str:
    """One plot as a `data:` address, with a legend under it if anything has a label."""
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=_COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _width(name: str) -> float:
    return 2.5 if name == MODEL else 1.2
