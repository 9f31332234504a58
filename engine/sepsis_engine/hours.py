"""The hours of labelled stays, as one table for training and for judging."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.stays import Stay

EARLY_HOURS = 48
"""How many of a stay's first hours models are calibrated and judged on.

Later in a stay, the mere fact that the patient is still there says most about their risk.
"""


@dataclass(frozen=True, eq=False)
class Hours:
    stays: Sequence[Stay]
    stay: NDArray[np.intp]
    """Each row's index into `stays`."""
    hour: NDArray[np.intp]
    clock: NDArray[np.intp]
    """The hours that the patient has spent in the unit by the end of each row's hour."""
    to_onset: NDArray[np.float64]
    """The hours until onset: negative once sepsis has begun, and infinite if it never does."""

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
        """Whether each row belongs to a stay whose onset falls in its early hours."""
        return self.clock + self.to_onset <= EARLY_HOURS

    def whole(self) -> "Hours":
        """Returns these hours with `clock` set so far back that every hour and onset is early."""
        return replace(self, clock=np.full_like(self.clock, np.iinfo(np.int32).min))

    def begun_within(self, hours: int) -> NDArray[np.bool_]:
        """Returns each row's label: whether sepsis has begun by this many hours later."""
        return self.to_onset <= hours

    def moments(self) -> list[tuple[Stay, int]]:
        pairs = zip(self.stay.tolist(), self.hour.tolist(), strict=True)
        return [(self.stays[stay], hour) for stay, hour in pairs]


def _onset(stay: Stay) -> float:
    if stay.sepsis is None:
        raise ValueError(f"stay {stay.id} has no sepsis label")
    return np.inf if stay.sepsis.onset_hour is None else float(stay.sepsis.onset_hour)
