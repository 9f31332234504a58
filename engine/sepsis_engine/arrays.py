"""Names for the kinds of array that the engine passes around."""

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

_LARGEST_EXPONENT = 700.0


def probability(logits: Doubles) -> Doubles:
    chance: Doubles = 1 / (1 + np.exp(np.minimum(-logits, _LARGEST_EXPONENT)))
    return chance
