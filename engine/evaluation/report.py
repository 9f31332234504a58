"""The evaluation as one self-contained page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from engine.evaluation.alerts import QUIET_HOURS
from engine.evaluation.figures import Figures
from engine.evaluation.plots import plots
from engine.hours import EARLY_HOURS

_NOT_AVAILABLE = "–"


def as_html(figures: Figures) -> str:
    pages = Environment(
        loader=PackageLoader("engine.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {"number": number, "percent": percent, "interval": _interval}
    return pages.get_template("report.html").render(
        figures, plots=plots(figures), early=EARLY_HOURS, quiet=QUIET_HOURS
    )


def number(value: float | None, decimals: int = 3) -> str:
    return _NOT_AVAILABLE if value is None else f"{value:,.{decimals}f}"


def percent(share: float | None) -> str:
    return _NOT_AVAILABLE if share is None else f"{share:.1%}"


def _interval(interval: dict[str, float] | None) -> str:
    if interval is None:
        return _NOT_AVAILABLE
    return "{value:.3f} ({low:.3f} to {high:.3f})".format_map(interval)
