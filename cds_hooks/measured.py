"""Looking back through a chart from one moment."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np

from engine.chart import NAMES, Chart
from engine.clock import from_seconds
from engine.readings import Reading


def newest_first(chart: Chart, variable: str, at: datetime) -> Iterator[Reading]:
    """The values known by then. A derived one yields to a measured one of the same time."""
    rows = np.flatnonzero((chart.variable == NAMES.index(variable)) & _known(chart, at))
    measured_at = None
    for row in rows[::-1].tolist():
        if not chart.derived[row]:
            measured_at = chart.time[row]
        elif chart.time[row] == measured_at:
            continue
        yield _reading(chart, row)


def latest(chart: Chart, at: datetime) -> dict[str, Reading]:
    rows = np.flatnonzero(_known(chart, at))
    last = dict(zip(chart.variable[rows].tolist(), rows.tolist(), strict=True))
    return {NAMES[variable]: _reading(chart, row) for variable, row in last.items()}


def _known(chart: Chart, at: datetime) -> np.ndarray:
    return np.maximum(chart.time, chart.known) <= at.timestamp()


def _reading(chart: Chart, row: int) -> Reading:
    time, known = (from_seconds(column[row]) for column in (chart.time, chart.known))
    name, value = NAMES[chart.variable[row]], float(chart.value[row])
    return Reading(name, value, time, known, derived=bool(chart.derived[row]))
