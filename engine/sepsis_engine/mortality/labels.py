"""Who died, for training and for judging."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.errors import InputError
from sepsis_engine.stays import Stay

LEAST_STAYS = 10


def deaths(stays: Sequence[Stay], name: str) -> NDArray[np.bool_]:
    if unknown := [stay.id for stay in stays if stay.died is None]:
        raise InputError(
            f"{len(unknown):,} stays of {name} have no outcome, such as {unknown[0][:40]!r}. "
            "Give PhysioNet 2012 files, with their Outcomes file in or beside their folder."
        )
    return np.array([stay.died for stay in stays], np.bool_)


def require_both_outcomes(died: NDArray[np.bool_], name: str) -> None:
    if min(died.sum(), (~died).sum()) < LEAST_STAYS:
        raise InputError(
            f"{name} has {died.sum()} deaths and {(~died).sum()} survivors among the adults with "
            f"values. Give at least {LEAST_STAYS} of each, and hundreds if you can."
        )
