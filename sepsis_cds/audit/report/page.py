"""Renders the audit report as one self-contained HTML page, with its plots."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sepsis_cds.audit import wording
from sepsis_cds.audit.coverage import DOWN, NO_SCORE, SCORED
from sepsis_cds.audit.report import alerts, drift
from sepsis_cds.audit.report.drift import NOTABLE_SHIFT, RECENT
from sepsis_cds.audit.report.figures import Figures
from sepsis_cds.audit.verify import Verification
from sepsis_engine import HOUR
from sepsis_engine.evaluation.plots import picture
from sepsis_engine.evaluation.report import number, percent
from sepsis_engine.text import sentence, templates

_BLUE, _GREY, _ORANGE, _RED = "#0072b2", "#bbbbbb", "#e69f00", "#d55e00"
_MOST_UNITS = 5
_MOST_WEEK_LABELS = 12
_WIDTH = 9


def plots(figures: Figures) -> dict[str, str]:
    """Returns the report's plots as `data:` URLs by name, leaving out any with nothing to show."""
    shifted = [each for each in figures.drift if each.shift is not None]
    rows: dict[str, tuple[Callable[[Figures, Axes], None], int]] = {
        "weeks": (_weeks, 8 if figures.alerts.by_week else 0),
        "responses": (_responses, len(figures.alerts.responses)),
        "tests": (_tests, len(_traced(figures))),
        "coverage": (_coverage, len(figures.monitoring.hours)),
        "drift": (_drift, len(shifted)),
        "groups": (_groups, len(figures.groups)),
    }
    # A unit's name may hold dollar signs, which Matplotlib would read as mathematics.
    with rc_context({"text.parse_math": False}):
        return {
            name: picture(partial(draw, figures), (_WIDTH, 1.2 + 0.28 * count))
            for name, (draw, count) in rows.items()
            if count
        }


def _weeks(figures: Figures, axes: Axes) -> None:
    units = [unit for unit in figures.units if figures.alerts.by_unit[unit]["alerts"]]
    stacks = {_short(unit): [unit] for unit in units[:_MOST_UNITS]}
    if others := units[_MOST_UNITS:]:
        stacks["Other units"] = others
    weeks, below = figures.weeks, np.zeros(len(figures.weeks))
    for label, members in stacks.items():
        counts = [sum(figures.alerts.by_week[week][unit] for unit in members) for week in weeks]
        axes.bar(range(len(weeks)), counts, 0.7, bottom=below, label=label)
        below += counts
    marked = range(0, len(weeks), -(-len(weeks) // _MOST_WEEK_LABELS))
    axes.set_xticks(marked, [f"{weeks[i].day} {weeks[i]:%b}" for i in marked])
    axes.set(xlabel="Week beginning", ylabel="Alerts", xlim=(-0.6, max(len(weeks), 5) - 0.4))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _responses(figures: Figures, axes: Axes) -> None:
    rows = figures.alerts.responses
    parts = {
        ("Accepted", _BLUE): [row["accepted"] for row in rows.values()],
        ("Overridden", _ORANGE): [row["overridden"] for row in rows.values()],
        ("No response", _GREY): [row["none"] for row in rows.values()],
    }
    _shares(axes, list(rows), parts)


def _traced(figures: Figures) -> dict[str, tuple[int, int]]:
    return {
        f"{label} (silent)" if silent else label: (row["resulted"], row["traced"])
        for (label, silent), row in sorted(figures.alerts.tests.items())
        if row["traced"]
    }


def _tests(figures: Figures, axes: Axes) -> None:
    rows = _traced(figures)
    parts = {
        ("Resulted", _BLUE): [resulted for resulted, _ in rows.values()],
        ("Not resulted", _GREY): [traced - resulted for resulted, traced in rows.values()],
    }
    _shares(axes, list(rows), parts)


def _coverage(figures: Figures, axes: Axes) -> None:
    rows = dict(sorted(figures.monitoring.hours.items()))
    declined = [
        sum(hours for state, hours in row.items() if state not in (SCORED, NO_SCORE, DOWN))
        for row in rows.values()
    ]
    parts = {
        ("Scored", _BLUE): [row.get(SCORED, 0) for row in rows.values()],
        ("No risk, or results missing", _ORANGE): declined,
        ("No current score", _GREY): [row.get(NO_SCORE, 0) for row in rows.values()],
        ("Service down", _RED): [row.get(DOWN, 0) for row in rows.values()],
    }
    _shares(axes, list(rows), parts)


def _drift(figures: Figures, axes: Axes) -> None:
    rows = [each for each in figures.drift if each.shift is not None]
    places = range(len(rows))
    axes.axvspan(-NOTABLE_SHIFT, NOTABLE_SHIFT, color="#f0f2f4")
    axes.axvline(0, color=_GREY, linewidth=1)
    axes.barh(places, [row.shift or 0 for row in rows], 0.6, color=_BLUE, label="Whole period")
    if figures.until - figures.since > RECENT:
        recent = np.array([row.recent_shift for row in rows], float)
        axes.plot(recent, places, "D", color=_ORANGE, label=f"Last {RECENT.days} days")
    _name_rows(axes, [row.variable.label for row in rows])
    axes.set_xlabel("Mean here less the training mean, in standard deviations")


def _groups(figures: Figures, axes: Axes) -> None:
    places = range(len(figures.groups))
    low, high = zip(*(group.interval for group in figures.groups), strict=True)
    axes.hlines(places, low, high, color=_GREY, linewidth=3, label="95% interval")
    shares = [group.high / group.stays for group in figures.groups]
    axes.plot(shares, places, "o", clip_on=False, label="Stays that reached the high tier")
    _name_rows(axes, [group.name for group in figures.groups])
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _shares(
    axes: Axes, names: Sequence[str], parts: Mapping[tuple[str, str], Sequence[float]]
) -> None:
    totals, left = np.sum(list(parts.values()), axis=0), np.zeros(len(names))
    for (label, colour), amounts in parts.items():
        axes.barh(range(len(names)), amounts / totals, 0.7, left, color=colour, label=label)
        left += amounts / totals
    _name_rows(axes, names)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_short, names)))
    axes.set_ylim(len(names) - 0.4, -0.6)


def _short(name: str) -> str:
    return textwrap.shorten(name, 40, placeholder="…")


_STATES = {
    SCORED: "a current score was available",
    NO_SCORE: "no current score: the unit was excluded, or scoring was behind",
    DOWN: "the service was down",
}


def as_html(figures: Figures, integrity: Verification | None, now: datetime) -> str:
    """Renders the report.

    `integrity` is the result of `verify`, or None if no key was available.
    """
    pages = templates(__package__, ".")
    pages.filters |= {
        "n": lambda value, decimals=0: number(value, decimals),
        "of": lambda part, whole: percent(part / whole if whole else None),
        "when": partial(wording.when, zone=figures.zone),
        "state": lambda state: sentence(_STATES.get(state) or wording.why_unknown(state)),
        "rule": lambda rule: sentence(wording.why_decided(rule)),
        "centile": lambda minutes, n: number(np.percentile(minutes, n) if minutes else None, 0),
        "changed": wording.what_changed,
    }
    return pages.get_template("report.html").render(
        f=figures,
        plots=plots(figures),
        integrity=integrity,
        now=now,
        down_hours=sum((end - start) / HOUR for start, end in figures.monitoring.downtime),
        alerts=alerts,
        drift=drift,
        scored=SCORED,
    )
