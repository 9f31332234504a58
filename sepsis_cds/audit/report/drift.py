"""Compares the values read at this site with those that the model was trained on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from sqlalchemy import Connection

from sepsis_cds.store import patients, readings
from sepsis_engine import VARIABLES, with_derived
from sepsis_engine.manifest import Manifest, VariableFacts
from sepsis_engine.variables import Variable

LEAST_VALUES = 30
NOTABLE_SHIFT = 0.5
RECENT = timedelta(days=7)


@dataclass(frozen=True)
class Drift:
    variable: Variable
    count: int
    trained: tuple[float, ...]
    """The 10th, 50th and 90th centiles in the training data.

    `here` holds the same for this site.
    """
    here: tuple[float, ...] | None
    shift: float | None
    """How far the mean here lies from the training mean, in training standard deviations.

    It is None if there are too few values.
    """
    recent_shift: float | None

    @property
    def notable(self) -> bool:
        return any(abs(shift or 0) >= NOTABLE_SHIFT for shift in (self.shift, self.recent_shift))


def drift(
    db: Connection, manifest: Manifest, keys: Iterable[int], since: datetime, until: datetime
) -> list[Drift]:
    """Returns the drift of each variable over these patients' readings in the period.

    Each distinct value is counted rather than listed, because a year of readings would not fit in
    memory.
    """
    whole: defaultdict[str, Counter[float]] = defaultdict(Counter)
    recent: defaultdict[str, Counter[float]] = defaultdict(Counter)
    for key in keys:
        values = readings.values(db, key, patients.get(db, key).revision, since, until)
        for reading in with_derived(values):
            value = round(reading.value, 2)
            whole[reading.variable][value] += 1
            if until - reading.time <= RECENT:
                recent[reading.variable][value] += 1
    return [
        Drift(
            VARIABLES[name],
            whole[name].total(),
            facts.deciles[::4],
            _centiles(whole[name]),
            _shift(whole[name], facts),
            _shift(recent[name], facts),
        )
        for name, facts in manifest.variables.items()
        if facts.deciles and name in VARIABLES
    ]


def _centiles(tally: Counter[float]) -> tuple[float, ...] | None:
    if not tally:
        return None
    cuts = np.quantile(
        list(tally), (0.1, 0.5, 0.9), weights=list(tally.values()), method="inverted_cdf"
    )
    return tuple(cuts.tolist())


def _shift(tally: Counter[float], facts: VariableFacts) -> float | None:
    if tally.total() < LEAST_VALUES:
        return None
    return sum(facts.drift(value) * count for value, count in tally.items()) / tally.total()
