"""These functions answer questions about stays from a selection of their hours."""

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.hours import Hours


def stay_count(hours: Hours, rows: Flags) -> int:
    """Return how many stays have at least one of these rows."""
    return int(np.count_nonzero(np.bincount(hours.stay[rows])))


def in_stays_with(hours: Hours, rows: Flags) -> Flags:
    """Mark every row of each stay that has at least one of these rows."""
    has_one = np.zeros(len(hours.stays), np.bool_)
    has_one[hours.stay[rows]] = True
    return has_one[hours.stay]
