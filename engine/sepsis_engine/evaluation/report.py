"""The evaluation as one self-contained page."""

from functools import partial

from markupsafe import Markup

from sepsis_engine.evaluation.alerts import QUIET_HOURS
from sepsis_engine.evaluation.calibration import AMPLE_SEPTIC, LEAST_STAYS
from sepsis_engine.evaluation.figures import Figures
from sepsis_engine.evaluation.metrics import verdict
from sepsis_engine.evaluation.plots import plots
from sepsis_engine.evaluation.rivals import STANDS_HOURS
from sepsis_engine.hours import EARLY_HOURS
from sepsis_engine.text import templates
from sepsis_engine.visits import VISIT_HOURS

_NOT_AVAILABLE = "–"


def as_html(figures: Figures) -> str:
    if "policy" not in figures:
        return page("emergency_only.html", figures)
    return page(
        "report.html", figures, plots=plots(figures), stands=STANDS_HOURS, least_septic=LEAST_STAYS
    )


def page(template: str, figures: Figures, **more: object) -> str:
    pages = templates(
        __package__,
        ".",
        number=number,
        percent=percent,
        interval=interval,
        rate=rate,
        verdict=verdict,
    )
    # A line that ends in a tag must keep its line break, or two sentences would run together.
    pages.trim_blocks = False
    return pages.get_template(template).render(
        figures,
        early=EARLY_HOURS,
        quiet=QUIET_HOURS,
        ample=AMPLE_SEPTIC,
        visit_hours=VISIT_HOURS,
        **more,
    )


def number(value: float | None, decimals: int = 3) -> str:
    return _NOT_AVAILABLE if value is None else f"{value:,.{decimals}f}"


def percent(share: float | None) -> str:
    return _NOT_AVAILABLE if share is None else f"{share:.1%}"


def rate(figures: Figures, name: str, decimals: int | None = None) -> Markup:
    """A figure with its 95% interval, as a percentage unless it is given decimals."""
    show = percent if decimals is None else partial(number, decimals=decimals)
    bounds = figures.get("intervals", {}).get(name)
    within = Markup(" <small>({} to {})</small>").format(*map(show, bounds)) if bounds else ""
    return Markup("{}{}").format(show(figures[name]), within)


def interval(bounds: dict[str, float] | None, decimals: int = 3) -> str:
    if bounds is None:
        return _NOT_AVAILABLE
    return "{value:.{0}f} ({low:.{0}f} to {high:.{0}f})".format(decimals, **bounds)
