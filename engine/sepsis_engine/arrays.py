"""Names for the kinds of array that the engine passes around."""

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


def probability(logits: Doubles) -> Doubles:
    chance: Doubles = np.exp(-np.logaddexp(0, -logits))
    return chance
