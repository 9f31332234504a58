"""This module renders a report's template, and formats the numbers in it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from markupsafe import Markup

from sepsis_engine.evaluation.alerts import QUIET_HOURS
from sepsis_engine.evaluation.calibration import AMPLE_SEPTIC
from sepsis_engine.evaluation.metrics import Interval, verdict
from sepsis_engine.evaluation.naming import named
from sepsis_engine.hours import EARLY_HOURS
from sepsis_engine.text import templates
from sepsis_engine.visits import VISIT_HOURS

_NOT_AVAILABLE = "–"


def page(template: str, figures: Mapping[str, object], **more: object) -> str:
    """Render one self-contained HTML page. The template can use each key as a variable."""
    pages = templates(
        __package__,
        ".",
        number=number,
        percent=percent,
        interval=interval,
        rate=_rate,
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


def _rate(figures: object, name: str, decimals: int | None = None) -> Markup:
    """Show the named figure with its 95% interval, as a percentage unless `decimals` is given."""
    own: dict[str, Any] = named(figures)
    show = percent if decimals is None else partial(number, decimals=decimals)
    bounds = own["intervals"][name]
    within = Markup(" <small>({} to {})</small>").format(*map(show, bounds)) if bounds else ""
    return Markup("{}{}").format(show(own[name]), within)


def interval(figure: Interval | None, decimals: int = 3) -> str:
    if figure is None:
        return _NOT_AVAILABLE
    return f"{figure.value:.{decimals}f} ({figure.low:.{decimals}f} to {figure.high:.{decimals}f})"
