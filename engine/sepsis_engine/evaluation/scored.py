"""This module runs a model over every hour of labelled stays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.grid import Windows
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.parallel import in_parallel
from sepsis_engine.progress import Progress, silently

_BATCH = 256


@dataclass(frozen=True, eq=False)
class Scored:
    """This holds a model's output for each row of `hours`."""

    hours: Hours
    assessed: Flags
    """This is false where the model declined to score. The logits of those rows mean nothing."""
    logits: Doubles
    """[row, horizon]"""

    @cached_property
    def risk(self) -> Doubles:
        """Return the 4-hour risk. A declined hour gets zero, because it warns nobody."""
        return np.where(self.assessed, probability(self.logits[:, 0]), 0)


def score(model: Model, hours: Hours, progress: Progress = silently) -> Scored:
    def predicted(start: int) -> tuple[Flags, Doubles]:
        cases = [stay.case(hour) for stay, hour in hours[start : start + _BATCH].moments()]
        prediction = model.predict(Windows.of(cases, model.manifest.window_hours))
        return prediction.scored, prediction.logits

    starts = range(0, len(hours), _BATCH)
    steps = zip(progress(starts, "Scoring"), in_parallel(predicted, starts), strict=True)
    parts = [part for _, part in steps]
    return Scored(hours, *(np.concatenate(column) for column in zip(*parts, strict=True)))
