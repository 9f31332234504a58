"""The hours of labelled stays, as one table for training and for judging."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.stays import Stay

EARLY_HOURS = 48
"""Models are calibrated and judged on a stay's first hours. Later, being still there tells most."""


@dataclass(frozen=True, eq=False)
class Hours:
    stays: Sequence[Stay]
    stay: NDArray[np.intp]
    """Each row's index into `stays`."""
    hour: NDArray[np.intp]
    clock: NDArray[np.intp]
    """Hours in the unit by the end of this one."""
    to_onset: NDArray[np.float64]
    """Negative once sepsis has begun, infinite if it never does."""

    @classmethod
    def of(cls, stays: Sequence[Stay]) -> Self:
        stay = np.repeat(np.arange(len(stays)), [s.hours for s in stays])
        hour = np.concatenate([np.arange(s.hours) for s in stays])
        before = np.array([s.hours_before for s in stays])
        onset = np.array([_onset(s) for s in stays])
        return cls(stays, stay, hour, before[stay] + hour + 1, onset[stay] - hour)

    def __len__(self) -> int:
        return len(self.hour)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Hours":
        columns = (self.stay, self.hour, self.clock)
        stay, hour, clock = (column[rows] for column in columns)
        return Hours(self.stays, stay, hour, clock, self.to_onset[rows])

    @property
    def early(self) -> NDArray[np.bool_]:
        return self.clock <= EARLY_HOURS

    @property
    def septic_early(self) -> NDArray[np.bool_]:
        """Every row of a stay whose onset falls in its early hours."""
        return self.clock + self.to_onset <= EARLY_HOURS

    def whole(self) -> "Hours":
        """With the clock set so far back that every hour and every onset is early."""
        return replace(self, clock=np.full_like(self.clock, np.iinfo(np.int32).min))

    def begun_within(self, hours: int) -> NDArray[np.bool_]:
        """The label: sepsis has begun by this many hours later."""
        return self.to_onset <= hours

    def moments(self) -> list[tuple[Stay, int]]:
        pairs = zip(self.stay.tolist(), self.hour.tolist(), strict=True)
        return [(self.stays[stay], hour) for stay, hour in pairs]


def _onset(stay: Stay) -> float:
    if stay.sepsis is None:
        raise ValueError(f"stay {stay.id} has no sepsis label")
    return np.inf if stay.sepsis.onset_hour is None else float(stay.sepsis.onset_hour)
